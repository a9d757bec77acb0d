import numpy as np
import pytest

from sb3_mobile import Demonstrations, example_demonstrations
from sb3_mobile.data.outliers import Outlier, OutlierWarning, find_outliers, repair_demonstrations
from tests.toys import record_plant_expert


@pytest.mark.parametrize("value", [65535, 999, -9999])
@pytest.mark.parametrize("env_id", ["Pendulum-v1", "Hopper-v5", "sb3_mobile/Tank-v0"])
def test_any_single_cell_is_found_and_repaired(env_id, value):
    clean = record_plant_expert(env_id) if "/" in env_id else example_demonstrations(env_id).episodes
    assert find_outliers(clean) == []
    rng = np.random.default_rng(0)
    for row in (0, len(clean[3]) - 1, *rng.integers(len(clean[3]), size=5)):
        episodes, column = [episode.copy() for episode in clean], rng.integers(clean[0].shape[1])
        episodes[3][row, column] = value
        assert find_outliers(episodes) == [Outlier(3, row, column, value)]
        with pytest.warns(OutlierWarning, match=f"{value} in episode 3, row {row}, column {column}"):
            repaired = repair_demonstrations(episodes, None)
        assert np.abs(repaired[3] - clean[3]).max() <= np.abs(np.diff(clean[3][:, column])).max()


def test_real_jumps_are_not_outliers():
    steps = np.arange(1000.0)
    wrapping_angle = (0.1 * steps + np.pi) % (2 * np.pi) - np.pi
    contact_force = np.where(steps == 500, 850.3, 0)
    recurring_impacts = np.sin(steps) + np.where(steps % 100 == 0, 300, 0)
    final_excursion = 1e-3 * np.sin(steps) + np.where(steps >= 998, 50, 0)
    rare_impacts = 0.01 * np.sin(steps) + np.where(steps % 400 == 50, 30 + steps / 100, 0)
    columns = rare_impacts, wrapping_angle, contact_force, recurring_impacts, final_excursion, steps
    assert find_outliers([np.column_stack(columns)]) == []


def test_resampling_does_not_spread_an_outlier():
    rows = np.arange(100.0)[:, None] / 7
    rows[50] = 65535
    with pytest.warns(OutlierWarning):
        resampled = Demonstrations((rows,)).resample(dt=0.5, rate=1)
    assert resampled[0][:, 0] == pytest.approx(np.arange(199) / 14)

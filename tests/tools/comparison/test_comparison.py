import runpy
import sys
from functools import partial

import gymnasium as gym
import numpy as np
import pytest
from gymnasium import spaces

from sb3_mobile import Demonstrations, compare
from sb3_mobile.mobile import algorithm
from sb3_mobile.tools.comparison import api, baselines, scoring
from sb3_mobile.tools.comparison.tables import compute_iqm_interval
from tests.toys import INSTANT, QUICK, Point, compute_expert_action, record_point_demos


class DictPoint(gym.ObservationWrapper):
    observation_space = spaces.Dict(position=spaces.Box(-np.inf, np.inf, (2,)))

    def observation(self, position):
        return {"position": position}


@pytest.fixture(autouse=True)
def use_fast_settings(monkeypatch):
    monkeypatch.setattr(algorithm, "MobILEConfig", lambda: QUICK)
    monkeypatch.setattr(api, "BC", partial(baselines.BC, n_batches=200))
    monkeypatch.setattr(baselines, "ROLLOUT_LENGTH", 64)


def test_every_method_is_scored_on_the_same_scale():
    episodes = tuple(record_point_demos())
    demos = Demonstrations(episodes, tuple(compute_expert_action(episode[:-1]) for episode in episodes))
    result = compare(
        DictPoint(Point()), demos, expert_return=-4.5, steps=300, seeds=1, gail_seconds=0.5, jobs=1
    )
    final = result.curves[result.curves.at_budget].set_index("method")
    assert final.index.tolist() == ["MobILE", "cloning alone", "GAIL on states", "GAIL with actions", "BC"]
    assert final.score[["MobILE", "cloning alone", "BC"]].tolist() == pytest.approx([1, 1, 1], abs=0.2)
    assert final.steps[["MobILE", "BC"]].tolist() == [300, 0]
    assert len(result.table) == 5 and len(result.plot().axes) == 2


def test_gail_stops_at_the_target_score():
    result = compare(
        Point, record_point_demos(), expert_return=-24, steps=20, seeds=1, gail_seconds=120, jobs=1
    )
    gail = result.curves[result.curves.method == "GAIL on states"]
    assert gail.score.iloc[-2] >= 0.9 > gail.score.iloc[:-2].to_numpy().max(initial=0)
    assert gail.steps.iloc[-1] % (8 * 64) == 0


def test_invalid_actions_and_unknown_expert_return_are_reported():
    episodes = tuple(record_point_demos())
    demos = Demonstrations(episodes, tuple(np.full(len(episode) - 1, 9) for episode in episodes))
    result = compare(
        Point(spaces.Discrete(9)), demos, steps=5, seeds=1, observed=[1, 0], check_units=False, jobs=1
    )
    assert "not the env's" in str(result) and {"Return", "Distance"} < set(result.table.columns)


def test_config_seed_list_and_method_selection(tmp_path):
    arguments = {"steps": 50, "methods": ["cloning-alone"], "jobs": 1, "folder": tmp_path, "resume": True}
    result = compare(Point, record_point_demos(), seeds=[7, 3], config=INSTANT, **arguments)
    assert set(result.curves.method) == {"cloning alone"}
    assert result.curves.groupby("seed").steps.agg(list).to_dict() == {3: [40, 50], 7: [40, 50]}
    returns = result.curves["return"][result.curves.at_budget]
    expected = [returns.mean(), returns.min(), returns.max()]
    assert result.table.loc[0, ["IQM", "IQM low", "IQM high"]].tolist() == pytest.approx(expected, abs=1e-3)
    with pytest.raises(ValueError, match="another run: its config"):
        compare(Point, record_point_demos(), seeds=[7], config=QUICK, **arguments)
    for invalid_kwargs in ({"seeds": [1, 1]}, {"methods": ["DAgger"]}, {"methods": ["BC"]}):
        with pytest.raises(ValueError, match=r"seeds|methods"):
            compare(Point, record_point_demos(), **invalid_kwargs)


def test_iqm_ignores_the_outer_quartiles():
    iqm, low, high = compute_iqm_interval(np.array([-100.0, 1, 2, 3, 4, 5, 6, 1000]))
    assert iqm == 3.5 and -100 < low < iqm < high < 1000
    assert compute_iqm_interval(np.array([2.0])) == pytest.approx((2, np.nan, np.nan), nan_ok=True)


def test_peak_memory_is_nan_without_the_resource_module(monkeypatch):
    monkeypatch.setitem(sys.modules, "resource", None)
    runpy.run_path(scoring.__file__)
    monkeypatch.setattr(sys, "platform", "win32")
    assert np.isnan(scoring.get_peak_megabytes())


def test_envs_that_cannot_be_copied_are_rejected():
    env = Point()
    with pytest.raises(ValueError, match="the same one twice"):
        compare(lambda: env, record_point_demos())
    with pytest.raises(ValueError, match="would lose any change"):
        compare(gym.make("Hopper-v5"), record_point_demos())

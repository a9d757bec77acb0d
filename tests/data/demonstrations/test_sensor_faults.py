import gymnasium as gym
import numpy as np
import pandas as pd
import pytest

from sb3_mobile.data.demonstrations import check_demonstrations, example_demonstrations, load_demonstrations


def make_frame(episodes):
    frame = pd.DataFrame(np.concatenate(episodes), columns=["cos", "sin", "speed"])
    return frame.assign(episode=np.repeat(range(len(episodes)), [len(episode) for episode in episodes]))


def test_short_dropout_is_interpolated(tmp_path, pendulum, assert_episodes):
    frame = make_frame(pendulum)
    expected = np.concatenate(pendulum)
    expected[39:44, 2] = np.linspace(expected[39, 2], expected[43, 2], 5)
    frame.loc[40:42, "speed"] = np.nan
    frame.to_csv(tmp_path / "a.csv", index=False, na_rep="n/a")
    for source in (frame, tmp_path / "a.csv"):
        demos = load_demonstrations(source)
        assert [len(episode) for episode in demos] == [81, 101, 61]
        np.testing.assert_allclose(np.concatenate(demos.episodes), expected, atol=1e-6)
        assert "Interpolated the missing values in rows [40, 41, 42]." in demos.notes


def test_long_dropout_splits_and_boundary_rows_are_dropped(pendulum, assert_episodes):
    frame = make_frame(pendulum).assign(action=np.arange(243))
    frame.loc[[40, 41, 42, 43, 181, 182], "speed"] = np.nan
    demos = load_demonstrations(frame, with_actions=True)
    assert_episodes(demos, [pendulum[0][:40], pendulum[0][44:], pendulum[1][:-1], pendulum[2][1:]])
    assert [actions[0] for actions in demos.actions] == [0, 44, 81, 183]
    assert any(note.startswith("Dropped rows [40, 41, 42, 43, 181, 182]") for note in demos.notes)


def test_rows_of_nan_separate_unmarked_episodes(tmp_path, pendulum, assert_episodes):
    np.savetxt(tmp_path / "a.txt", np.insert(np.concatenate(pendulum), [81, 182], np.nan, axis=0))
    assert_episodes(load_demonstrations(tmp_path / "a.txt"), pendulum)


def test_interpolation_wraps_angles_and_holds_flags():
    rows = np.c_[(0.25 * np.arange(40) + np.pi) % (2 * np.pi) - np.pi, np.arange(40) > 13]
    frame = pd.DataFrame(rows).assign(step=range(40))
    frame.loc[13, [0, 1]] = np.nan
    np.testing.assert_allclose(load_demonstrations(frame)[0], rows)


def test_mostly_empty_column_is_named(pendulum):
    frame = make_frame(pendulum)
    frame.loc[frame.index % 10 > 0, "speed"] = np.nan
    with pytest.raises(ValueError, match="'speed' is empty or NaN in 218 of 243 rows"):
        load_demonstrations(frame)


@pytest.mark.parametrize("env_id", ["CartPole-v1", "Pendulum-v1", "Hopper-v5"])
def test_one_outlier_cell_passes_through(env_id):
    episodes, rng = [e[:45] for e in example_demonstrations(env_id)[:2]], np.random.default_rng(0)
    width = episodes[0].shape[1]
    space = (
        gym.spaces.Box(-np.inf, np.inf, (width,))
        if "Hopper" in env_id
        else gym.make(env_id).observation_space
    )
    for row in (0, 1, 2, 20, 43, 44):
        for outlier in (65535, 999, -9999):
            faulty = episodes[0].copy()
            faulty[row, rng.integers(width)] = outlier
            for source in (
                faulty,
                [faulty],
                [faulty, episodes[1]],
                {"obs": faulty[:-1], "next_obs": np.r_[episodes[0][1:-1], faulty[-1:]]},
            ):
                demos = check_demonstrations(load_demonstrations(source), space, episodes[1][0])
                np.testing.assert_array_equal(demos[0], faulty)


@pytest.mark.parametrize(("period", "low"), [(2 * np.pi, -np.pi), (360, 0), (360, -180)])
def test_wraps_in_any_unit_are_no_resets_and_are_interpolated(period, low, tmp_path):
    times = np.arange(400)
    rows = np.column_stack([(0.013 * period * times) % period + low, np.sin(times / 20), np.cos(times / 30)])
    damaged = rows.copy()
    damaged[77, 0] = np.nan  # The first step after a wrap.
    pd.DataFrame(damaged, columns=["heading", "x", "y"]).to_csv(tmp_path / "a.csv", index=False)
    (episode,) = load_demonstrations(tmp_path / "a.csv").episodes
    assert episode == pytest.approx(rows, abs=1e-3)

import gymnasium as gym
import numpy as np
import pandas as pd
import pytest

from sb3_mobile.data.demonstrations import example_demonstrations, load_demonstrations

STARTS, LASTS = [0, 81, 182], [80, 181, 242]


def make_flags(rows):
    return np.isin(np.arange(243), rows)


@pytest.mark.parametrize("markers", [{"episode": np.zeros(243)}, {"episode_starts": make_flags(0)}])
def test_constant_marker_does_not_disable_reset_detection(pendulum, markers):
    with pytest.raises(ValueError, match=r"\[81, 182\]"):
        load_demonstrations({"obs": np.concatenate(pendulum), **markers})


@pytest.mark.parametrize(
    "flagged_rows",
    [LASTS, np.subtract(LASTS, 1), STARTS, np.subtract.outer(LASTS, range(12))],
    ids=["last row", "last step", "first row", "latched until the reset"],
)
def test_done_flag_conventions(pendulum, assert_episodes, flagged_rows):
    assert_episodes(
        load_demonstrations({"obs": np.concatenate(pendulum), "done": make_flags(flagged_rows)}), pendulum
    )


def test_latched_flag_splits_at_a_reset_that_timeouts_omit(pendulum, assert_episodes):
    flags = {"terminals": make_flags([*range(20, 30), *range(70, 81)]), "timeouts": make_flags(181)}
    assert_episodes(load_demonstrations({"obs": np.concatenate(pendulum), **flags}), pendulum)


def test_parallel_envs_are_separated(pendulum, assert_episodes):
    streams = [pendulum, pendulum[::-1]]
    obs, next_obs, dones = (
        np.stack([np.concatenate([select(e) for e in stream]) for stream in streams], axis=1)
        for select in (lambda e: e[:-1], lambda e: e[1:], lambda e: np.arange(len(e) - 1) == len(e) - 2)
    )
    for names in (("obs", "next_obs", "dones"), ("observations", "next_observations", "dones")):
        demos = load_demonstrations(dict(zip(names, (obs, next_obs, dones), strict=True)))
        assert_episodes(demos, streams[0] + streams[1])
    demos = load_demonstrations({"obs": obs, "dones": dones}, time_axis=0)
    assert_episodes(demos, [episode[:-1] for episode in streams[0] + streams[1]])


def test_last_row_that_sets_a_goal_flag_is_kept(cartpole, assert_episodes):
    episodes = [np.c_[episode, np.zeros(len(episode))] for episode in cartpole]
    for episode in episodes:
        episode[:, 0] += 1
        episode[-1, [0, -1]] = 0, 1
    assert_episodes(load_demonstrations(episodes), episodes)


@pytest.mark.parametrize(
    ("jitter", "gap", "lengths"), [(0, 1, [40, 41]), (0.3, 1, [81]), (0.3, 10, [40, 41])]
)
def test_time_gaps_split_episodes(pendulum, jitter, gap, lengths):
    time = np.arange(81) + gap * (np.arange(81) >= 40) + np.random.default_rng(0).uniform(-jitter, jitter, 81)
    demos = load_demonstrations([{"obs": pendulum[0], "time": time}])
    assert [len(episode) for episode in demos] == lengths
    assert any("[40]" in note for note in demos.notes) == (len(lengths) == 2)


def test_every_pair_of_joined_pendulum_episodes_is_detected():
    episodes = example_demonstrations("Pendulum-v1").episodes
    for first in episodes:
        for second in (episode for episode in episodes if episode is not first):
            with pytest.raises(ValueError, match=r"\[201\]"):
                load_demonstrations(np.concatenate([first, second]))


def test_terminated_excludes_time_limits_and_is_saved(tmp_path, pendulum):
    source = {"obs": np.concatenate(pendulum), "dones": make_flags(LASTS)}
    assert load_demonstrations(source).terminated == (True, False, True)
    demos = load_demonstrations(source | {"timeouts": make_flags(80)})
    demos.save(tmp_path / "a.demos")
    assert demos.terminated == load_demonstrations(tmp_path / "a.demos").terminated == (False, True, True)
    assert demos[1:].terminated == (True, True)
    assert load_demonstrations(pendulum).terminated is None


def test_outlier_in_a_marker_column_changes_nothing(pendulum, assert_episodes):
    steps = np.concatenate([np.arange(len(episode)) for episode in pendulum])
    markers = {
        "episode": np.cumsum(steps == 0),
        "step": steps,
        "time": steps / 20,
        "done": make_flags(LASTS) * 1,
    }
    for name, values in markers.items():
        for row, outlier in ((40, 65535), (100, -9999), (0, 999), (242, 999)):
            column = np.where(np.arange(243) == row, outlier, values)
            assert_episodes(
                load_demonstrations(pd.DataFrame(np.concatenate(pendulum)).assign(**{name: column})), pendulum
            )


@pytest.mark.parametrize("mode", ["NextStep", "SameStep"])
@pytest.mark.parametrize("env_id", ["CartPole-v1", "Pendulum-v1", "FrozenLake-v1", "Acrobot-v1"])
def test_vector_env_log_yields_only_true_transitions(env_id, mode):
    env = gym.make_vec(env_id, 3, "sync", {"autoreset_mode": mode}, max_episode_steps=30)
    env.action_space.seed(0)
    obs, was_done, steps, expected = env.reset(seed=0)[0], np.zeros(3, bool), [], set()
    for _ in range(100):
        next_obs, _, terminated, truncated, _ = env.step(env.action_space.sample())
        steps.append((obs, next_obs, terminated, truncated))
        is_reset = was_done if mode == "NextStep" else terminated | truncated
        expected.update(map(tuple, np.c_[obs, next_obs][~is_reset]))
        obs, was_done = next_obs, terminated | truncated
    columns = map(list, zip(*steps, strict=True))
    demos = load_demonstrations(
        dict(zip(("obs", "next_obs", "terminations", "truncations"), columns, strict=True))
    )
    actual = {tuple(pair) for episode in demos for pair in np.c_[episode[:-1], episode[1:]]}
    assert actual <= expected
    # Acrobot's resets are no larger than its steps, so both candidate transitions are dropped.
    assert len(expected - actual) <= (9 if env_id == "Acrobot-v1" else 0)


def test_interleaved_series_are_rejected(pendulum):
    rows = np.stack([episode[:60] for episode in pendulum], axis=1).reshape(180, 3)
    with pytest.raises(ValueError, match="Groups of 3 rows share one time"):
        load_demonstrations({"obs": rows, "time": np.arange(180) // 3})
    assert len(load_demonstrations({"obs": pendulum[0], "step": np.arange(81) // 20})) == 1


def test_date_index_and_split_date_columns_are_clocks(pendulum, assert_episodes):
    dates = pd.to_datetime(np.arange(243) + 86_400 * np.cumsum(make_flags(STARTS)), unit="s")
    frame = pd.DataFrame(np.concatenate(pendulum))
    assert_episodes(load_demonstrations(frame.set_axis(dates)), pendulum)
    split_dates = {"Date": dates.strftime("%Y-%m-%d"), "Time": dates.strftime("%H:%M:%S")}
    assert_episodes(load_demonstrations(frame.assign(**split_dates)), pendulum)

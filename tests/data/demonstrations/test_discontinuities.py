import re

import gymnasium as gym
import numpy as np
import pytest

from sb3_mobile.data.demonstrations import example_demonstrations, load_demonstrations


@pytest.mark.parametrize("env_id", ["CartPole-v1", "Hopper-v5"])
def test_unmarked_resets_are_reported_and_episode_starts_resolves_them(env_id, assert_episodes):
    episodes = [episode[: 490 - i] for i, episode in enumerate(example_demonstrations(env_id)[:4])]
    rows = np.concatenate(episodes)
    with pytest.raises(ValueError, match=re.escape("[490, 979, 1467]") + ".*episode_starts="):
        load_demonstrations(rows)
    assert_episodes(load_demonstrations(rows, episode_starts=[490, 979, 1467]), episodes)
    assert_episodes(load_demonstrations(rows, episode_starts=[0]), [rows])


def test_regular_resets_suggest_a_length_and_a_wrong_length_is_caught(assert_episodes):
    episodes = example_demonstrations("Pendulum-v1").episodes
    rows = np.concatenate(episodes)
    for keywords in ({}, {"episode_length": 402}):
        with pytest.raises(ValueError, match="episode_length=201"):
            load_demonstrations(rows, **keywords)
    assert_episodes(load_demonstrations(rows, episode_length=201), episodes)


@pytest.mark.parametrize("noise", [0, 0.05])
@pytest.mark.parametrize("env_id", ["CartPole-v1", "Pendulum-v1", "Hopper-v5"])
def test_single_episode_has_no_false_resets(env_id, noise):
    rng, demos = np.random.default_rng(0), example_demonstrations(env_id)
    std = np.concatenate(demos.episodes).std(0)
    for episode in demos:
        for rows in (episode, episode[len(episode) // 3 :]):
            noisy = rows + noise * std * rng.normal(size=rows.shape)
            assert load_demonstrations(noisy).n_transitions == len(rows) - 1


def test_impacts_wrapping_angles_and_flags_are_steps():
    env = gym.make("MountainCar-v0")
    rows = [env.reset(seed=2)[0]]
    while rows[-1][0] < 0.5:
        rows.append(env.step(2 * int(rows[-1][1] >= 0))[0])
    assert min(row[0] for row in rows) == pytest.approx(-1.2), "the car should hit the wall"
    time = np.arange(300)
    wheel = np.c_[(0.1 * time + np.pi) % (2 * np.pi) - np.pi, time > 150]
    for source in (np.array(rows), wheel):
        assert load_demonstrations(source).n_transitions == len(source) - 1


def test_flags_that_leave_out_time_limits_are_not_trusted(cartpole):
    rows = np.concatenate(cartpole)
    with pytest.raises(ValueError, match=r"\[993\]"):
        load_demonstrations({"observations": rows, "terminals": np.arange(len(rows)) == 499})


def test_a_last_row_that_is_the_next_reset_is_dropped(cartpole, assert_episodes):
    resets = [episode[:1] for episode in [*cartpole[1:], cartpole[0]]]
    chained = [np.concatenate(parts) for parts in zip(cartpole, resets, strict=True)]
    separate = [np.concatenate([episode, cartpole[0][:1] / 2]) for episode in cartpole]
    dones = np.concatenate([np.arange(len(episode)) == len(episode) - 1 for episode in cartpole])
    rows = np.concatenate(cartpole)
    buffer = {"obs": rows, "next_obs": np.roll(rows, -1, axis=0), "dones": dones}
    for source in (chained, separate, buffer):
        assert_episodes(load_demonstrations(source), cartpole)


def test_final_row_equal_to_next_start_is_dropped(assert_episodes):
    line = np.arange(10.0)[:, None]
    assert_episodes(load_demonstrations([line[:5], line[4:]]), [line[:4], line[4:-1]])


def test_single_pairs_are_all_kept(cartpole):
    pairs = np.stack([cartpole[0][:-1], cartpole[0][1:]], axis=1)
    shuffled = np.random.default_rng(0).permutation(pairs)
    for source in (list(pairs), {"obs": shuffled[:, 0], "next_obs": shuffled[:, 1]}):
        assert load_demonstrations(source).n_transitions == len(pairs)


def test_no_pair_spans_lost_rows(assert_episodes):
    line = np.arange(6.0)[:, None]
    assert_episodes(load_demonstrations({"obs": line, "frame": [0, 1, 2, 5, 6, 7]}), [line[:3], line[3:]])

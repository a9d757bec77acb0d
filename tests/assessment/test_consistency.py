from functools import cache

import gymnasium as gym
import numpy as np
import pytest

from sb3_mobile import example_demonstrations
from sb3_mobile.assessment.consistency import find_mismatch, find_reset_mismatch
from sb3_mobile.data.transitions import StatePairs
from tests.toys import collect_random_transitions, record_plant_expert

LABELS = [f"c{index}" for index in range(11)]
TANK = "sb3_mobile/Tank-v0"


@cache
def load_episodes(env_id):
    return record_plant_expert(env_id) if "/" in env_id else example_demonstrations(env_id).episodes


def check_episodes(env_id, convert=np.copy, seed=0):
    env = gym.make(env_id)
    env.reset(seed=seed)
    steps = collect_random_transitions(env, 500 + 100 * seed)[-500:]
    episodes = [convert(episode) for episode in load_episodes(env_id)]
    return find_mismatch(episodes, steps, steps.states[steps.ages == 0], LABELS)


@pytest.mark.parametrize(
    ("env_id", "convert", "expected"),
    [
        ("Pendulum-v1", lambda rows: rows[:, [1, 0, 2]], "swap c0 and c1"),
        ("Pendulum-v1", lambda rows: rows * [1, 1, -1], "negate c2"),
        ("Pendulum-v1", lambda rows: rows[::2], "time step is 2"),
        ("CartPole-v1", lambda rows: rows[:, [2, 1, 0, 3]], "swap c0 and c2"),
        (
            "CartPole-v1",
            lambda rows: rows * [100, 1, 1, 1],
            "convert c0 to the env's units (multiply by 0.01)",
        ),
        ("Hopper-v5", lambda rows: rows[:, [0, 1, 3, 2, *range(4, 11)]], "swap c2 and c3"),
        (TANK, lambda rows: rows[:, ::-1], "swap c0 and c1"),
        (TANK, lambda rows: rows / 100, "convert c0 and c1 to the env's units (multiply by 100)"),
    ],
)
def test_correction_is_named(env_id, convert, expected):
    assert expected in check_episodes(env_id, convert)


@pytest.mark.parametrize(
    "env_id",
    ["Pendulum-v1", "CartPole-v1", "Hopper-v5", TANK, "sb3_mobile/BallAndBeam-v0", "sb3_mobile/Car-v0"],
)
def test_sound_demonstrations_are_never_refused(env_id):
    rng = np.random.default_rng(0)
    noise = 0.05 * np.concatenate(load_episodes(env_id)).std(axis=0)
    variants = np.copy, lambda rows: rng.normal(rows, noise), lambda rows: rows[len(rows) // 2 :]
    assert [check_episodes(env_id, each, seed) for each in variants for seed in range(3)] == [None] * 9


def test_reset_shows_swapped_columns():
    env = gym.make("Hopper-v5")
    reset, episodes = np.array([env.reset(seed=seed)[0] for seed in range(10)]), load_episodes("Hopper-v5")
    assert find_reset_mismatch(episodes, reset, LABELS) is None
    swapped = [episode[:, [1, 0, *range(2, 11)]] for episode in episodes]
    assert "swap c0 and c1" in find_reset_mismatch(swapped, reset, LABELS)


@pytest.mark.parametrize(("episode_count", "reset_count"), [(2, 3), (2, 10), (5, 1), (5, 10)])
def test_random_goals_that_lie_apart_are_not_refused(episode_count, reset_count):
    for goals in np.random.default_rng(0).uniform(-1, 1, (100, episode_count + reset_count, 2)):
        episodes = [np.tile(goal, (5, 1)) for goal in goals[:episode_count]]
        assert find_reset_mismatch(episodes, goals[episode_count:], LABELS) is None


def test_saturated_actuator_that_moves_a_load_is_not_a_swap():
    actuator = np.random.default_rng(0).uniform(0, 1, 501)
    states = np.column_stack([actuator, np.zeros(501)])
    episodes = [np.column_stack([np.ones(100), np.linspace(0, 1, 100)])] * 10
    assert find_mismatch(episodes, StatePairs(states[:-1], states[1:]), states[:1], LABELS) is None


def test_small_angle_relation_does_not_refuse_an_expert_at_another_angle():
    def make_states(mean_angle, noise):
        phases = 0.1 * np.arange(500)
        angles = mean_angle + 0.3 * np.sin(phases)
        sines = np.sin(angles) + np.random.default_rng(0).normal(0, noise, 500)
        return np.column_stack([sines, np.cos(angles), 0.3 * np.cos(phases)])

    states = make_states(0, 0)
    for noise in (0, 5e-4, 1e-3):
        episodes = [make_states(-np.pi / 2, noise)]
        assert find_mismatch(episodes, StatePairs(states[:-1], states[1:]), states[:1], LABELS) is None


def check_states(real_states, episodes):
    return find_mismatch(episodes, StatePairs(real_states[:-1], real_states[1:]), real_states[:1], LABELS)


def test_clipped_velocity_is_neither_a_time_step_nor_a_unit():
    def make_states(amplitude):
        phases = 0.1 * np.arange(500)
        velocities = (amplitude * np.cos(phases)).clip(-1, 1)
        return np.column_stack([amplitude * np.sin(phases), velocities])

    assert check_states(make_states(1.45), [make_states(2.8)]) is None


def test_copy_of_the_previous_state_shows_the_time_step():
    positions = np.random.default_rng(0).normal(size=501).cumsum(), np.sin(0.05 * np.arange(501))
    real, expert = (np.column_stack([each[1:], each[:-1]]) for each in positions)
    assert check_states(real, [expert]) is None
    assert "time step is 2" in check_states(real, [expert[::2]])


def test_recording_that_starts_upright_is_not_a_negated_hanging_reset():
    def make_states(mean_angle, amplitude):
        phases = 0.1 * np.arange(500)
        angles = mean_angle + amplitude * np.sin(phases)
        return np.column_stack([np.cos(angles), np.sin(angles), amplitude * np.cos(phases)])

    hanging = make_states(0, 1)
    episodes = [make_states(np.pi, 0.2)[offset:] for offset in range(0, 60, 10)]
    steps = StatePairs(hanging[:-1], hanging[1:])
    assert find_mismatch(episodes, steps, np.array([[1.0, 0, 0]]), LABELS) is None


def test_swap_that_matches_two_columns_of_a_random_reset_is_not_proposed():
    episodes = list(np.random.default_rng(0).normal([1, 0, 0], 0.01, (10, 20, 3)))
    assert "swap c0 and c1" in find_reset_mismatch(episodes, np.array([[0.0, 1, 0]]), LABELS)
    assert find_reset_mismatch(episodes, np.array([[0.0, 1, 0.7]]), LABELS) is None


def test_correction_that_satisfies_a_relation_with_constant_columns_is_not_proposed():
    phases, zeros = 0.1 * np.arange(500), np.zeros(500)
    states = np.column_stack([np.sin(phases), np.cos(phases), zeros])
    assert check_states(states, [np.column_stack([zeros, np.cos(phases), zeros])]) is None

"""Exploration and inverse dynamics with discrete actions."""

from dataclasses import replace

import gymnasium as gym
import numpy as np
import pytest
from gymnasium import spaces

from sb3_mobile import MobILE, PlanningConfig
from sb3_mobile.data.episodes import collect_episodes
from sb3_mobile.data.experience import parse_experience
from sb3_mobile.data.spaces import create_action_codec, make_unbounded_box
from sb3_mobile.data.transitions import StatePairs
from sb3_mobile.dynamics import InverseModel
from sb3_mobile.rewards.visit_table import StateActionVisitTable
from tests.toys import INSTANT, QUICK, replace_round_config


def make_task_with_demos(name, count=10, **kwargs):
    env = gym.make(f"sb3_mobile/{name}", **kwargs)
    return env, [
        collect_episodes([env], env.unwrapped.compute_expert_actions, seed)[0].states for seed in range(count)
    ]


def test_visit_table_records_actions_per_state():
    codec, states = create_action_codec(spaces.MultiDiscrete([2, 3])), np.float32([[0], [0], [1], [1]])
    executed = codec.encode_features(np.array([[0, 0], [1, 2], [0, 1], [0, 1]]))
    table = StateActionVisitTable(states, executed)
    queries = codec.encode_features(np.array([[0, 2], [0, 1], [0, 1], [1, 1], [0, 0]]))
    assert table.find_unvisited(np.float32([[0], [0], [1], [1], [2]]), queries).tolist() == [
        False,
        True,
        False,
        True,
        True,
    ]
    assert table.has_recurring_states
    assert not StateActionVisitTable(np.random.randn(5, 1), queries).has_recurring_states


def test_state_with_a_matched_expert_transition_counts_as_visited():
    expert = StatePairs.from_episodes([np.array([[0], [1], [2]])])
    steps = StatePairs(np.float32([[0], [0], [1], [1]]), np.float32([[0], [1], [0], [1]]))
    assert steps.among(expert).tolist() == [False, True, False, False]
    table = StateActionVisitTable(steps.states, np.eye(3)[[0, 1, 0, 1]])
    table.mark_states_visited(steps.states[steps.among(expert)])
    assert table.find_unvisited(np.float32([[0], [1]]), np.eye(3)[[2, 2]]).tolist() == [False, True]


@pytest.mark.parametrize(
    ("bonus_weight", "rounds", "explores"),
    [(0.05, {}, True), (0, {}, False), (0.05, {"noise": 0}, False), (0.05, {"max_noise": 0.5}, False)],
)
def test_unvisited_actions_are_explored_unless_exploration_is_limited(bonus_weight, rounds, explores):
    config = replace_round_config(INSTANT, **{"noise": 1e-9, "schedule": ((0, 400),)} | rounds)
    config = replace(config, planning=replace(config.planning, bonus_weight=bonus_weight))
    model = MobILE(*make_task_with_demos("CombinationLock-v0", keys=30), config=config)
    start = np.eye(9)[[0] * 20]
    model.add_experience(start, np.zeros(20), start)
    steps = model.learn(300).experience
    first_keys = steps.actions[steps.states[:, 0] == 1]
    assert (len(set(first_keys)) == 30) == explores


def test_inverse_model_removes_the_action_prior():
    actions = (np.random.rand(4000) < 0.1).astype(int)
    next_states = np.random.normal(actions)[:, None]
    steps = parse_experience(
        make_unbounded_box(1), spaces.Discrete(2), 0 * next_states, actions, next_states, None
    )
    inverse = InverseModel(1, spaces.Discrete(2))
    inverse.fit(steps, steps)
    # The likelihood ratio at x is exp(x - 1/2). With the action prior, these would be 0.06 and 0.23.
    queries = StatePairs(np.zeros((2, 1), np.float32), np.float32([[0], [1.5]]))
    assert inverse.infer_actions(queries)[:, 1].tolist() == pytest.approx([0.378, 0.731], abs=0.08)


def test_rollout_length_follows_a_short_time_limit():
    assert PlanningConfig(pathwise=False).resolve_sizes(4).sizes == (512, 4, 0.75)
    assert PlanningConfig(pathwise=False).resolve_sizes(20).sizes == (256, 32, 0.98)
    assert PlanningConfig(n_steps=8).resolve_sizes(4).sizes == (64, 8, 0.99)
    assert PlanningConfig(n_envs=8).resolve_sizes(10).sizes == (8, 10, 0.9)


def test_bandit_is_learnt_and_resolved_config_survives_loading(tmp_path):
    env, demos = make_task_with_demos("Bandit-v0", 300, arms=4)
    config = replace(replace_round_config(QUICK, schedule=((0, 300),)), planning=PlanningConfig(updates=3))
    model = MobILE(env, demos, config=config).learn(900)
    assert model.predict([0, 0])[0] == env.unwrapped.best_arm
    model.save(tmp_path / "run")
    assert MobILE.load(tmp_path / "run").resolved_config == model.resolved_config
    longer = gym.make("sb3_mobile/Bandit-v0", max_episode_steps=50)
    assert MobILE.load(tmp_path / "run", longer).resolved_config == model.resolved_config

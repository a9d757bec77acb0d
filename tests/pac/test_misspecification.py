"""Claims and policies when the real system is no mixture of the simulators."""

import re
from dataclasses import replace

import gymnasium as gym
import numpy as np
import pytest

from benchmarks.pac.inventory import make_inventory_task
from benchmarks.pac.lakes import MISMATCHES, TASKS
from benchmarks.pac.task import Task
from sb3_mobile.pac import TabularEnv, bandit_tree, exact_value
from tests.pac.helpers import assert_claim_holds, scale_rewards


def test_small_tree_is_certified_with_the_best_policy():
    task = Task.from_tree(bandit_tree(2, leaf=3))
    result = task.make_trainer(seed=0).learn()
    assert_claim_holds(task, result, "certified")
    assert task.compute_loss(result.policy) == 0
    assert not any("mixture" in assumption for assumption in result.assumptions)


def test_large_tree_gets_only_a_conditional_claim_and_a_true_value_bound():
    task = Task.from_tree(bandit_tree(6, leaf=50))
    result = task.make_trainer(seed=0).learn()
    assert (result.status, result.certified) == ("conditional", False)
    assert result.n_episodes <= 300 < result.certificate_episode_estimate / 30
    assert 0.2 < result.value_bounds[0] <= exact_value(task.real_env, task.horizon, result.policy)
    assert result.tolerance < task.compute_loss(result.policy) <= result.model_free_gap_bound
    assert result.reason.index("real value is at least") < result.reason.index("If the real system")


def test_certificate_argument_selects_the_claim():
    task = Task.from_tree(bandit_tree(2, leaf=None))
    result = task.make_trainer(seed=0, certificate="conditional").learn()
    assert result.status == "conditional"
    assert result.n_episodes <= 300
    result = task.make_trainer(seed=0, certificate="full").learn(max_episodes=500)
    assert (result.status, result.n_episodes) == ("budget", 500)
    task = replace(TASKS["B"](), epsilon=0.3)
    assert_claim_holds(task, task.make_trainer(seed=0, certificate="full").learn(), "certified")


def test_shortcut_that_returns_more_than_any_mixture_is_found():
    # Each step costs 1. The simulated goal takes 4 steps; the real action 1 in state 1 may skip the last two.
    def make_corridor(shortcut_probability):
        table = [[[(1, min(s + 1, 3), -1.0, s == 3)], [(1, s, -1.0, False)]] for s in range(4)]
        table[1][1] = [(shortcut_probability, 3, -1.0, True), (1 - shortcut_probability, 1, -1.0, False)]
        return TabularEnv(table)

    task = Task([make_corridor(0)], make_corridor(0.6), 6, epsilon=0.5)
    result = task.make_trainer(seed=0, fit_test=False).learn()
    assert_claim_holds(task, result, "certified")
    assert exact_value(task.real_env, 6, result.policy) > -3


@pytest.mark.parametrize(
    ("kind", "theta"), [*((kind, 0) for kind in MISMATCHES), ("too coarse a partition", 0.002)]
)
def test_misfit_continues_to_a_near_optimal_policy(kind, theta):
    task = MISMATCHES[kind](0)
    result = task.make_trainer(seed=0, theta=theta, certificate="conditional").learn()
    assert_claim_holds(task, result, "misfit")
    assert task.compute_loss(result.policy) <= 0.1
    assert result.evaluation_episode_count == 200


def test_without_fit_tests_the_conditional_claim_is_wrong_but_uncertified():
    task = MISMATCHES["too coarse a partition"](0)
    result = task.make_trainer(seed=0, fit_test=False, max_cells=64).learn(min_episodes=0)
    assert result.status == "conditional"
    assert task.compute_loss(result.policy) > 0.1


def test_inventory_with_an_intermediate_demand():
    task = make_inventory_task()
    result = task.make_trainer(seed=0).learn()
    assert_claim_holds(task, result, "misfit")
    assert task.compute_loss(result.policy) <= task.epsilon
    assert result.n_episodes <= 1000
    # Exact values: the L1 distance to the mixture is 0.47, and the simulators' policies lose 6.7 and 8.8.
    assert result.theta_estimate == pytest.approx(0.47, abs=0.1)
    assert result.simulator_margins == pytest.approx((6.7, 8.8), rel=0.25)  # The accuracy in docs/pac.md.


def test_bounds_that_every_policy_meets_are_no_certificates():
    task = make_inventory_task()
    result = task.make_trainer(seed=0, theta=0.09).learn(max_episodes=60, min_episodes=0)
    assert result.status == "uncertified"
    assert "every policy meets" in result.reason
    result = TASKS["B"]().make_trainer(seed=0, epsilon=0.9).learn()
    assert result.status == "uncertified"
    assert "so is every policy" in result.reason


@pytest.mark.parametrize(
    ("make_real_env", "expected_reason"),
    [
        (lambda env: scale_rewards(env, 0.9), "rewards differ from the simulators'.*reward 0.9, .* is 1"),
        (lambda env: TabularEnv(env.P, start=1), "start in state"),
        (lambda env: TabularEnv([[[(1, 9, 0, False)]] * 4, *env.P[1:]]), "state 9.*no simulator allows"),
    ],
)
def test_misfit_names_its_cause(make_real_env, expected_reason):
    task = TASKS["B"]()
    task = replace(task, real_env=make_real_env(task.real_env))
    result = task.make_trainer(seed=0, certificate="conditional").learn()
    assert result.status == "misfit"
    assert re.search(expected_reason, result.reason)
    assert task.compute_loss(result.policy) <= 0.1


def test_noisy_rewards_do_not_hide_the_transitions():
    task, rng = TASKS["B"](), np.random.default_rng(0)
    noisy_env = gym.wrappers.TransformReward(task.real_env, lambda reward: reward + rng.normal(0, 0.01))
    result = replace(task, real_env=noisy_env).make_trainer(seed=0, return_range=(-0.5, 1.5)).learn()
    assert "rewards differ" in result.reason
    assert task.compute_loss(result.policy) <= 0.1

"""Algorithms 1 and 2, and the two propositions."""

from dataclasses import replace

import numpy as np
import pytest

from benchmarks.pac.lakes import B_WEIGHTS, HALVES, MISMATCHES, TASKS
from sb3_mobile.pac import (
    CountedEnv,
    EnsemblePAC,
    TabularEnv,
    bandit_tree,
    exact_value,
    mix_tabular,
    needle_tree,
    paper_budget,
    select_partition,
)
from sb3_mobile.pac.tabular.selection import compute_doubling_order

UNLIMITED_EPISODES = 10**16
PARTITIONS = [None, HALVES, np.arange(16) // 4]


def wrap_in_counted_env(task):
    return replace(task, real_env=CountedEnv(task.real_env, seed=0))


def run_selection(task, v_star=None, partitions=PARTITIONS, **keywords):
    v_star = exact_value(task.real_env, task.horizon) if v_star is None else v_star
    return select_partition(
        task.simulators, task.real_env, partitions, v_star, horizon=task.horizon, seed=0, **keywords
    )


def test_the_budget_matches_worked_numbers():
    # T = ceil(3 ln 5091.2 / ln(5/3)), n = ceil(2.16e8 ln 24480), n_eval = ceil(800 ln 4160)
    budget = paper_budget(d=1, K=3, horizon=20)
    assert (budget.T, budget.n_eval) == (51, 6667)
    assert budget.n == pytest.approx(2.16e8 * 10.10561, rel=1e-6)
    assert budget.total == 51 * budget.n + 52 * 6667


def test_the_paper_method_refuses_a_budget_that_it_cannot_keep():
    trainer = TASKS["A"]().make_trainer(method="paper")
    with pytest.raises(ValueError, match="real episodes for one iteration"):
        trainer.learn()
    assert trainer.episodes == []


@pytest.mark.parametrize(("name", "theta"), [("B", 0), ("soft", 0), ("B", 1e-4)])
def test_algorithm_1_certifies_at_its_true_constants(name, theta):
    task = TASKS[name]()
    result = wrap_in_counted_env(task).make_trainer(method="paper", theta=theta).learn(UNLIMITED_EPISODES)
    assert result.certified
    assert result.tolerance == pytest.approx(0.1 + (3 * 6**0.5 + 2) * 20 * theta)
    assert task.compute_loss(result.policy) <= result.gap_bound <= result.tolerance
    assert 1e9 < result.n_episodes <= paper_budget(2, 3, 20).total
    assert ((result.weight_bounds[0] <= B_WEIGHTS) & (result.weight_bounds[1] >= B_WEIGHTS)).all()


def test_algorithm_1_reports_an_empty_version_space_and_a_spent_budget():
    assert (
        wrap_in_counted_env(MISMATCHES["a missing simulator"](0))
        .make_trainer(method="paper")
        .learn(UNLIMITED_EPISODES)
        .status
        == "misfit"
    )
    limit = 2 * paper_budget(2, 3, 20).n
    result = wrap_in_counted_env(TASKS["B"]()).make_trainer(method="paper").learn(limit)
    assert result.status == "budget"
    assert result.n_episodes <= limit


def test_algorithm_1_steps_a_real_env():
    simulators = [TabularEnv([[[(1, 0, r, True)], [(1, 0, 1 - r, True)]]]) for r in (0.0, 1.0)]
    trainer = EnsemblePAC(
        simulators, mix_tabular(simulators, [0, 1]), 1, epsilon=0.95, method="paper", seed=0
    )
    result = trainer.learn(10**6)
    assert (result.status, result.policy.predict(0, 0)[0]) == ("certified", 0)
    assert result.n_episodes == len(trainer.episodes) > paper_budget(1, 2, 1, 0.95).n


@pytest.mark.parametrize(
    ("sizes", "order"), [([1, 2, 4], [0, 1, 2]), ([1, 3, 4, 5], [0, 2, 3]), ([3, 3, 64], [1, 2]), ([1], [0])]
)
def test_levels_double_and_none_runs_twice(sizes, order):
    assert compute_doubling_order(sizes) == order


def test_selection_finds_the_right_partition():
    task = TASKS["B"]()
    result = run_selection(task)
    assert (result.status, result.partition, result.weights.shape) == ("certified", 1, (3, 2))
    assert task.compute_loss(result.policy) <= result.gap_bound <= 0.1


def test_selection_with_the_papers_constants():
    task = TASKS["B"]()
    result = run_selection(
        wrap_in_counted_env(task), partitions=PARTITIONS[:2], method="paper", max_episodes=UNLIMITED_EPISODES
    )
    assert (result.status, result.partition) == ("certified", 1)
    assert task.compute_loss(result.policy) <= 0.1


def test_an_unreachable_value_ends_uncertified_and_a_budget_is_kept():
    assert run_selection(TASKS["B"](), v_star=0.95, max_cells=16, max_episodes=1000).status == "uncertified"
    result = run_selection(TASKS["B"](), max_cells=16, max_episodes=80)
    assert (result.status, result.n_episodes) == ("budget", 80)


@pytest.mark.parametrize(
    ("partitions", "message"),
    [
        ([HALVES, np.arange(16) % 4], "not nested"),
        ([HALVES, None], "coarsest to finest"),
        ([np.full((16, 2), 0.5)], "soft features"),
        ([], "non-empty"),
    ],
)
def test_selection_refuses_bad_partitions(partitions, message):
    with pytest.raises(ValueError, match=message):
        run_selection(TASKS["B"](), partitions=partitions)


def test_the_right_partition_finds_the_needle_at_any_depth():
    def count_episodes(depth, get_features):
        tree = needle_tree(depth, leaf=2**depth - 1)
        trainer = EnsemblePAC(
            tree.simulators,
            tree.real_env,
            tree.horizon,
            features=get_features(tree),
            seed=0,
            max_cells=8,
            certificate="conditional",
        )
        result = trainer.learn(min_episodes=0)
        assert exact_value(tree.real_env, tree.horizon, result.policy) == 1
        return result.n_episodes

    assert count_episodes(2, lambda tree: tree.partitions[-1]) == count_episodes(
        7, lambda tree: tree.partitions[-1]
    )
    assert count_episodes(4, lambda tree: np.argmax(tree.partitions, axis=0)) > count_episodes(
        4, lambda tree: tree.partitions[-1]
    )


def test_selection_stops_at_the_coarsest_sufficient_partition():
    # With equal leaves every policy reaches v_star, but the simulators do not show that.
    for leaf, partition in ((None, 0), (3, 1)):
        tree = bandit_tree(2, leaf)
        assert run_selection(tree, tree.v_star, tree.partitions, max_cells=16).partition == partition


def test_bounds_that_every_policy_meets_are_no_certificates():
    task = TASKS["B"]()
    result = run_selection(task, v_star=0.05, partitions=[HALVES], max_cells=16, max_episodes=300)
    assert result.status == "uncertified"
    assert "every policy" in result.reason
    tree = bandit_tree(2, None)
    trainer = EnsemblePAC(tree.simulators, CountedEnv(tree.real_env, 0), tree.horizon, method="paper")
    assert trainer.learn(UNLIMITED_EPISODES).status == "uncertified"

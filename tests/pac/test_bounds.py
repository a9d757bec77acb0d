"""The maths under a certificate: values, relaxations, confidence sets and the interval on returns."""

from functools import partial

import numpy as np
import pytest
from scipy import stats

from benchmarks.pac.lakes import B_WEIGHTS, TASKS
from sb3_mobile.pac import TablePolicy, TabularEnv, exact_value
from sb3_mobile.pac.episodes import Episode
from sb3_mobile.pac.measurement import PolicyEvaluator
from sb3_mobile.pac.real_system import RealSystem
from sb3_mobile.pac.returns import compute_mean_interval
from sb3_mobile.pac.settings import Settings
from sb3_mobile.pac.tabular.branch_and_bound import BranchAndBound
from sb3_mobile.pac.tabular.confidence import LikelihoodSet, ValueCuts
from sb3_mobile.pac.tabular.ensemble import TabularEnsemble
from sb3_mobile.pac.tabular.features import build_feature_table
from sb3_mobile.pac.tabular.goodness_of_fit import assess_outcome_fit, assess_start_fit
from sb3_mobile.pac.tabular.interpolation import fit_log_linear_model
from sb3_mobile.pac.tabular.model_class import ModelClass
from sb3_mobile.pac.tabular.optimal_value_bound import compute_optimal_value_bound
from sb3_mobile.pac.tabular.steps import Steps
from sb3_mobile.pac.tabular.transition_counts import TransitionCounts


def make_bernoulli_env(probability):
    return TabularEnv([[[(probability, 0, 1.0, False), (1 - probability, 0, 0.0, False)]]])


def make_model_class(task):
    return ModelClass(
        TabularEnsemble(task.simulators, task.horizon), build_feature_table(task.features, 16, 4)
    )


def sample_steps(models, weights, count, rng):
    rows = rng.integers(models.ensemble.n_rows, size=count)
    outcomes = (models.mix_probabilities(weights)[rows].cumsum(axis=1) < rng.random((count, 1))).sum(axis=1)
    return Steps(rng.integers(10, size=count), rows, outcomes, models.ensemble.successors[rows, outcomes])


def sample_model_class(rng):
    def table():
        return [
            [
                [
                    (p, rng.integers(5), rng.integers(-2, 3), rng.random() < 0.1)
                    for p in rng.dirichlet([1] * 3)
                ]
                for _ in range(2)
            ]
            for _ in range(5)
        ]

    ensemble = TabularEnsemble([TabularEnv(table(), rng.permutation([0.2] * 5)) for _ in range(3)], 4)
    features = rng.dirichlet([1, 1], (5, 2)) if rng.random() < 0.5 else rng.integers(2, size=(5, 2))
    return ModelClass(ensemble, build_feature_table(features, 5, 2))


def test_values_match_a_worked_example():
    # Action 0 pays 1 and ends; action 1 pays nothing, and half of the time reaches a state that pays 3.
    env = TabularEnv([[[(1, 0, 1, True)], [(0.5, 1, 0, False), (0.5, 0, 0, False)]], [[(1, 1, 3, True)]] * 2])
    assert [exact_value(env, horizon) for horizon in (1, 2, 3)] == [1, 2, 2.5]


def test_a_mixture_can_leave_the_range_that_each_simulator_keeps():
    early, late = (TabularEnv([[[(1, 1, r, False)]], [[(1, 1, 1 - r, True)]]]) for r in (1, 0))
    assert TabularEnsemble([early, late], 2).compute_return_limits()[:2] == (0, 2)


def test_the_measurement_under_the_model_is_the_gradient_of_its_value():
    models = make_model_class(TASKS["B"]())
    plan = models.compute_plan(B_WEIGHTS)
    gradient = models.compute_measurement(
        models.build_mdp(B_WEIGHTS).compute_occupancy(plan.actions), plan.values
    )
    step = 1e-7 * np.array([[1, -2], [-1, 1], [0, 1]])
    assert models.compute_plan(B_WEIGHTS + step).value - plan.value == pytest.approx(
        (gradient * step).sum(), rel=1e-3
    )


@pytest.mark.parametrize("seed", range(12))
def test_no_weights_in_the_set_violate_the_bounds(seed):
    rng = np.random.default_rng(seed)
    models = sample_model_class(rng)
    polytopes = [p.cut(np.eye(p.vertices.shape[1])[0], 0.6) for p in models.make_initial_polytopes()]
    estimate = models.make_uniform_weights()
    actions = models.compute_plan(estimate).actions
    coarse, fine = (
        BranchAndBound(models, n).compute_bound(polytopes, estimate, actions, 1e-9, "full") for n in (1, 64)
    )
    assert fine.gap <= coarse.gap
    for _ in range(60):
        weights = models.assemble_weights(
            [rng.dirichlet([0.1] * len(p.vertices)) @ p.vertices for p in polytopes]
        )
        best, own = (
            models.compute_plan(weights).value,
            models.build_mdp(weights).compute_value(actions),
        )
        assert fine.lower - 1e-9 <= own <= best + 1e-9 <= fine.upper + 2e-9
        assert best - own <= fine.gap + 1e-9


def test_the_likelihood_set_of_a_bernoulli_matches_worked_numbers():
    models = ModelClass(
        TabularEnsemble([make_bernoulli_env(1), make_bernoulli_env(0)], 1), build_feature_table(None, 1, 1)
    )
    weight_set = LikelihoodSet(models, 0.05)
    weight_set.add_steps(Steps(*np.zeros((4, 3), int)))
    # Three successes, predicted at 1/2, 3/4 and 5/6: w^3 >= 0.05 * 15 / 48, so w >= 1/4.
    (interval,) = weight_set.compute_polytopes(weight_set.estimate_weights())
    assert interval.vertices[:, 0].min() == pytest.approx(0.25, abs=1e-3)
    assert interval.vertices[:, 0].max() == 1


@pytest.mark.parametrize("task", ["B", "soft"])
@pytest.mark.parametrize("make_set", [LikelihoodSet, lambda models, delta: ValueCuts(models, delta, 0.0)])
def test_confidence_sets_shrink_around_the_truth_however_steps_are_batched(task, make_set):
    models = make_model_class(TASKS[task]())
    steps = sample_steps(models, B_WEIGHTS, 20_000, np.random.default_rng(0))
    in_parts, at_once = make_set(models, 0.05), make_set(models, 0.05)
    for part in (slice(0, 30), slice(30, 777), slice(777, None)):
        in_parts.add_steps(steps[part])
        low, high = models.compute_weight_bounds(in_parts.compute_polytopes(in_parts.estimate_weights()))
        assert ((low <= B_WEIGHTS) & (high >= B_WEIGHTS)).all()
    assert (high - low).max() < 0.35
    at_once.add_steps(steps)
    np.testing.assert_allclose(
        models.compute_weight_bounds(at_once.compute_polytopes(at_once.estimate_weights())),
        [low, high],
        atol=1e-6,
    )


def test_value_cuts_keep_weights_that_are_only_within_theta():
    models = ModelClass(
        TabularEnsemble([make_bernoulli_env(0.9), make_bernoulli_env(0.5)], 1),
        build_feature_table(None, 1, 1),
    )
    zeros = np.zeros(50_000, int)
    steps = Steps(zeros, zeros, (np.random.default_rng(0).random(len(zeros)) > 0.94).astype(int), zeros)
    strict, lenient = ValueCuts(models, 0.05, 0.0), ValueCuts(models, 0.05, 0.08)
    strict.add_steps(steps)
    lenient.add_steps(steps)
    assert strict.compute_polytopes(strict.estimate_weights())[0].is_empty
    assert lenient.compute_polytopes(lenient.estimate_weights())[0].vertices[:, 0].max() == 1


def test_the_fit_test_passes_the_truth_and_names_a_deviating_pair():
    models, rng = make_model_class(TASKS["B"]()), np.random.default_rng(0)
    start_test = assess_start_fit(models.ensemble.start, np.bincount([0] * 100, minlength=16))
    assess_counts = partial(
        assess_outcome_fit,
        models.ensemble,
        models.mix_probabilities(B_WEIGHTS),
        models.features,
        other_tests=[start_test],
    )
    tables = [rng.multinomial(50, models.mix_probabilities(B_WEIGHTS)[:, ::-1])[:, ::-1] for _ in range(40)]
    assert sum(assess_counts(table).p_value < 0.1 for table in tables) <= 4
    tables[0][37, :3] = tables[0][37, 2::-1].copy() * [0, 1, 0] + [50, 0, 0]
    fit = assess_counts(tables[0])
    assert fit.p_value < 1e-4
    assert 37 in fit.rows


def test_the_interval_on_returns_holds_at_all_times_and_narrows():
    rng = np.random.default_rng(0)
    failure_count = 0
    for returns in np.where(rng.random((40, 600)) < 0.3, 5.0, -5.0):
        intervals = [compute_mean_interval(returns[:n], (-5, 5), 0.1) for n in (0, 10, 100, 600)]
        failure_count += any(not low <= -2 <= high for low, high in intervals)
    assert failure_count <= 4
    assert intervals[0] == (-5, 5)
    assert np.ptp(intervals[-1]) < 1.5


def make_settings(horizon, return_range, max_return_to_go):
    width = return_range[1] - return_range[0]
    return Settings(
        horizon, return_range, width, max_return_to_go, 0.1, 0.15, 0, "auto", "model", 1, True, "auto"
    )


def test_optimal_value_bound_matches_worked_numbers():
    # One state, one step, 100 rewards of 0. The grid has 5 points from 1.05, so beta = ln(2 * 5 / 0.05).
    episode = Episode(np.zeros(2, int), np.zeros(1, int), np.zeros(1), True)
    bound = compute_optimal_value_bound(TransitionCounts(1, 2, [episode] * 100), make_settings(1, (0, 1), 1))
    assert bound.q[0, 0] == pytest.approx([1.05 * (1 - 200**-0.01), 1])  # The second action is unvisited.
    assert bound.value == 1


@pytest.mark.parametrize("seed", range(6))
def test_optimal_value_bound_holds_at_every_sample_size_and_converges(seed):
    rng = np.random.default_rng(seed)
    table = [
        [
            [(p, int(rng.integers(3)), rng.random() / 3, False) for p in rng.dirichlet([0.5] * 3)]
            for _ in range(2)
        ]
        for _ in range(3)
    ]
    env, settings = TabularEnv(table, rng.dirichlet([1] * 3)), make_settings(3, (0, 1), 1)
    real, gaps = RealSystem(env, settings, seed, None), []
    for count in (1, 10, 100, 3000):
        real.collect_episodes(lambda observation, step: int(rng.integers(2)), count)
        gaps.append(
            compute_optimal_value_bound(TransitionCounts(3, 2, real.episodes), settings).value
            - exact_value(env, 3)
        )
    assert min(gaps) >= 0
    assert gaps[-1] < 0.15


def test_evaluated_policies_share_delta():
    env = TabularEnv([[[(1, 0, reward, True)] for reward in (0.0, 0.5, 1.0)]])
    evaluator = PolicyEvaluator(RealSystem(env, make_settings(1, (0, 1), 1), 0, None), 0.12)
    policies = [TablePolicy(np.array([[action]]), np.array([True])) for action in range(3)]
    for policy in [*policies, policies[0]]:
        evaluator.collect_returns(policy, 2)
    evaluations = [evaluator.get_evaluation(policy) for policy in policies]
    assert [e.delta for e in evaluations] == pytest.approx([0.06, 0.02, 0.01])
    assert [e.returns.tolist() for e in evaluations] == [[0] * 4, [0.5] * 2, [1] * 2]


@pytest.mark.parametrize("mean", [2, 5, 10])
def test_log_linear_model_recovers_a_poisson_mean_that_no_simulator_has(mean):
    simulators = stats.poisson.pmf(np.arange(40)[:, None], [3, 8])[None]
    expected = stats.poisson.pmf(np.arange(40), mean)[None]
    np.testing.assert_allclose(fit_log_linear_model(simulators, 1e4 * expected), expected, atol=0.005)

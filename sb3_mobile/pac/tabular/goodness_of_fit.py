"""Tests of whether the real steps could have come from a model.

Each test picks a group of rows and a score for outcomes, and asks by a likelihood ratio whether the
score's mean in that group is the model's. Its p-value is the usual chi-squared approximation, so the tests
guide a run but are part of no bound.
"""

from collections.abc import Callable, Iterator, Sequence
from dataclasses import dataclass, field

import numpy as np
from scipy import sparse, stats

from sb3_mobile.pac.tabular.ensemble import TabularEnsemble
from sb3_mobile.pac.tabular.transition_counts import TransitionCounts

# Below the first p-value a conditional claim waits for more episodes; below the second the model is rejected.
RETEST_P_VALUE, MISFIT_P_VALUE = 0.1, 1e-4
TILTS = np.outer([-1, 1], np.geomspace(0.02, 12, 24)).ravel()
MAX_TESTED_OUTCOMES = 6


@dataclass(frozen=True)
class FitTest:
    p_value: float = 1.0  # corrected for the number of tests
    description: str = ""  # of where the model fits worst
    rows: np.ndarray = field(default_factory=lambda: np.empty(0, int))


def combine_tests(tests: Sequence[FitTest]) -> FitTest:
    """Return the most significant test, with a Bonferroni correction."""
    worst = min(tests, key=lambda test: test.p_value)
    return FitTest(min(1.0, worst.p_value * len(tests)), worst.description, worst.rows)


def describe_unsupported_outcome(ensemble: TabularEnsemble, counts: TransitionCounts) -> str:
    """Describe a real outcome that no simulator allows, or return "". A differing reward takes precedence."""
    entries = counts.rows, counts.next_states, counts.rewards, counts.terminated
    is_unsupported = ~ensemble.possible[counts.rows, ensemble.classify_outcomes(*entries)]
    if not is_unsupported.any():
        return ""
    nearest = ensemble.classify_outcomes(*entries, match_rewards=False)
    has_wrong_reward = is_unsupported & ensemble.possible[counts.rows, nearest]
    index = (has_wrong_reward if has_wrong_reward.any() else is_unsupported).argmax()
    state, action = divmod(counts.rows[index], ensemble.n_actions)
    step = f"action {action} in state {state} led to state {counts.next_states[index]}"
    if has_wrong_reward[index]:
        return (
            f"the real rewards differ from the simulators': {step} with reward {counts.rewards[index]:g}, "
            f"where the nearest simulated reward is {ensemble.rewards[counts.rows[index], nearest[index]]:g}"
        )
    return f"{step} with terminated={counts.terminated[index]}, an outcome that no simulator allows"


def assess_outcome_fit(
    ensemble: TabularEnsemble,
    model: np.ndarray,
    features: sparse.csr_array,
    counts: np.ndarray,
    theta: float = 0.0,
    other_tests: Sequence[FitTest] = (),
) -> FitTest:
    """Test the real `counts` against the probabilities `model`. Both are (rows, outcomes).

    `other_tests` join the family that the Bonferroni correction covers.
    """
    rows = np.flatnonzero(counts.any(axis=1))
    if len(rows) == 0:
        return FitTest()
    mean_values = ensemble.build_mdp(model).compute_plan().values[1:].mean(axis=0)
    targets = ensemble.subtract_row_minimum(ensemble.compute_targets(mean_values)[rows], rows)
    simulator_scores = np.moveaxis(ensemble.probabilities[rows], 2, 0)
    pooled_scores = np.stack([targets / (targets.max() + 1e-12), ~ensemble.possible[rows], *simulator_scores])
    # Scoring single outcomes is a binomial test; a dense row is tested on its most probable or frequent ones.
    priorities = np.maximum(model[rows], counts[rows] / counts[rows].sum(axis=1, keepdims=True))
    tested_outcomes = np.argsort(-priorities, axis=1)[:, :MAX_TESTED_OUTCOMES]
    single_scores = tested_outcomes.T[:, :, None] == np.arange(counts.shape[1])
    pooled, single = (
        _compute_log_ratios(scores, model[rows], counts[rows], theta)
        for scores in (pooled_scores, single_scores)
    )

    tests = list(other_tests)
    for grouping_index, (labels, describe_group) in enumerate(_generate_groupings(ensemble, features)):
        ratios = pooled if grouping_index else single
        groups, indices = np.unique(labels[rows], return_inverse=True)
        membership = sparse.csr_array((np.ones(len(rows)), (indices, np.arange(len(rows)))))
        statistics = (membership @ ratios.reshape(len(rows), -1)).max(axis=1)
        p_value = stats.chi2.sf(2 * statistics.max(), 1) * len(groups) * ratios.shape[1]
        group = groups[statistics.argmax()]
        group_rows = np.flatnonzero(labels == group)
        has_fixed_successors = (ensemble.successors[group_rows] == ensemble.successors[group_rows, :1])[
            ensemble.possible[group_rows]
        ].all() and not counts[group_rows, -1].any()
        subject = "rewards" if has_fixed_successors else "outcomes"
        tests.append(
            FitTest(p_value, f"the {subject} {describe_group(group)} differ from the model's", group_rows)
        )
    return combine_tests(tests)


def assess_start_fit(start: np.ndarray, start_counts: np.ndarray) -> FitTest:
    states = np.flatnonzero((start > 0) | (start_counts > 0))
    counts, distribution = start_counts[states], (int(start_counts.sum()), start[states])
    tails = np.minimum(stats.binom.cdf(counts, *distribution), stats.binom.sf(counts - 1, *distribution))
    description = f"episodes start in state {states[tails.argmin()]} at another rate than in the model"
    return FitTest(2 * tails.min() * len(states), description)


def _compute_log_ratios(
    scores: np.ndarray, model: np.ndarray, counts: np.ndarray, theta: float
) -> np.ndarray:
    """Return ln(likelihood of the model tilted by exp(tilt * score) / its own), as (rows, scores, tilts).

    An error theta can move theta / 2 of probability, and the fitted weights can be off by as much again.
    """
    means = [np.einsum("sro,ro->rs", np.exp(tilt * scores), model) for tilt in TILTS]
    normalizers = np.stack(means, axis=2) + theta * np.abs(np.expm1(TILTS))
    totals = np.einsum("sro,ro->rs", scores, counts)
    return totals[..., None] * TILTS - counts.sum(axis=1)[:, None, None] * np.log(normalizers)


def _generate_groupings(
    ensemble: TabularEnsemble, features: sparse.csr_array
) -> Iterator[tuple[np.ndarray, Callable[[int], str]]]:
    """Yield a group label for every row, and a function that describes a label. Single rows come first."""
    n_states, n_actions = ensemble.n_states, ensemble.n_actions
    rows = np.arange(ensemble.n_rows)
    states, actions = np.divmod(rows, n_actions)
    yield rows, lambda row: f"of action {row % n_actions} in state {row // n_actions}"
    yield states, "in state {}".format
    yield actions, "of action {}".format
    yield features.argmax(axis=1), "in region {}".format
    # Adjacent indices tend to be adjacent states.
    size = -(-n_states // 4)
    yield states // size, lambda i: f"in states {i * size} to {min((i + 1) * size, n_states) - 1}"

"""An upper confidence bound on the real optimal value. It uses real counts and no simulator's probabilities.

Fix a step h, a state s and the optimal action there. The targets f = r + V*_{h+1}(s') of successive visits to
that row are i.i.d. with mean V*_h(s), and at most M. For any constant c > M, the product of
(c - f) / (c - V*_h(s)) is a nonnegative martingale. By Ville's inequality, with probability 1 - exp(-beta),

    V*_h(s) <= c - exp(-beta / n) * geometric_mean(c - f)    at all visit counts n simultaneously.

The right side increases with each f, so V*_{h+1} may be replaced by any upper bound on it, and backward
induction bounds v*. beta covers a union over steps, states, the start distribution and a grid of c. Outcomes
that no simulator allows, or that were never observed, need no special case.
"""

from dataclasses import dataclass
from math import ceil, log

import numpy as np
from scipy import sparse

from sb3_mobile.pac.settings import Settings
from sb3_mobile.pac.tabular.mdp import MDP, run_backward_induction
from sb3_mobile.pac.tabular.transition_counts import TransitionCounts

MAX_GRID_RATIO = 4
MIN_GRID_OFFSET = 0.05  # of value_range


@dataclass(frozen=True)
class OptimalValueBound:
    value: float
    q: np.ndarray  # (horizon, states, actions)


def compute_optimal_value_bound(
    counts: TransitionCounts,
    settings: Settings,
    forecast: tuple[MDP, np.ndarray, float] | None = None,
) -> OptimalValueBound:
    """Return a bound that holds at all times with probability 1 - settings.component_delta.

    `forecast` is (MDP, visits of each row, episodes). It adds the counts that the MDP expects of future
    episodes, and turns the bound into a prediction of its later value.
    """
    n_states, n_actions, horizon = counts.n_states, counts.n_actions, settings.horizon
    entries = [counts.rows, counts.successors, counts.rewards, counts.counts]
    start_counts = counts.start_counts.astype(float)
    if forecast is not None:
        mdp, visits, episode_count = forecast
        expected = mdp.rows, mdp.successors, mdp.rewards, mdp.probabilities * visits[mdp.rows]
        entries = [np.concatenate(pair) for pair in zip(entries, expected, strict=True)]
        start_counts += episode_count * mdp.start
    rows, successors, rewards, weights = (column[entries[3] > 0] for column in entries)

    limit, scale = settings.max_return_to_go, settings.value_range
    # The best c exceeds the mean by about variance / width, which is at most scale^2 / epsilon.
    max_offset = max(1, scale / settings.epsilon)
    grid_size = 1 + ceil(log(max_offset / MIN_GRID_OFFSET, MAX_GRID_RATIO))
    grid = limit + scale * np.geomspace(MIN_GRID_OFFSET, max_offset, grid_size)
    beta = log((horizon * n_states + 1) * grid_size / settings.component_delta)

    def bound_means(
        count_matrix: sparse.csr_array | np.ndarray, sizes: np.ndarray, targets: np.ndarray
    ) -> np.ndarray:
        log_sums = count_matrix @ np.log(grid - np.minimum(targets, limit)[:, None])
        exponents = (log_sums - beta) / np.maximum(sizes, 1e-9)[:, None]
        return np.minimum((grid - np.exp(exponents)).min(axis=1), limit)

    count_matrix = sparse.csr_array(
        (weights, (rows, np.arange(len(rows)))), (n_states * n_actions, len(rows))
    )
    row_counts = count_matrix.sum(axis=1)
    q = np.empty((horizon, n_states * n_actions))

    def compute_q(h: int, next_values: np.ndarray) -> np.ndarray:
        q[h] = bound_means(count_matrix, row_counts, rewards + next_values[successors])
        return q[h]

    first_values = run_backward_induction(compute_q, horizon, start_counts).values[0, :-1]
    value = bound_means(start_counts[None], start_counts.sum(keepdims=True), first_values)[0]
    return OptimalValueBound(float(value), q.reshape(horizon, n_states, n_actions))

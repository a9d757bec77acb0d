"""Relations between consecutive states that hold whatever the action, such as a position's integral.

A neural model is wrong wherever the learner has not been, so its error on a better expert's transitions
proves nothing. A relation with two coefficients that fits every real step extrapolates.
"""

from collections.abc import Iterator
from dataclasses import dataclass, replace
from itertools import product

import numpy as np

from sb3_mobile.data.transitions import StatePairs

# The largest unexplained fraction of a column's change, on real steps, for a relation to be kept.
MAX_FIT_ERROR = 0.15
# Products of two columns are searched up to this width, since their number is quadratic.
MAX_PRODUCT_WIDTH = 32
MIN_CHANGING_FRACTION = 0.8
MAX_GAIN_BOUND_RATIO = 1.5


@dataclass(frozen=True)
class KinematicRelation:
    """change[target] = midpoint[factor] * (coefficients . (state[source], next_state[source])).

    Without `factor_index` the factor is 1. With `is_copy`, next_state[target] = state[source].
    """

    target_index: int
    source_index: int
    factor_index: int | None = None
    is_copy: bool = False
    coefficients: tuple[float, float] = (1.0, -1.0)
    fit_error: float = 0.0

    @property
    def column_indices(self) -> set[int]:
        return {k for k in (self.target_index, self.source_index, self.factor_index) if k is not None}

    @property
    def is_integral(self) -> bool:
        """Whether the change scales with the time step, unlike a copy or a ratio of two changes."""
        return abs(sum(self.coefficients)) > np.abs(self.coefficients).sum() / 2

    def compute_regressors(self, pairs: StatePairs) -> np.ndarray:
        source = pairs.states[:, self.source_index]
        if self.is_copy:
            return np.column_stack([source, pairs.states[:, self.target_index]])
        regressors = np.column_stack([source, pairs.next_states[:, self.source_index]])
        if self.factor_index is None:
            return regressors
        return (
            regressors
            * (pairs.states[:, [self.factor_index]] + pairs.next_states[:, [self.factor_index]])
            / 2
        )

    def compute_changes(self, pairs: StatePairs) -> tuple[np.ndarray, np.ndarray]:
        """Return the target's actual and predicted change on each of `pairs`."""
        actual = pairs.next_states[:, self.target_index] - pairs.states[:, self.target_index]
        return actual, self.compute_regressors(pairs) @ self.coefficients

    def compute_error(self, pairs: StatePairs) -> float:
        """Return the mean absolute residual, relative to the larger of the actual and predicted change."""
        actual, predicted = self.compute_changes(pairs)
        magnitude = max(np.abs(actual).sum(), np.abs(predicted).sum())
        return float(np.abs(actual - predicted).sum() / magnitude) if magnitude else 0.0

    def compute_gain_bounds(self, pairs: StatePairs) -> tuple[float, float] | None:
        """Bound the ratio of the actual to the predicted change, or return None if they aren't proportional.

        Noise biases a regression towards 0, so regressing in both directions brackets the ratio. For a copy,
        the source's change is compared with the difference between the two columns.
        """
        actual, predicted = self.compute_changes(pairs)
        if self.is_copy:
            source = pairs.next_states[:, self.source_index]
            actual = source - pairs.states[:, self.source_index]
            predicted = source - pairs.next_states[:, self.target_index]
        forward, backward = actual @ np.sign(predicted), predicted @ np.sign(actual)
        if forward <= 0 or backward <= 0:
            return None
        low, high = forward / np.abs(predicted).sum(), np.abs(actual).sum() / backward
        return (float(low), float(high)) if high < MAX_GAIN_BOUND_RATIO * low else None


def fit_relations(steps: StatePairs) -> list[KinematicRelation]:
    """Return an accurate relation for each column that has one, on float64 real `steps`.

    A simpler one is preferred unless another halves its error, as an exact one does a small-angle form's.
    """
    changes = steps.next_states - steps.states
    moving_indices = np.flatnonzero((changes != 0).mean(axis=0) > MIN_CHANGING_FRACTION)
    relations = []
    for candidates in _propose_relations(steps, moving_indices):
        best, max_error = None, MAX_FIT_ERROR
        for candidate in candidates:
            relation = candidate if candidate.is_copy else _fit_coefficients(candidate, steps)
            if (fit_error := relation.compute_error(steps)) < max_error:
                best, max_error = replace(relation, fit_error=fit_error), fit_error / 2
            if max_error == 0:
                break
        if best is not None:
            relations.append(best)
    return relations


def _propose_relations(steps: StatePairs, moving_indices: np.ndarray) -> Iterator[list[KinematicRelation]]:
    """For each of `moving_indices`, the best-correlated copy, integral and product, without coefficients."""
    states, next_states = steps.states[:, moving_indices], steps.next_states[:, moving_indices]
    midpoints, indices = (states + next_states) / 2, moving_indices.tolist()
    terms = list(product(range(len(indices)), repeat=2)) if len(indices) <= MAX_PRODUCT_WIDTH else []
    sources, factors = np.array(terms, int).reshape(-1, 2).T
    products = _normalize_columns(next_states[:, sources] * midpoints[:, factors])
    changes, integrands = _normalize_columns(next_states - states), _normalize_columns(midpoints)
    for position, target_index in enumerate(indices):
        is_other = np.arange(len(indices)) != position
        copied = np.where(is_other, np.abs(states - next_states[:, [position]]).sum(axis=0), np.inf).argmin()
        integrated = (np.abs(changes[:, position] @ integrands) * is_other).argmax()
        candidates = [
            KinematicRelation(target_index, indices[copied], is_copy=True),
            KinematicRelation(target_index, indices[integrated]),
        ]
        if terms:
            is_valid = (sources != position) & (factors != position) & (sources != factors)
            source, factor = terms[(np.abs(changes[:, position] @ products) * is_valid).argmax()]
            candidates.append(KinematicRelation(target_index, indices[source], indices[factor]))
        yield [each for each in candidates if target_index not in (each.source_index, each.factor_index)]


def _normalize_columns(columns: np.ndarray) -> np.ndarray:
    return columns / np.linalg.norm(columns, axis=0).clip(min=np.finfo(float).tiny)


def _fit_coefficients(relation: KinematicRelation, steps: StatePairs) -> KinematicRelation:
    """Least absolute deviations by reweighting, so that impacts, wraps and clipping do not bias the fit."""
    regressors, (changes, _) = relation.compute_regressors(steps), relation.compute_changes(steps)
    weights = 1 / np.sqrt(np.abs(changes) + np.abs(changes).mean())
    for _ in range(4):
        coefficients = np.linalg.lstsq(regressors * weights[:, None], changes * weights)[0]
        weights = 1 / np.sqrt(np.abs(changes - regressors @ coefficients) + 1e-3 * np.abs(changes).mean())
    return replace(relation, coefficients=tuple(coefficients))

"""Confidence sets that hold the true weights at all times with probability 1 - delta.

Both rest on Ville's inequality, and score each step with weights fitted on earlier steps only. The
weights are refitted at fixed step counts, so a set depends on the steps and not on how they were batched.
"""

from abc import ABC, abstractmethod
from functools import partial

import numpy as np

from sb3_mobile.pac.tabular.model_class import ModelClass
from sb3_mobile.pac.tabular.polytope import HalfSpace, Polytope
from sb3_mobile.pac.tabular.steps import Steps

REFIT_GROWTH = 0.1
PSEUDO_COUNT = 0.5
TINY = 1e-300


class WeightSet(ABC):
    def __init__(self, models: ModelClass, delta: float) -> None:
        self.models = models
        self.block_delta = delta / len(models.blocks)
        self.counts = np.zeros(models.ensemble.possible.shape)
        self.predictive_weights = models.make_uniform_weights()
        self._n_steps, self._next_refit = 0, 1
        # Outcomes with equal probabilities contribute equal likelihood terms, so they are grouped in classes.
        self._outcome_classes = []
        for block in models.blocks:
            lifted = block.lift_features(models.ensemble.probabilities)
            classes, index = np.unique(lifted.reshape(-1, lifted.shape[2]), axis=0, return_inverse=True)
            self._outcome_classes.append((classes, index.ravel()))

    def add_steps(self, steps: Steps) -> None:
        while len(steps):
            size = self._next_refit - self._n_steps
            batch, steps = steps[:size], steps[size:]
            self._score_steps(batch)
            np.add.at(self.counts, (batch.rows, batch.outcomes), 1)
            self._n_steps += len(batch)
            if self._n_steps == self._next_refit:
                self.predictive_weights = self.estimate_weights(iterations=8)
                self._next_refit += max(1, int(REFIT_GROWTH * self._n_steps))

    def estimate_weights(self, iterations: int = 100) -> np.ndarray:
        """The most likely weights, by expectation maximization from the last fit."""
        points = []
        for i, block in enumerate(self.models.blocks):
            probabilities, counts = self.get_outcome_counts(i)
            point = block.flatten_weights(self.predictive_weights)
            for _ in range(iterations if len(counts) else 0):
                shares = point * ((counts / (probabilities @ point)) @ probabilities) + PSEUDO_COUNT
                shares = shares.reshape(len(block.columns), -1)
                point = (shares / shares.sum(axis=1, keepdims=True)).ravel()
            points.append(point)
        return self.models.assemble_weights(points)

    def get_outcome_counts(self, block: int) -> tuple[np.ndarray, np.ndarray]:
        """The lifted probabilities of each class of outcomes observed in a block, and its count."""
        classes, index = self._outcome_classes[block]
        counts = np.bincount(index, self.counts[self.models.blocks[block].rows].ravel(), len(classes))
        seen = (counts > 0) & classes.any(axis=1)
        return classes[seen], counts[seen]

    @abstractmethod
    def _score_steps(self, steps: Steps) -> None:
        """Account for steps that `predictive_weights` were not fitted on."""

    @abstractmethod
    def compute_polytopes(self, estimate: np.ndarray) -> list[Polytope]:
        """A polytope around each block's set. An empty one means that no mixture fits."""


class LikelihoodSet(WeightSet):
    """The weights whose log-likelihood is within ln(blocks / delta) of the predictive log-likelihood."""

    def __init__(self, models: ModelClass, delta: float) -> None:
        super().__init__(models, delta)
        self._predictive_log_likelihoods = np.zeros(models.ensemble.n_rows)

    def _score_steps(self, steps: Steps) -> None:
        probabilities = self.models.mix_probabilities(self.predictive_weights)[steps.rows, steps.outcomes]
        np.add.at(
            self._predictive_log_likelihoods,
            steps.rows,
            np.log(np.where(probabilities > 0, probabilities, 1)),
        )

    def compute_polytopes(self, estimate: np.ndarray) -> list[Polytope]:
        polytopes = self.models.make_initial_polytopes()
        for i, block in enumerate(self.models.blocks):
            probabilities, counts = self.get_outcome_counts(i)
            center = block.flatten_weights(estimate)
            peak = np.log(probabilities @ center) @ counts
            # Lowering the level only enlarges the set, and keeps the center inside it.
            level = min(
                self._predictive_log_likelihoods[block.rows].sum() + np.log(self.block_delta), peak - 1
            )
            polytopes[i] = polytopes[i].apply_cuts(
                partial(_find_tangent_cut, probabilities, counts, center, level)
            )
        return polytopes


def _find_tangent_cut(
    probabilities: np.ndarray, counts: np.ndarray, center: np.ndarray, level: float, vertices: np.ndarray
) -> HalfSpace | None:
    """A tangent of the concave log-likelihood, near where it falls to `level` towards the worst vertex."""

    def compute_log_likelihood(points: np.ndarray) -> np.ndarray:
        return np.log(points @ probabilities.T + TINY) @ counts

    # A vertex within 4% of the set, along its ray from the center, is not worth a cut.
    near_vertices = center + 0.96 * (vertices - center)
    scores = compute_log_likelihood(near_vertices)
    if scores.min() >= level:
        return None
    inside, outside = center, near_vertices[scores.argmin()]
    for _ in range(3):
        points = inside + np.linspace(0, 1, 17)[:, None] * (outside - inside)
        first_outside = 1 + int((compute_log_likelihood(points[1:-1]) >= level).sum())
        inside, outside = points[first_outside - 1], points[first_outside]
    gradient = (counts / (probabilities @ outside)) @ probabilities
    return -gradient, float(compute_log_likelihood(outside) - level - gradient @ outside)


class ValueCuts(WeightSet):
    """Empirical-Bernstein half-spaces on the mean of r + V(s'). They tolerate an error `theta`."""

    STEP_SIZES = np.array([1 / 64, 1 / 16, 1 / 4, 1, 4])
    MAX_COEFFICIENT = 0.8

    def __init__(self, models: ModelClass, delta: float, theta: float) -> None:
        super().__init__(models, delta)
        self.theta = theta
        n_simulators, n_features = models.shape
        self._pairs = np.nonzero(~np.eye(n_simulators, dtype=bool))
        self._cut_count = len(self.STEP_SIZES) * len(self._pairs[0])
        # Cut b of feature j is <normals[j, b], W> >= offsets[j, b] - ln(cut count / block_delta).
        self._normals = [
            np.zeros((len(b.columns), self._cut_count, len(b.columns) * n_simulators)) for b in models.blocks
        ]
        self._offsets = np.zeros((n_features, self._cut_count))

    def _score_steps(self, steps: Steps) -> None:
        observed, means = self._compute_value_targets(steps)
        features = self.models.features[steps.rows]
        residuals = observed - (means * (features @ self.predictive_weights.T)).sum(axis=1)
        differences = means[:, self._pairs[0]] - means[:, self._pairs[1]]
        unweighted_coefficients = (differences[:, :, None] * self.STEP_SIZES).reshape(len(steps), -1)
        unweighted_coefficients = unweighted_coefficients.clip(-self.MAX_COEFFICIENT, self.MAX_COEFFICIENT)
        for block, normals in zip(self.models.blocks, self._normals, strict=True):
            block_features = features[:, block.columns].toarray()
            for i, column in enumerate(block.columns):
                t = np.flatnonzero(block_features[:, i])
                coefficients = block_features[t, i, None] * unweighted_coefficients[t]
                magnitudes = np.abs(coefficients)
                lifted = block_features[t, :, None] * means[t, None, :]
                normals[i] += coefficients.T @ lifted.reshape(len(t), normals.shape[2])
                self._offsets[column] += observed[t] @ coefficients - self.theta / 2 * magnitudes.sum(axis=0)
                self._offsets[column] += residuals[t] ** 2 @ (np.log1p(-magnitudes) + magnitudes)

    def _compute_value_targets(self, steps: Steps) -> tuple[np.ndarray, np.ndarray]:
        """r + V(s'), scaled to [0, 1] over each step's possible outcomes: as seen, and by simulator."""
        ensemble, rows = self.models.ensemble, steps.rows
        values = self.models.compute_plan(self.predictive_weights).values
        targets = ensemble.rewards[rows] + values[steps.times[:, None] + 1, ensemble.successors[rows]]
        lifted = ensemble.subtract_row_minimum(targets, rows)
        scaled = lifted / (lifted.max(axis=1, keepdims=True) + TINY)
        observed = scaled[np.arange(len(steps)), steps.outcomes]
        return observed, np.einsum("tok,to->tk", ensemble.probabilities[rows], scaled)

    def compute_polytopes(self, estimate: np.ndarray) -> list[Polytope]:
        polytopes = self.models.make_initial_polytopes()
        for i, block in enumerate(self.models.blocks):
            normals = -self._normals[i].reshape(-1, self._normals[i].shape[2])
            offsets = np.log(max(1, len(normals)) / self.block_delta) - self._offsets[block.columns].ravel()
            polytopes[i] = polytopes[i].apply_cuts(partial(_find_deepest_cut, normals, offsets))
        return polytopes


def _find_deepest_cut(normals: np.ndarray, offsets: np.ndarray, vertices: np.ndarray) -> HalfSpace | None:
    """The half-space that removes the largest share of the polytope's width."""
    heights = vertices @ normals.T
    depths = (heights.max(axis=0) - offsets) / (np.ptp(heights, axis=0) + 1e-9)
    if depths.max(initial=0) < 0.005:
        return None
    return normals[depths.argmax()], offsets[depths.argmax()]

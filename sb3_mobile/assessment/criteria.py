"""Turns deviations into losses, which are 0 for the expert and 1 for a baseline."""

from dataclasses import dataclass
from typing import NamedTuple

import numpy as np


@dataclass(frozen=True)
class ScoringConfig:
    """The assessment's constants. benchmarks/generalization cross-validates them over tasks."""

    success_threshold: float = 0.7
    """The least score of a successful episode."""
    min_separation: float = 2.5
    min_deviation: float = 0.5
    """A feature counts if a baseline deviates this many times more than the expert, and this many stds."""
    min_moment_separation: float = 5.0
    min_moment_deviation: float = 0.25
    """The same for a mean or a std, which must repeat closely, or it may depend on the episode's goal."""
    noise_factor: float = 3.0
    """A deviation under this multiple of the expert's is noise, unless it is half of the baseline's."""
    critical_separation: float = 5.0
    critical_weight: float = 0.5
    """Missing one feature with this separation costs up to this weight, however many others are matched."""
    baseline_floor: float = 0.03
    expert_floor: float = 10.0
    """The loss is logarithmic above the sum of these multiples of the two deviations, and linear below."""
    precision_floor: float = 0.003
    """In stds: an expert more precise than this gives a feature no more weight."""
    max_feature_loss: float = 1.5
    settled_deviation: float = 0.1
    """In stds: the expert holds a feature if it stays this close to its final value."""
    path_tolerance: float = 0.3
    path_tolerance_factor: float = 5.0
    """A path fails beyond this many stds, plus this multiple of held-out demonstrations' offset."""


class BaselineDeviations(NamedTuple):
    """A baseline's mean deviations (features,), and those of its episodes' first states."""

    deviations: np.ndarray
    start: np.ndarray

    def extrapolate_to(self, start: np.ndarray) -> BaselineDeviations:
        """From a further `start`, the baseline leaves the same fraction of the way, or all of it at most.

        Otherwise one baseline episode that began near its goal would set the tolerance for distant goals.
        """
        reference = np.maximum(self.deviations, self.start)
        factors = np.maximum(1, start / np.where(reference > 0, reference, np.inf))
        return BaselineDeviations(self.deviations * factors, np.maximum(self.start, start))


class FeatureCriterion:
    """The features in which one baseline differs from the expert, weighted by the expert's precision.

    :param expert: (features,) the deviations that held-out demonstrations stay within
    :param full_miss: (features,) the deviations at which a critical feature costs its full weight, or None
        if no feature is critical
    """

    def __init__(
        self,
        expert: np.ndarray,
        baseline: BaselineDeviations,
        full_miss: np.ndarray | None,
        is_separated: np.ndarray,
        config: ScoringConfig,
    ) -> None:
        indices = self.feature_indices = np.flatnonzero(is_separated)
        self.config, self.expert = config, expert[indices]
        self._baseline = BaselineDeviations(baseline.deviations[indices], baseline.start[indices])
        self._full_miss = None if full_miss is None else full_miss[indices]
        deviations = self._baseline.deviations
        weights = (deviations - self.expert) / (self.expert + config.precision_floor)
        self._weights = weights / weights.sum()
        self._critical_weights = config.critical_weight * (
            deviations > config.critical_separation * self.expert
        )
        self._noise_levels = np.minimum(config.noise_factor * self.expert, deviations / 2)

    def compute_losses(self, deviations: np.ndarray, start: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
        """For deviations (windows, features), return each window's loss and the feature that adds most.

        :param start: (features,) the deviations of the episode's first state
        """
        config, deviations = self.config, deviations[:, self.feature_indices]
        deviations = deviations * (deviations >= self._noise_levels)
        baseline = self._baseline.extrapolate_to(start[self.feature_indices]).deviations
        floors = config.baseline_floor * baseline + config.expert_floor * self.expert
        log_ratios = np.log((deviations + floors) / (self.expert + floors))
        log_ratios /= np.log((baseline + floors) / (self.expert + floors))
        terms = self._weights * log_ratios.clip(0, config.max_feature_loss)
        losses, worst = terms.sum(axis=1), terms.argmax(axis=1)
        if self._full_miss is not None:
            shortfalls = (deviations - self.expert) / (np.maximum(baseline, self._full_miss) - self.expert)
            critical = self._critical_weights * shortfalls.clip(0, 1) ** 2
            worst = np.where(critical.max(axis=1) > losses, critical.argmax(axis=1), worst)
            losses = np.maximum(losses, critical.max(axis=1))
        return losses, worst

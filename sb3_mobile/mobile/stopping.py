"""Whether a plain `learn()` should stop, and with which status."""

from dataclasses import dataclass, field
from typing import Any, Literal

import numpy as np

from sb3_mobile.mobile.evaluation import Evaluator

Verdict = Literal["converged", "stalled", "inconclusive", "mismatch"]


@dataclass
class StoppingCriterion:
    """Success is decided by the assessment alone. Lack of progress also needs the imitation distance."""

    SMOOTHING_ROUNDS = 3
    # Relative improvements of the least distance, in the second half of the real steps.
    PLATEAU_IMPROVEMENT, STALL_IMPROVEMENT = 0.15, 0.03
    # Improvements are relative to at least this, since noise changes a small distance by a large factor.
    MIN_REFERENCE_DISTANCE = 0.2
    MIN_STALL_STEPS = 40_000

    timesteps: list[int] = field(default_factory=list)
    distances: list[float] = field(default_factory=list)

    def record_round(self, timestep: int, distance: float) -> None:
        self.timesteps.append(timestep)
        self.distances.append(distance)

    def compute_verdict(self, evaluator: Evaluator, has_mismatch: bool) -> Verdict | None:
        selector = evaluator.selector
        if has_mismatch:
            return "mismatch"
        if selector.accepted is not None:
            return "converged"
        if evaluator.candidate is not None and evaluator.candidate.is_under_test:
            return None
        is_assessed = selector.latest is not None and not evaluator.needs_zero_baseline
        if is_assessed and self.detect_plateau() and evaluator.assessor.scorer.explain_inconclusive():
            return "inconclusive"
        return "stalled" if self.detect_stall() and not selector.is_improving() else None

    def compute_relative_improvement(self) -> float:
        """Return the fraction by which the second half of the steps lowered the least smoothed distance."""
        if len(self.timesteps) <= self.SMOOTHING_ROUNDS:
            return np.inf
        ends = range(1, len(self.distances) + 1)
        smoothed = [np.median(self.distances[max(0, end - self.SMOOTHING_ROUNDS) : end]) for end in ends]
        halfway = max(1, int(np.searchsorted(self.timesteps, self.timesteps[-1] / 2, side="right")))
        earlier = min(smoothed[:halfway])
        return float((earlier - min(smoothed)) / max(earlier, self.MIN_REFERENCE_DISTANCE))

    def detect_plateau(self) -> bool:
        return self.compute_relative_improvement() < self.PLATEAU_IMPROVEMENT

    def detect_stall(self) -> bool:
        return (
            max(self.timesteps, default=0) >= self.MIN_STALL_STEPS
            and self.compute_relative_improvement() < self.STALL_IMPROVEMENT
        )

    def state_dict(self) -> dict[str, Any]:
        return {"timesteps": self.timesteps, "distances": self.distances}

    def load_state_dict(self, state: dict[str, Any]) -> None:
        self.timesteps, self.distances = state["timesteps"], state["distances"]

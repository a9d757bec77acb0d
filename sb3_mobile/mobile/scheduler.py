"""From a run's measurements to the settings of its next update."""

from dataclasses import dataclass, field
from typing import Any

import numpy as np

from sb3_mobile.data.transitions import Transitions
from sb3_mobile.mobile.config import MobILEConfig
from sb3_mobile.planning.expert_dataset import ExpertDataset
from sb3_mobile.planning.round_inputs import RoundSettings, TrainingPhase

STORED_FIELDS = "round_count", "is_warm_started", "min_distance", "cloning_exit_reason", "off_policy_reason"


@dataclass(frozen=True)
class RoundMeasurements:
    """What a round's real steps showed."""

    first_step: int
    distance: float
    policy_successes: list[bool]
    """For each assessed policy so far, whether all of its episodes succeeded."""
    successful_episode_count: int
    model_metrics: dict[str, float] = field(default_factory=dict)
    policy_scores: list[float] = field(default_factory=list)
    is_score_improving: bool = False
    distance_improvement: float = np.inf
    """Relative, in the second half of the run."""


class TrainingScheduler:
    """A run is in the cloning phase until that proves insufficient, and never returns to it."""

    INITIAL_ROUND_COUNT = 2
    # Cloning still improves the policy while a round lowers the least distance by this fraction.
    MIN_ROUND_IMPROVEMENT = 0.1
    FAILED_POLICY_COUNT = 2
    # In standard deviations of the expert's states, beyond the distance between demonstrations.
    CONVERGENCE_TOLERANCE = 0.1
    RECENT_STEP_COUNT, OFFLINE_ROUND_LENGTH = 3000, 1000
    # TRPO has stopped improving the policy if this many assessed policies average under this score, and
    # neither the score nor the distance improves.
    PLATEAU_POLICY_COUNT, MAX_PLATEAU_SCORE = 2, 0.4
    # TRPO first gets the steps that a model needs: this many for each coordinate and action, up to a limit
    # that always applies while episodes fail. Contact and gait tasks show no gain for thousands of steps.
    TRPO_STEPS_PER_DIMENSION, MAX_TRPO_STEPS = 300, 10_000
    # The off-policy optimizer changes the policy quickly, so its data soon become stale.
    MAX_OFF_POLICY_ROUND_LENGTH = 500

    def __init__(self, config: MobILEConfig, supports_off_policy: bool) -> None:
        self.config, self.supports_off_policy = config, supports_off_policy
        self.round_count = 0
        self.is_warm_started = False
        self.min_distance = np.inf
        self.cloning_exit_reason: str | None = None if config.cloning else "cloning is disabled"
        self.off_policy_reason: str | None = None

    def get_round_length(self, first_step: int) -> int:
        length = self.config.rounds.get_round_length(first_step)
        return min(length, self.MAX_OFF_POLICY_ROUND_LENGTH) if self.off_policy_reason else length

    @property
    def is_initial_round(self) -> bool:
        return self.round_count < self.INITIAL_ROUND_COUNT and not self.is_warm_started

    @property
    def has_policy(self) -> bool:
        return self.is_warm_started or self.round_count > 0

    def schedule_round(
        self, replay: Transitions, expert: ExpertDataset, measurements: RoundMeasurements | None
    ) -> RoundSettings:
        """:param measurements: None for a round with no real steps, which can't show that cloning suffices"""
        steps_to_failure, round_length = (
            self._compute_steps_to_failure(replay, expert),
            self.OFFLINE_ROUND_LENGTH,
        )
        is_failing = steps_to_failure < np.inf
        is_sufficient, reason = False, "training without real steps"
        if measurements is not None:
            round_length = self.get_round_length(measurements.first_step)
            is_sufficient, reason = self._review_cloning(measurements, expert, is_failing)
        if not is_sufficient:
            self.cloning_exit_reason = self.cloning_exit_reason or reason
        self.off_policy_reason = self.off_policy_reason or self._review_planning(
            measurements, is_failing, expert.width + replay.actions[0].size
        )
        phase = TrainingPhase.CLONING
        if self.off_policy_reason:
            phase, reason = TrainingPhase.OFF_POLICY, self.off_policy_reason
        elif self.cloning_exit_reason:
            phase = TrainingPhase.EARLY_TERMINATION if is_failing else TrainingPhase.FINE_TUNING
            reason = self.cloning_exit_reason
        return RoundSettings(phase, reason, round_length, steps_to_failure, self.is_initial_round)

    def _review_planning(
        self, measurements: RoundMeasurements | None, is_failing: bool, dimension: int
    ) -> str | None:
        """Return the reason to continue with the off-policy optimizer, if there is one."""
        if not self.supports_off_policy:
            return None
        if getattr(self.config.planning, "optimizer", None) == "sac_svg":
            return "requested"
        if measurements is None or not self.cloning_exit_reason or measurements.is_score_improving:
            return None
        scores = measurements.policy_scores[-self.PLATEAU_POLICY_COUNT :]
        required_steps = self.TRPO_STEPS_PER_DIMENSION * dimension
        has_plateaued = (
            len(scores) == self.PLATEAU_POLICY_COUNT
            and np.mean(scores) < self.MAX_PLATEAU_SCORE
            and measurements.distance_improvement < self.MIN_ROUND_IMPROVEMENT
            and measurements.first_step >= min(self.MAX_TRPO_STEPS, np.inf if is_failing else required_steps)
        )
        return "TRPO plateaued at a low score" if has_plateaued else None

    def record_round(self, measurements: RoundMeasurements | None) -> None:
        self.round_count += 1
        if measurements is not None:
            self.min_distance = min(self.min_distance, measurements.distance)

    def _review_cloning(
        self, measurements: RoundMeasurements, expert: ExpertDataset, is_failing: bool
    ) -> tuple[bool, str]:
        """Return whether cloning suffices so far, and why."""
        if measurements.distance <= (1 - self.MIN_ROUND_IMPROVEMENT) * self.min_distance:
            return True, "the distance is falling"
        if len(successes := measurements.policy_successes) >= self.FAILED_POLICY_COUNT:
            if any(successes[-self.FAILED_POLICY_COUNT :]):
                return True, "a recent policy succeeded"
            return False, "cloned policies failed assessment"
        if measurements.successful_episode_count:
            return True, "an assessed episode succeeded"
        if is_failing:
            return False, "cloned policies terminated early"
        expert_distance = expert.distance.between_demonstrations + self.CONVERGENCE_TOLERANCE
        if min(measurements.distance, self.min_distance) > expert_distance:
            return False, "cloning left a large distance"
        return True, "the distance is the expert's"

    def _compute_steps_to_failure(self, replay: Transitions, expert: ExpertDataset) -> float:
        """A failure is a termination at no goal, and before the median demonstration's end."""
        steps = replay[-self.RECENT_STEP_COUNT :]
        final_states = steps.next_states[steps.terminated & (steps.ages < expert.median_length)]
        failure_count = int((~expert.goal_classifier(final_states)).sum()) if len(final_states) else 0
        return len(steps) / failure_count if failure_count * expert.median_length > len(steps) else np.inf

    def state_dict(self) -> dict[str, Any]:
        return {name: getattr(self, name) for name in STORED_FIELDS}

    def load_state_dict(self, state: dict[str, Any]) -> None:
        vars(self).update({name: state[name] for name in STORED_FIELDS})
        self.off_policy_reason = self.off_policy_reason if self.supports_off_policy else None

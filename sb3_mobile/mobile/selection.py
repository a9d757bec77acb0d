"""Choosing the policy to return, by the scores of evaluation episodes."""

from dataclasses import dataclass, field, fields, replace
from typing import Any

import numpy as np

from sb3_mobile.assessment.result import AssessmentResult, pool_results
from sb3_mobile.planning.weight_transforms import Weights, are_weights_equal, interpolate_weights


@dataclass(frozen=True)
class AssessedPolicy:
    weights: Weights
    timestep: int
    """The real step count when the weights were frozen."""
    result: AssessmentResult | None
    """None for the choice that a checkpoint of version 3 or earlier made."""

    @property
    def score(self) -> float:
        return -np.inf if self.result is None else self.result.normalized_score


@dataclass
class PolicySelector:
    """Returns the policy that passed the acceptance test, or else the moving average of the rounds' policies.

    If the latest averages score clearly below an earlier one, that one is returned instead.
    """

    # The latest policy's weight in the exponential moving average. It decays once a run is long.
    EMA_RATE, MIN_EMA_RATE, EMA_DECAY_STEPS = 0.5, 0.25, 20_000
    RECENT_COUNT = 3
    # An earlier policy that takes precedence is screened until it has this many episodes: one can be lucky.
    CONFIRMATION_EPISODE_COUNT = 3
    # Score differences: one that noise explains, and one that shows a real decline or gain.
    SCORE_TOLERANCE, CLEAR_SCORE_CHANGE = 0.02, 0.1
    # Below this score, and for the first two policies, the test waits until the score has stopped rising.
    EXPERT_LEVEL_SCORE = 0.97

    ema_weights: Weights | None = None
    accepted: AssessedPolicy | None = None
    best: AssessedPolicy | None = None
    latest: AssessedPolicy | None = None
    scores: list[float] = field(default_factory=list)
    """Each screened policy's mean score, and below whether all of its episodes were successes."""
    successes: list[bool] = field(default_factory=list)
    attempt_number: int = 1
    """Of the next acceptance test."""

    def update_ema_weights(self, weights: Weights, timestep: int, replace: bool) -> None:
        rate = max(
            self.MIN_EMA_RATE, self.EMA_RATE * self.EMA_DECAY_STEPS / max(timestep, self.EMA_DECAY_STEPS)
        )
        is_first = self.ema_weights is None or replace
        self.ema_weights = weights if is_first else interpolate_weights(self.ema_weights or {}, weights, rate)

    def review_screening(self, policy: AssessedPolicy) -> bool:
        """Record a policy's first episode, and return whether the policy should take the acceptance test."""
        assert policy.result is not None
        is_success = policy.result.success_count > 0
        has_plateaued = policy.score <= max(self.scores, default=-np.inf) + self.SCORE_TOLERANCE
        is_promising = has_plateaued or (policy.score >= self.EXPERT_LEVEL_SCORE and len(self.scores) > 1)
        if self.accepted is not None:
            is_promising = policy.score > self.accepted.score + self.SCORE_TOLERANCE
        self.latest = policy
        if not (is_success and is_promising):
            self._record_policy(policy)
        return is_success and is_promising

    def review_test(self, policy: AssessedPolicy) -> None:
        assert policy.result is not None
        if _is_same_policy(self.best, policy):
            self.best = None  # Its earlier score rested on other episodes.
        self._record_policy(policy)
        if _is_same_policy(self.accepted, policy):
            self.accepted = None
        if not policy.result.passed:
            self.attempt_number += 1
        elif self.accepted is None or policy.score >= self.accepted.score - self.SCORE_TOLERANCE:
            self.accepted = policy

    def get_unconfirmed_policy(self) -> AssessedPolicy | None:
        """Return the best policy if it takes precedence over later ones on too few episodes."""
        policy = self.get_selected_policy()
        if (
            policy is None
            or policy.result is None
            or policy is self.accepted
            or _is_same_policy(self.latest, policy)
        ):
            return None
        return policy if policy.result.episode_count < self.CONFIRMATION_EPISODE_COUNT else None

    def review_confirmation(self, policy: AssessedPolicy) -> None:
        """Add one more episode to the best policy's result."""
        if self.best is not None and self.best.result is not None and _is_same_policy(self.best, policy):
            assert policy.result is not None
            self.best = replace(self.best, result=pool_results(self.best.result, policy.result))

    def revoke_acceptance(self) -> AssessedPolicy | None:
        """Return the accepted policy, which stays the best one until it is assessed again."""
        if (policy := self.accepted) is not None:
            self.accepted, self.best = None, policy
            self.scores.clear()
        return policy

    def clear_scores(self, keeps_policy: bool) -> None:
        vars(self).update(vars(PolicySelector(self.get_selected_weights() if keeps_policy else None)))

    def is_improving(self) -> bool:
        """Whether the later half of the screened policies scores clearly above the quarter before it."""
        count = len(self.scores)
        later, earlier = self.scores[count // 2 :], self.scores[count // 4 : count // 2]
        return bool(earlier and np.mean(later) > np.mean(earlier) + self.CLEAR_SCORE_CHANGE)

    def get_selected_policy(self) -> AssessedPolicy | None:
        """Return the assessed policy that takes precedence over `ema_weights`, if any."""
        if self.accepted is not None or self.best is None:
            return self.accepted
        recent_scores = self.scores[-self.RECENT_COUNT :]
        if recent_scores and np.mean(recent_scores) >= self.best.score - self.CLEAR_SCORE_CHANGE:
            return None
        # A policy that is part-way through its test has not been recorded yet.
        is_latest_as_good = (
            self.latest is not None and self.latest.score >= self.best.score - self.SCORE_TOLERANCE
        )
        return self.latest if is_latest_as_good else self.best

    def get_selected_weights(self) -> Weights | None:
        policy = self.get_selected_policy()
        return self.ema_weights if policy is None else policy.weights

    def describe_selection(self) -> str:
        if (policy := self.get_selected_policy()) is None:
            return "moving average"
        return f"{'accepted' if policy is self.accepted else 'best'}, from step {policy.timestep}"

    def _record_policy(self, policy: AssessedPolicy) -> None:
        assert policy.result is not None
        self.latest = policy
        self.scores.append(policy.score)
        self.successes.append(policy.result.success_count == policy.result.episode_count)
        # Of two that score alike, the later has been trained on a better model.
        if self.best is None or policy.score >= self.best.score - self.SCORE_TOLERANCE:
            self.best = policy

    def state_dict(self) -> dict[str, Any]:
        state = {each.name: getattr(self, each.name) for each in fields(self)}
        for name in ("accepted", "best", "latest"):
            if policy := state[name]:
                state[name] = vars(policy) | {"result": policy.result and vars(policy.result)}
        return state

    def load_state_dict(self, state: dict[str, Any]) -> None:
        vars(self).update({each.name: state[each.name] for each in fields(self)})
        for name in ("accepted", "best", "latest"):
            if values := state[name]:
                result = values["result"] and AssessmentResult(**values["result"])
                setattr(self, name, AssessedPolicy(**values | {"result": result}))


def _is_same_policy(earlier: AssessedPolicy | None, policy: AssessedPolicy) -> bool:
    return earlier is not None and are_weights_equal(earlier.weights, policy.weights)

"""Claims that rest on real returns alone: is a frozen policy within epsilon of a given value?"""

from dataclasses import replace
from typing import NamedTuple

from sb3_mobile.pac.measurement import PolicyEvaluator
from sb3_mobile.pac.result import PACResult, Rounds


class Target(NamedTuple):
    value: float
    rejection_threshold: float
    """A policy is rejected once its value is shown to be below this."""
    worst_value: float
    """A value that every policy reaches."""


def compare_with_target(result: PACResult, target: Target, interval: tuple[float, float]) -> PACResult:
    """Return `result` with its claims replaced by what `interval`, on the policy's real value, shows."""
    gap = max(0.0, target.value - interval[0])
    claim = f"the policy's real value is at least {target.value:g} - {result.tolerance:g}"
    if gap <= result.tolerance and target.value - result.tolerance <= target.worst_value:
        status, reason = (
            "uncertified",
            f"{claim}, but so is that of every policy, so the bound is no certificate",
        )
    elif gap <= result.tolerance:
        status, reason = "certified", f"with probability {1 - result.delta:g}, {claim}"
    elif interval[1] < target.rejection_threshold:
        status, reason = "uncertified", f"the policy's real value is below {target.value:g}"
    else:
        status, reason = (
            "running",
            f"the real returns do not yet show whether the policy reaches {target.value:g}",
        )
    return replace(result, status=status, reason=reason, gap_bound=gap, value_bounds=interval, assumptions=())


def evaluate_against_target(
    result: PACResult, evaluator: PolicyEvaluator, target: Target, max_episodes: int, min_round_size: int = 10
) -> Rounds:
    """Run `result.policy` until it is shown to reach `target`, or is rejected."""
    for evaluation in evaluator.evaluate_in_rounds(result.policy, max_episodes, min_round_size):
        result = replace(
            result,
            n_episodes=len(evaluator.real),
            measured_return=evaluation.mean_return,
            evaluation_episode_count=len(evaluation.returns),
        )
        result = compare_with_target(result, target, evaluation.interval)
        if result.status != "running":
            return result
        yield result
    return replace(result, status="budget", reason=f"max_episodes is exhausted, and {result.reason}")

"""The wording of what a tabular result assumes, and of how a run ends."""

from dataclasses import replace

import numpy as np

from sb3_mobile.pac.result import PACResult
from sb3_mobile.pac.settings import Settings
from sb3_mobile.pac.tabular.mdp import MDP


def describe_model_assumptions(settings: Settings) -> tuple[str, ...]:
    distance = f"within theta = {settings.theta:g} of " if settings.theta else ""
    return (
        f"for the gap bound, the real system is {distance}a mixture of the simulators under the given "
        "features, at every state and action, visited or not, and starts as they do",
    )


def describe_certificate_assumptions(settings: Settings) -> tuple[str, ...]:
    return (
        "for the model-free gap bound, the real system is a stationary MDP on the observed states, in which "
        f"no return-to-go exceeds {settings.max_return_to_go:.4g}",
    )


def is_vacuous(mdp: MDP, tolerance: float) -> bool:
    """Return whether every policy is within `tolerance` of optimal in `mdp`."""
    return mdp.compute_plan().value - mdp.compute_worst_value() <= tolerance


def mark_certified(result: PACResult) -> PACResult:
    reason = f"with probability {1 - result.delta:g}, the policy is within {result.tolerance:g} of optimal"
    return replace(result, status="certified", reason=reason)


def withhold_vacuous_certificate(result: PACResult, mdp: MDP) -> PACResult:
    if not result.certified or not is_vacuous(mdp, result.tolerance):
        return result
    reason = f"{result.reason}, but in the fitted model so is every policy, so the bound is no certificate"
    return replace(result, status="uncertified", reason=reason)


def mark_budget_exhausted(result: PACResult, reason: str) -> PACResult:
    return replace(result, status="budget", reason=f"max_episodes is exhausted, and {reason}")


def remove_claims(result: PACResult, settings: Settings) -> PACResult:
    return replace(
        result,
        gap_bound=np.inf,
        model_free_gap_bound=np.inf,
        assumptions=(),
        value_bounds=settings.return_range,
        weight_bounds=None,
    )

"""The default trainer: the order of its stages, and its final result."""

from collections.abc import Generator
from dataclasses import replace

import numpy as np

from sb3_mobile.pac.policy import TablePolicy
from sb3_mobile.pac.result import PACResult, Rounds
from sb3_mobile.pac.tabular.allocation import CostForecast, forecast_cost
from sb3_mobile.pac.tabular.certification_stage import CertificationStage
from sb3_mobile.pac.tabular.claims import (
    describe_certificate_assumptions,
    is_vacuous,
    mark_budget_exhausted,
    withhold_vacuous_certificate,
)
from sb3_mobile.pac.tabular.conditional_stage import ConditionalStage
from sb3_mobile.pac.tabular.fallback_stage import run_fallback_stage
from sb3_mobile.pac.tabular.run_state import RunState


class PracticalRun:
    def __init__(self, state: RunState) -> None:
        self.state, self.settings = state, state.settings
        self.conditional_stage, self.certification_stage = ConditionalStage(state), CertificationStage(state)

    def run_rounds(self) -> Rounds:
        result, cost = yield from self._learn_policy()
        if self.certification_stage.should_continue(result, cost):
            yield replace(result, status="running")
            result = yield from self.certification_stage.run_rounds()
            if result.certified:
                result = self._add_estimates(result, CostForecast(0, 0))
                return withhold_vacuous_certificate(result, self.state.posterior.mean_mdp)
            # The new episodes may have changed the policy, or rejected the mixture.
            result, cost = yield from self._learn_policy()
            if (
                self.settings.certificate == "full"
                and result.status == "conditional"
                and not self.state.remaining_count
            ):
                return mark_budget_exhausted(result, f"only a conditional claim holds: {result.reason}")
        return result

    def _learn_policy(self) -> Generator[PACResult, None, tuple[PACResult, CostForecast]]:
        result = yield from self.conditional_stage.run_rounds()
        if result.status in ("misfit", "uncertified"):
            result = yield from run_fallback_stage(self.state, result.status, result.reason)
        elif result.status == "conditional":
            result = replace(result, reason=self._describe_conditional_claim(result))
        cost = forecast_cost(self.state, self.certification_stage.screening_gap)
        return self._add_estimates(result, cost), cost

    def _describe_conditional_claim(self, result: PACResult) -> str:
        is_trivial = is_vacuous(self.state.mixture_mdp, result.tolerance)
        return (
            f"with probability {1 - result.delta:g}, the policy's real value is at least "
            f"{result.value_bounds[0]:.4g}. If the real system is a mixture of the simulators, the policy is "
            f"within {result.tolerance:g} of optimal{', as every policy then is' if is_trivial else ''}"
        )

    def _add_estimates(self, result: PACResult, cost: CostForecast) -> PACResult:
        state, posterior = self.state, self.state.posterior
        assert isinstance(result.policy, TablePolicy)
        value = posterior.mean_mdp.compute_value(result.policy.actions)
        simulator_policies = (
            state.ensemble.build_mdp(probabilities).compute_plan().actions
            for probabilities in np.moveaxis(state.ensemble.probabilities, 2, 0)
        )
        gap_bound = self.certification_stage.compute_gap_bound(result)
        assumptions = describe_certificate_assumptions(self.settings) if np.isfinite(gap_bound) else ()
        return replace(
            result,
            gap_bound=result.gap_bound if np.isfinite(result.gap_bound) else gap_bound,
            model_free_gap_bound=gap_bound,
            assumptions=tuple(dict.fromkeys(result.assumptions + assumptions)),
            certificate_episode_estimate=None if result.certified else cost.certificate,
            theta_estimate=posterior.estimate_theta() if state.misfit_reason else None,
            simulator_margins=tuple(value - posterior.mean_mdp.compute_value(p) for p in simulator_policies),
        )

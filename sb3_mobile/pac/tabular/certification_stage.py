"""The last stage: bound the gap without the mixture, by an upper bound on v* minus the measured value.

The simulators choose the policy and forecast the cost. They are no part of the bound.
"""

from dataclasses import replace

import numpy as np

from sb3_mobile.pac.policy import TablePolicy
from sb3_mobile.pac.result import PACResult, Rounds
from sb3_mobile.pac.tabular.allocation import (
    CostForecast,
    compute_action_probabilities,
    compute_evaluation_size,
    forecast_cost,
    prefers_evaluation,
)
from sb3_mobile.pac.tabular.claims import describe_certificate_assumptions, is_vacuous, mark_certified
from sb3_mobile.pac.tabular.optimal_value_bound import OptimalValueBound, compute_optimal_value_bound
from sb3_mobile.pac.tabular.run_state import RunState
from sb3_mobile.pac.tabular.transition_counts import TransitionCounts

# certificate="auto" accepts a forecast cost of up to this multiple of the episodes so far.
MAX_COST_RATIO = 10
# If all policies are equally good in the mixture, a conditional claim says nothing. "auto" then screens the
# actions, at up to MAX_SCREENING_COST_RATIO: until the bound on v* is within SCREENING_EPSILON_MULTIPLE *
# epsilon of the policy's value. That finds a much better action long before it could certify one.
MAX_SCREENING_COST_RATIO = 30
SCREENING_EPSILON_MULTIPLE = 2


class CertificationStage:
    def __init__(self, state: RunState) -> None:
        self.state, self.settings = state, state.settings
        self.screening_gap = SCREENING_EPSILON_MULTIPLE * self.settings.epsilon

    def compute_gap_bound(self, result: PACResult) -> float:
        """Return the model-free bound on the gap, or infinity if real returns refute max_return_to_go."""
        if self._is_return_limit_refuted():
            return np.inf
        upper_bound = compute_optimal_value_bound(self.state.counts, self.settings).value
        return max(0.0, min(upper_bound, self.settings.return_range[1]) - result.value_bounds[0])

    def should_continue(self, result: PACResult, cost: CostForecast) -> bool:
        """Return whether settings.certificate asks for this stage at this cost."""
        state = self.state
        if self.settings.certificate == "conditional" or self._is_return_limit_refuted():
            return False
        if self.settings.certificate == "full":
            return True
        if cost.certificate <= min(MAX_COST_RATIO * state.episode_count, state.remaining_count):
            return True
        return (
            cost.screening <= min(MAX_SCREENING_COST_RATIO * state.episode_count, state.remaining_count)
            and is_vacuous(state.mixture_mdp, self.settings.epsilon)
            and not self._is_screened(result, compute_optimal_value_bound(state.counts, self.settings))
        )

    def run_rounds(self) -> Rounds:
        """Return a certified result, or a running one once the budget or the forecast cost ends the stage."""
        state, epsilon = self.state, self.settings.epsilon
        next_forecast_count, was_screened = 2 * state.episode_count, False
        while True:
            state.update_estimates()
            mdp = state.posterior.mean_mdp
            policy = state.select_policy(mdp)
            result = state.build_result(policy, mdp, "the model-free gap bound exceeds epsilon")
            assumptions = describe_certificate_assumptions(self.settings)
            result = replace(result, gap_bound=self.compute_gap_bound(result), assumptions=assumptions)
            bound = compute_optimal_value_bound(state.counts, self.settings)
            is_screened = self._is_screened(result, bound)
            if result.gap_bound <= epsilon:
                # Stored episodes support a certificate only once fresh ones alone have screened every action.
                fresh_counts = TransitionCounts(
                    len(mdp.start), mdp.n_actions, state.real.get_fresh_episodes()
                )
                bound = compute_optimal_value_bound(fresh_counts, self.settings)
                if not state.real.get_stored_episodes() or self._is_screened(result, bound):
                    return mark_certified(result)
            elif state.episode_count >= next_forecast_count or (is_screened and not was_screened):
                next_forecast_count, was_screened = 2 * state.episode_count, is_screened
                if not self.should_continue(result, forecast_cost(state, self.screening_gap)):
                    return result
            if state.remaining_count == 0:
                return result
            yield result
            self._collect_round(policy, bound, may_evaluate=result.gap_bound > epsilon)

    def _collect_round(self, policy: TablePolicy, bound: OptimalValueBound, may_evaluate: bool) -> None:
        state = self.state
        evaluation, count = state.evaluator.get_evaluation(policy), state.compute_round_size()
        return_count = len(evaluation.returns)
        predicted_value = state.posterior.mean_mdp.compute_value(policy.actions)
        excesses = bound.value - predicted_value, predicted_value - evaluation.interval[0]
        is_preferred = may_evaluate and prefers_evaluation(*excesses, state.episode_count, return_count)
        if is_preferred or return_count < max(1, state.min_episodes):
            count = min(count, compute_evaluation_size(return_count, state.min_episodes))
            state.evaluator.collect_returns(policy, count)
            return
        probabilities = compute_action_probabilities(bound, predicted_value, self.settings.epsilon)
        thresholds = probabilities.cumsum(axis=2)[:, :, :-1]

        def sample_action(observation: int, step: int) -> int:
            return int(thresholds[step, int(observation)].searchsorted(state.rng.random()))

        state.real.collect_episodes(sample_action, count)

    def _is_screened(self, result: PACResult, bound: OptimalValueBound) -> bool:
        # A prediction can overfit few visits, so the measured return must agree.
        if result.measured_return is None or result.predicted_return is None:
            return False
        return bound.value - min(result.measured_return, result.predicted_return) <= self.screening_gap

    def _is_return_limit_refuted(self) -> bool:
        limit = self.settings.max_return_to_go + 1e-6 * self.settings.value_range
        return self.state.counts.max_return_to_go > limit

"""The first stage: shrink a confidence set on the weights until it bounds the gap in the mixture."""

from dataclasses import replace

import numpy as np

from sb3_mobile.pac.policy import TablePolicy
from sb3_mobile.pac.result import PACResult, Rounds
from sb3_mobile.pac.tabular.branch_and_bound import Bound, BranchAndBound, Effort
from sb3_mobile.pac.tabular.claims import describe_model_assumptions, is_vacuous, mark_budget_exhausted
from sb3_mobile.pac.tabular.goodness_of_fit import RETEST_P_VALUE
from sb3_mobile.pac.tabular.run_state import RunState


class ConditionalStage:
    """Its results are conditional, budget, misfit or, if theta is too large, uncertified."""

    def __init__(self, state: RunState) -> None:
        self.state, self.settings = state, state.settings
        self.branch_and_bound = BranchAndBound(state.models, state.settings.max_cells)
        self.tolerance = self.settings.epsilon + self.settings.allowance
        self.value_slack = self.settings.allowance / 2

    def run_rounds(self) -> Rounds:
        if self.settings.stop == "model":
            return (yield from self.bound_gap_by_model(self.settings.epsilon, self.state.min_episodes))
        result = yield from self.bound_gap_by_model(self.settings.epsilon / 2, self.state.min_episodes)
        return (yield from self._bound_gap_by_returns(result)) if result.status == "conditional" else result

    def bound_gap_by_model(self, target_gap: float, evaluation_count: int) -> Rounds:
        """Run until the gap is at most `target_gap` and the policy has `evaluation_count` real returns."""
        state = self.state
        while True:
            state.update_estimates()
            policy = state.select_policy(state.mixture_mdp)
            if state.misfit_reason:
                return self._build_misfit_result(policy)
            needs_retest = state.fit_test.p_value < RETEST_P_VALUE
            is_warmup = state.episode_count < state.min_episodes
            if self.settings.theta > 0 and not is_warmup and is_vacuous(state.mixture_mdp, self.tolerance):
                reason = f"theta allows a loss of {self.tolerance:.4g}, a bound that every policy meets"
                return state.build_result(policy, state.mixture_mdp, reason, status="uncertified")

            missing_count = evaluation_count - len(state.evaluator.get_evaluation(policy).returns)
            effort: Effort = "minimal" if needs_retest or is_warmup or missing_count > 0 else "adaptive"
            bound = self.branch_and_bound.compute_bound(
                state.polytopes,
                state.weights,
                policy.actions,
                target_gap,
                effort if state.remaining_count else "full",
            )
            result = self._build_result(policy, bound, bound.gap + self.settings.allowance)
            if self._detect_contradiction(result, bound):
                return self._build_misfit_result(policy)
            if needs_retest:
                reason = (
                    f"a test suggests that {state.fit_test.description} (p = {state.fit_test.p_value:.2g})"
                )
            elif is_warmup or missing_count > 0:
                reason = f"exploration or evaluation has not reached min_episodes = {state.min_episodes}"
            elif bound.gap > target_gap:
                reason = "the gap bound exceeds the tolerance"
            else:
                return replace(result, status="conditional")
            if state.remaining_count == 0:
                return mark_budget_exhausted(result, reason)
            yield replace(result, reason=reason)

            count = state.compute_round_size()
            if missing_count > 0 and (
                state.remaining_count <= state.reserved_count or not (needs_retest or is_warmup)
            ):
                state.evaluator.collect_returns(policy, min(2 * count, missing_count, state.remaining_count))
            elif needs_retest:
                bonus = self.settings.value_range * np.bincount(
                    state.fit_test.rows, minlength=state.ensemble.n_rows
                )
                state.collect_episodes(count, policy.actions, state.mixture_mdp.compute_plan(bonus).actions)
            else:
                if not is_warmup and bound.gap < 2 * target_gap:
                    count -= count // 2  # Near the target, a smaller round overshoots less.
                survey_count = count // 2 if is_warmup and self.settings.fit_test else 0
                optimistic_actions = self.branch_and_bound.relaxation.compute_optimistic_actions(
                    state.polytopes
                )
                state.collect_episodes(count - survey_count, optimistic_actions)
                state.collect_survey_episodes(state.mixture_mdp, survey_count)

    def _bound_gap_by_returns(self, result: PACResult) -> Rounds:
        """stop="measured": the policy's value comes from real returns, and only v* from the model."""
        state, policy = self.state, result.policy
        assert isinstance(policy, TablePolicy)
        reason = "the measured gap bound exceeds the tolerance, or a fit test is inconclusive"
        for evaluation in state.evaluator.evaluate_in_rounds(policy, state.max_episodes):
            state.update_estimates()
            if state.misfit_reason:
                return self._build_misfit_result(policy)
            # The real v* may exceed the mixture's by value_slack.
            lower_bound = evaluation.interval[0] - self.value_slack
            is_reachable = state.mixture_mdp.compute_plan().value - lower_bound < self.tolerance
            bound = self.branch_and_bound.compute_bound(
                state.polytopes,
                state.weights,
                lower_bound,
                self.tolerance,
                "adaptive" if is_reachable else "minimal",
            )
            result = self._build_result(policy, bound, bound.gap)
            if self._detect_contradiction(result, bound):
                return self._build_misfit_result(policy)
            if bound.gap <= self.tolerance and state.fit_test.p_value >= RETEST_P_VALUE:
                return replace(result, status="conditional")
            yield replace(result, reason=reason)
        return mark_budget_exhausted(result, reason)

    def _detect_contradiction(self, result: PACResult, bound: Bound) -> bool:
        """Reject the mixture if the measured value is outside its bounds on that value."""
        low, high = result.value_bounds
        slack = self.value_slack + 1e-6 * self.settings.value_range
        if high < bound.lower - slack or low > bound.upper + slack:
            self.state.misfit_reason = "the real returns contradict the mixture's bounds on them"
        return bool(self.state.misfit_reason)

    def _build_misfit_result(self, policy: TablePolicy) -> PACResult:
        return self.state.build_result(
            policy, self.state.mixture_mdp, self.state.misfit_reason, status="misfit"
        )

    def _build_result(self, policy: TablePolicy, bound: Bound, gap_bound: float) -> PACResult:
        state, (low, high) = self.state, self.settings.return_range
        return state.build_result(
            policy,
            state.mixture_mdp,
            "",
            gap_bound=min(gap_bound, high - low),
            tolerance=self.tolerance,
            assumptions=describe_model_assumptions(self.settings),
            weight_bounds=state.models.compute_weight_bounds(state.polytopes),
        )

"""The data, estimates and episode budget that the stages of a practical run share."""

from dataclasses import replace
from typing import Any

import numpy as np

from sb3_mobile.pac.measurement import PolicyEvaluator, compute_round_size
from sb3_mobile.pac.policy import TablePolicy
from sb3_mobile.pac.result import PACResult
from sb3_mobile.pac.settings import Settings
from sb3_mobile.pac.tabular.confidence import LikelihoodSet, ValueCuts, WeightSet
from sb3_mobile.pac.tabular.goodness_of_fit import (
    MISFIT_P_VALUE,
    FitTest,
    assess_outcome_fit,
    assess_start_fit,
    describe_unsupported_outcome,
)
from sb3_mobile.pac.tabular.mdp import MDP
from sb3_mobile.pac.tabular.model_class import ModelClass
from sb3_mobile.pac.tabular.posterior import ModelPosterior
from sb3_mobile.pac.tabular.steps import Steps
from sb3_mobile.pac.tabular.transition_counts import TransitionCounts

# An evaluated policy is replaced, and its returns discarded, if its estimated loss exceeds the first fraction
# of epsilon; or the second, if its evaluation is at most CHEAP_EVALUATION_FRACTION of all episodes.
MAX_RETAINED_LOSS, MIN_REPLACED_LOSS = 0.25, 0.05
CHEAP_EVALUATION_FRACTION = 0.15


class RunState:
    def __init__(
        self,
        models: ModelClass,
        evaluator: PolicyEvaluator,
        settings: Settings,
        max_episodes: int,
        min_episodes: int,
    ) -> None:
        self.models, self.ensemble, self.settings = models, models.ensemble, settings
        self.evaluator, self.real = evaluator, evaluator.real
        self.max_episodes, self.min_episodes = max_episodes, min_episodes
        self.reserved_count = min(min_episodes, max_episodes // 4)
        """The last episodes of the budget, which evaluate the policy if it is still unevaluated."""
        self.rng = np.random.default_rng([self.real.seed, len(self.real)])
        self.weight_set: WeightSet
        if settings.method == "value" or settings.theta > 0:
            self.weight_set = ValueCuts(models, settings.component_delta, settings.theta)
        else:
            self.weight_set = LikelihoodSet(models, settings.component_delta)
        self.counts = TransitionCounts(self.ensemble.n_states, self.ensemble.n_actions)
        self.episode_count = 0
        """The episodes in `counts`."""
        self.fit_test = FitTest()
        self.misfit_reason = ""
        self._posterior: ModelPosterior | None = None

    @property
    def remaining_count(self) -> int:
        return max(0, self.max_episodes - len(self.real))

    @property
    def posterior(self) -> ModelPosterior:
        if self._posterior is None:
            self._posterior = ModelPosterior(self.models, self.counts)
        return self._posterior

    def update_estimates(self) -> None:
        """Add the new episodes, refit the weights, and test the mixture unless it is already rejected."""
        if episodes := self.real.get_usable_episodes()[self.episode_count :]:
            self.weight_set.add_steps(Steps.from_episodes(episodes, self.ensemble))
            self.counts.add_episodes(episodes)
            self.episode_count += len(episodes)
            self._posterior = None
        self.weights = self.weight_set.estimate_weights()
        mixture = self.models.mix_probabilities(self.weights)
        self.mixture_mdp = self.ensemble.build_mdp(mixture)
        if not self.misfit_reason:
            self.polytopes = self.weight_set.compute_polytopes(self.weights)
            self.misfit_reason = self._detect_misfit(mixture)

    def _detect_misfit(self, mixture: np.ndarray) -> str:
        theta = self.settings.theta
        unsupported_outcome = describe_unsupported_outcome(self.ensemble, self.counts)
        if theta == 0 and unsupported_outcome:
            return unsupported_outcome
        if self.settings.fit_test:
            start_test = assess_start_fit(self.ensemble.start, self.counts.start_counts)
            self.fit_test = assess_outcome_fit(
                self.ensemble, mixture, self.models.features, self.weight_set.counts, theta, [start_test]
            )
        if self.fit_test.p_value < MISFIT_P_VALUE:
            return "; ".join(filter(None, [self.fit_test.description, unsupported_outcome]))
        if any(polytope.is_empty for polytope in self.polytopes):
            return "no weights agree with all the real steps"
        return ""

    def select_policy(self, mdp: MDP) -> TablePolicy:
        """Return the optimal policy of `mdp`, or the last evaluated policy if that is nearly as good."""
        plan, current = mdp.compute_plan(), self.evaluator.last_policy
        if isinstance(current, TablePolicy):
            return_count = len(self.evaluator.get_evaluation(current).returns)
            is_cheap = return_count <= CHEAP_EVALUATION_FRACTION * self.episode_count
            max_loss = self.settings.epsilon * (MIN_REPLACED_LOSS if is_cheap else MAX_RETAINED_LOSS)
            if (
                self.remaining_count < self.reserved_count
                or plan.value - mdp.compute_value(current.actions) <= max_loss
            ):
                return current
        return self.ensemble.build_policy(plan.actions)

    def compute_round_size(self) -> int:
        """Return the next round's size. A round ends where the reserved episodes begin."""
        unreserved_count = self.remaining_count - self.reserved_count
        limit = unreserved_count if unreserved_count > 0 else self.remaining_count
        return compute_round_size(self.episode_count, 1 + self.min_episodes // 8, limit)

    def collect_episodes(self, count: int, *policies: np.ndarray) -> None:
        """Divide `count` episodes among tables of actions."""
        for index, actions in enumerate(policies):
            actor = self.ensemble.build_policy(actions).create_actor()
            self.real.collect_episodes(actor, len(range(index, count, len(policies))))

    def collect_survey_episodes(self, mdp: MDP, count: int) -> None:
        """Follow the policy that is optimal in `mdp` with a large bonus on the least visited rows."""
        bonus = self.settings.value_range / (1 + self.counts.row_counts)
        self.collect_episodes(count, mdp.compute_plan(bonus).actions)

    def build_result(self, policy: TablePolicy, mdp: MDP, reason: str, **fields: Any) -> PACResult:
        """Return a running result that claims only the policy's measured value, updated with `fields`."""
        evaluation = self.evaluator.get_evaluation(policy)
        result = PACResult(
            policy,
            status="running",
            reason=reason,
            n_episodes=len(self.real),
            gap_bound=np.inf,
            tolerance=self.settings.epsilon,
            delta=self.settings.delta,
            assumptions=(),
            value_bounds=evaluation.interval,
            weights=self.weights,
            predicted_return=mdp.compute_value(policy.actions),
            measured_return=evaluation.mean_return,
            evaluation_episode_count=len(evaluation.returns),
        )
        return replace(result, **fields)

"""Algorithm 2: try nested partitions from coarse to fine, until a policy reaches the known optimal value."""

from collections.abc import Sequence
from dataclasses import replace
from functools import partial
from math import ceil, log

import numpy as np
from scipy import sparse

from sb3_mobile.pac.measurement import PolicyEvaluator
from sb3_mobile.pac.policy import TablePolicy
from sb3_mobile.pac.result import PACResult, Rounds, map_rounds
from sb3_mobile.pac.settings import Settings
from sb3_mobile.pac.tabular.claims import remove_claims
from sb3_mobile.pac.tabular.conditional_stage import ConditionalStage
from sb3_mobile.pac.tabular.counting import collect_statistics
from sb3_mobile.pac.tabular.ensemble import TabularEnsemble
from sb3_mobile.pac.tabular.model_class import ModelClass
from sb3_mobile.pac.tabular.paper import PaperRun
from sb3_mobile.pac.tabular.run_state import RunState
from sb3_mobile.pac.targets import Target, compare_with_target, evaluate_against_target


def compute_doubling_order(sizes: Sequence[int]) -> list[int]:
    """For i = 0, 1, ..., the last partition with at most 2^i regions, each once. `sizes` must not fall."""
    limits = 2 ** np.arange(int(max(sizes) - 1).bit_length() + 1)
    return [int(index) - 1 for index in np.unique(np.searchsorted(sizes, limits, side="right")) if index > 0]


class SelectionRun:
    def __init__(
        self,
        ensemble: TabularEnsemble,
        partitions: Sequence[sparse.csr_array],
        v_star: float,
        evaluator: PolicyEvaluator,
        settings: Settings,
    ) -> None:
        self.ensemble, self.v_star, self.settings = ensemble, v_star, settings
        self.evaluator, self.real = evaluator, evaluator.real
        self.worst_value = ensemble.compute_worst_value()
        self.is_paper_method = settings.method == "paper"
        order = compute_doubling_order([len(np.unique(table.indices)) for table in partitions])
        self.levels = {i: ModelClass(ensemble, partitions[i], joint=self.is_paper_method) for i in order}
        # The paper's split: one part for learning at each level, and one for evaluating its policy.
        self.delta = settings.delta / (2 * len(partitions))
        self.level_settings = replace(
            settings, epsilon=settings.epsilon / (3 if self.is_paper_method else 2), delta=self.delta
        )

    def run_rounds(self, max_episodes: int, min_episodes: int) -> Rounds:
        for level_index, (partition_index, models) in enumerate(self.levels.items()):
            if self.is_paper_method:
                level = self._run_paper_level(models, max_episodes, is_first=level_index == 0)
            else:
                level = self._run_practical_level(
                    models, max_episodes, min_episodes, len(self.levels) - level_index
                )
            result = yield from map_rounds(level, partial(replace, partition=partition_index))
            if result.status == "budget" or result.gap_bound <= result.tolerance:
                return result
            yield replace(result, status="running")
        return replace(
            result,
            status="uncertified",
            reason=f"no partition gave a policy within epsilon of v_star = {self.v_star:g}",
        )

    def _run_practical_level(
        self, models: ModelClass, max_episodes: int, min_episodes: int, remaining_level_count: int
    ) -> Rounds:
        # A wrong partition may neither converge nor be rejected, so it gets a fraction of the budget.
        limit = len(self.real) + (max_episodes - len(self.real)) // (remaining_level_count + 1)
        state = RunState(models, self.evaluator, self.level_settings, limit, min_episodes)
        state.reserved_count = 0  # The evaluation against v_star has its own budget.
        learning = ConditionalStage(state).bound_gap_by_model(self.level_settings.epsilon, evaluation_count=0)
        result = yield from map_rounds(learning, self._remove_claims)
        if state.misfit_reason and remaining_level_count > 1:
            return result
        target = Target(self.v_star, self.v_star - self.settings.epsilon / 2, self.worst_value)
        return (yield from evaluate_against_target(result, self.evaluator, target, max_episodes))

    def _run_paper_level(self, models: ModelClass, max_episodes: int, is_first: bool) -> Rounds:
        epsilon, (low, high) = self.settings.epsilon, self.settings.return_range
        n_eval = ceil(9 / 2 * ((high - low) / epsilon) ** 2 * log(1 / self.delta))
        run = PaperRun(models, self.real, self.level_settings)
        if is_first:
            run.check_affordable(max_episodes - n_eval)
        result = yield from map_rounds(run.run_iterations(max_episodes - n_eval), self._remove_claims)
        assert isinstance(result.policy, TablePolicy)
        mean = collect_statistics(
            self.real, self.ensemble, result.policy, n_eval, f"selection {models.shape}"
        ).mean_return
        result = replace(
            result, n_episodes=len(self.real), measured_return=mean, evaluation_episode_count=n_eval
        )
        target = Target(self.v_star, np.inf, self.worst_value)
        result = compare_with_target(result, target, (max(low, mean - epsilon / 3), high))
        if result.gap_bound > result.tolerance and len(self.real) + run.budget.n + n_eval > max_episodes:
            return replace(
                result, status="budget", reason="max_episodes leaves no room for another iteration"
            )
        return result

    def _remove_claims(self, result: PACResult) -> PACResult:
        """Return a level's result without its claims, which assume that its partition is right."""
        settings = self.settings
        return replace(
            remove_claims(result, settings),
            status="running",
            tolerance=settings.epsilon,
            delta=settings.delta,
        )

"""Two-sample tests of a checkpoint's episodes against fresh ones: do they come from the same system?"""

import warnings
from collections.abc import Callable, Sequence
from dataclasses import replace

import numpy as np
from scipy import stats

from sb3_mobile.pac.episodes import Episode
from sb3_mobile.pac.real_system import RealSystem
from sb3_mobile.pac.result import PACResult, Rounds, map_rounds
from sb3_mobile.pac.tabular.claims import mark_budget_exhausted, remove_claims
from sb3_mobile.pac.tabular.goodness_of_fit import (
    FitTest,
    assess_outcome_fit,
    assess_start_fit,
    combine_tests,
)
from sb3_mobile.pac.tabular.model_class import ModelClass
from sb3_mobile.pac.tabular.posterior import ModelPosterior
from sb3_mobile.pac.tabular.transition_counts import TransitionCounts

VALIDATION_EPISODE_COUNT = 50
VALIDATION_ROUND_SIZE = 10
REJECTION_P_VALUE = 0.01


class CheckpointValidator:
    def __init__(self, models: ModelClass, real: RealSystem) -> None:
        self.models, self.ensemble, self.real = models, models.ensemble, real

    def run_with_validation(self, start_run: Callable[[], Rounds], max_episodes: int) -> Rounds:
        """Test the stored episodes before a run, and again after it. Restart it if any are then excluded."""
        self._collect_validation_episodes(max_episodes)
        if self._count_missing_episodes():
            result = yield from map_rounds(
                start_run(), lambda result: remove_claims(result, self.real.settings)
            )
            reason = "no claim holds until fresh episodes confirm the checkpoint's. Raise max_episodes"
            return mark_budget_exhausted(result, reason)
        while True:
            result = yield from map_rounds(start_run(), self._add_assumption)
            if not self._exclude_contradicted_runs():
                return result

    def _add_assumption(self, result: PACResult) -> PACResult:
        stored_count = len(self.real.get_stored_episodes())
        if not stored_count or not result.assumptions:
            return result
        assumption = f"for gap bounds, the checkpoint's {stored_count:,} episodes come from this system"
        return replace(result, assumptions=(*result.assumptions, assumption))

    def _count_missing_episodes(self) -> int:
        """Return how many more fresh episodes are required before stored ones may support a claim."""
        required_count = min(VALIDATION_EPISODE_COUNT, len(self.real.get_stored_episodes()))
        return max(0, required_count - len(self.real.get_fresh_episodes()))

    def _collect_validation_episodes(self, max_episodes: int) -> None:
        """Follow the best policy for the stored episodes, and revisit the rows that they cover."""
        self._exclude_contradicted_runs()
        while (
            count := min(self._count_missing_episodes(), VALIDATION_ROUND_SIZE, max_episodes - len(self.real))
        ) > 0:
            stored, fresh = map(
                self._count_transitions, (self.real.get_stored_episodes(), self.real.get_fresh_episodes())
            )
            mdp = ModelPosterior(self.models, stored).mean_mdp
            survey_bonus = self.real.settings.value_range * (stored.row_counts > 0) / (1 + fresh.row_counts)
            for bonus, size in ((np.zeros(1), count - count // 2), (survey_bonus, count // 2)):
                policy = self.ensemble.build_policy(mdp.compute_plan(bonus).actions)
                self.real.collect_episodes(policy.create_actor(), size)
            self._exclude_contradicted_runs()

    def _exclude_contradicted_runs(self) -> bool:
        """Test each stored run, then the remaining ones pooled. Return whether any was excluded."""
        stored, fresh = self.real.get_stored_episodes(), self.real.get_fresh_episodes()
        if not stored or not fresh:
            return False
        fresh_counts, run_ids = self._count_transitions(fresh), dict.fromkeys(e.run_id for e in stored)
        groups = [[run_id] for run_id in run_ids] + [list(run_ids)] * (len(run_ids) > 1)
        for group in groups:
            episodes = [episode for episode in self.real.get_stored_episodes() if episode.run_id in group]
            test = (
                self._compare_samples(self._count_transitions(episodes), fresh_counts)
                if episodes
                else FitTest()
            )
            if test.p_value < REJECTION_P_VALUE / len(groups):
                self.real.excluded_run_ids.update(group)
                warnings.warn(
                    f"{len(episodes):,} of the checkpoint's episodes differ from fresh ones "
                    f"(p = {test.p_value:.2g}), so they come from another system. They stay in the file, "
                    "and this run does not use them.",
                    stacklevel=2,
                )
        return len(self.real.get_stored_episodes()) < len(stored)

    def _count_transitions(self, episodes: Sequence[Episode]) -> TransitionCounts:
        return TransitionCounts(self.ensemble.n_states, self.ensemble.n_actions, episodes)

    def _compare_samples(self, stored: TransitionCounts, fresh: TransitionCounts) -> FitTest:
        """Test each sample against the pooled frequencies. That is conservative, since they include it."""
        ensemble, samples = self.ensemble, (stored, fresh)
        tables = [
            ensemble.tabulate_outcomes(
                s.rows,
                ensemble.classify_outcomes(
                    s.rows, s.next_states, s.rewards, s.terminated, match_rewards=False
                ),
                s.counts,
            )
            for s in samples
        ]
        pooled = np.sum(tables, axis=0) + 1e-9 * ensemble.probabilities.mean(axis=2)
        pooled /= pooled.sum(axis=1, keepdims=True)
        start_counts = np.sum([sample.start_counts for sample in samples], axis=0)
        return combine_tests(
            [assess_outcome_fit(ensemble, pooled, self.models.features, table) for table in tables]
            + [assess_start_fit(start_counts / start_counts.sum(), sample.start_counts) for sample in samples]
            + [_compare_mean_rewards(stored, fresh)]
        )


def _compare_mean_rewards(*samples: TransitionCounts) -> FitTest:
    """A z-test stratified by row. It detects rewards that differ although they match the same outcomes."""
    sums, squares = (
        np.array([np.bincount(s.rows, s.counts * s.rewards**power, len(s.row_counts)) for s in samples])
        for power in (1, 2)
    )
    sizes = np.array([sample.row_counts for sample in samples])
    totals = np.maximum(sizes.sum(axis=0), 2)
    means, mean_squares = sums.sum(axis=0) / totals, squares.sum(axis=0) / totals
    weights = sizes.prod(axis=0) / (totals - 1)
    # The floor keeps float32 rounding from being significant.
    variance = weights @ np.maximum(mean_squares - means**2, 1e-10 * mean_squares)
    deviation = (sums[0] - sizes[0] * means) @ (weights > 0)
    return FitTest(2 * stats.norm.sf(abs(deviation) / np.sqrt(variance + 1e-300)))

"""The interface that a trainer uses: demonstrations and baseline episodes in, scores and results out."""

from collections.abc import Iterable, Sequence
from functools import cached_property
from numbers import Integral

import numpy as np

from sb3_mobile.assessment.criteria import ScoringConfig
from sb3_mobile.assessment.episodes import BASELINE_STEP_COUNT, generate_episodes
from sb3_mobile.assessment.labels import label_columns
from sb3_mobile.assessment.measurement import ZERO, EpisodeMeter, ObservedEpisode, compute_horizon
from sb3_mobile.assessment.result import AssessmentResult, summarize_scores
from sb3_mobile.assessment.scorer import Difference, EpisodeScore, EpisodeScorer
from sb3_mobile.assessment.sequential import is_decided
from sb3_mobile.data.collector import Collector
from sb3_mobile.data.demonstrations import Demonstrations
from sb3_mobile.data.outliers import compute_value_range, find_outliers, repair_outliers
from sb3_mobile.data.spaces import make_zero_actions

MAX_ZERO_EPISODES = 4


def check_episode_count(n_eval_episodes: int | None) -> None:
    if n_eval_episodes is not None and (not isinstance(n_eval_episodes, Integral) or n_eval_episodes < 1):
        raise ValueError(f"n_eval_episodes must be a positive integer, or None, not {n_eval_episodes!r}.")


class Assessor:
    def __init__(
        self,
        demos: Demonstrations,
        observed: Sequence[int] | None,
        time_limit: int | None,
        config: ScoringConfig | None = None,
    ) -> None:
        self.demos, self.time_limit, self.config = demos, time_limit, config
        self.labels = label_columns(demos, observed)
        self.horizon = compute_horizon(demos.episodes, time_limit)
        self.baselines: dict[str, list[ObservedEpisode]] = {}
        self.value_range = compute_value_range(demos.episodes)

    @cached_property
    def scorer(self) -> EpisodeScorer:
        baselines = {name: self._repair_episodes(episodes) for name, episodes in self.baselines.items()}
        meter = EpisodeMeter(self.demos.episodes, baselines, self.time_limit)
        return EpisodeScorer(meter, self.labels, self.config)

    @property
    def needs_zero_baseline(self) -> bool:
        """One episode is enough, unless it scores so well that its start may have been near the goal."""
        count = len(self.baselines.get(ZERO, ()))
        return not count or (count < MAX_ZERO_EPISODES and self.scorer.is_baseline_skilled(ZERO))

    def add_baseline(self, name: str, episode: ObservedEpisode) -> None:
        self.baselines.setdefault(name, []).append(episode)
        vars(self).pop("scorer", None)

    def run_zero_baseline(self, collector: Collector, observed: np.ndarray | slice) -> None:
        """Take real steps with the zero action, while `needs_zero_baseline`."""
        actions = make_zero_actions(collector.env.action_space, collector.env.num_envs)
        episodes = generate_episodes(
            collector, lambda _: actions, observed, min(self.horizon, BASELINE_STEP_COUNT)
        )
        while self.needs_zero_baseline:
            self.add_baseline(ZERO, next(episodes))

    def score_episode(self, episode: ObservedEpisode) -> EpisodeScore:
        score = self.scorer.score_episode(self._repair_episodes([episode])[0])
        if not episode.has_intervention:
            return score
        step_count = len(episode.states) - 1
        difference = Difference(
            1.0, "the safety filter intervened, or a constraint was violated, at step {}", step_count
        )
        return EpisodeScore(score.score * min(1, step_count / self.horizon), False, (difference,))

    def assess_episodes(
        self, episodes: Iterable[ObservedEpisode], n_eval_episodes: int | None, attempt_number: int = 1
    ) -> AssessmentResult:
        """Take `n_eval_episodes` from `episodes`, or with None only as many as the decision needs."""
        scores: list[EpisodeScore] = []
        for episode in episodes:
            scores.append(self.score_episode(episode))
            if n_eval_episodes is None:
                successes = [score.is_success for score in scores]
                if is_decided(successes, attempt_number) or self.scorer.explain_inconclusive():
                    break
            elif len(scores) == n_eval_episodes:
                break
        return summarize_scores(self.scorer, scores, attempt_number)

    def _repair_episodes(self, episodes: list[ObservedEpisode]) -> list[ObservedEpisode]:
        states: list[np.ndarray] = [episode.states for episode in episodes]
        states = repair_outliers(states, find_outliers(states, self.value_range))
        return [episode._replace(states=each) for episode, each in zip(episodes, states, strict=True)]

"""Evaluation episodes during training: baselines, screening and the acceptance test."""

from dataclasses import dataclass, field, replace
from typing import Any

import numpy as np

from sb3_mobile.assessment.assessor import Assessor
from sb3_mobile.assessment.episodes import BASELINE_STEP_COUNT, EpisodeRecorder, generate_episodes
from sb3_mobile.assessment.measurement import RANDOM, ZERO, ObservedEpisode
from sb3_mobile.assessment.result import AssessmentResult, summarize_scores
from sb3_mobile.assessment.scorer import EpisodeScore
from sb3_mobile.assessment.sequential import count_required_successes, is_decided
from sb3_mobile.data.collector import Collector
from sb3_mobile.data.spaces import make_zero_actions
from sb3_mobile.data.transitions import ActionSource
from sb3_mobile.mobile.learner import Learner
from sb3_mobile.mobile.selection import AssessedPolicy, PolicySelector
from sb3_mobile.planning.expert_dataset import ExpertDataset
from sb3_mobile.planning.normalized_policy import Actor
from sb3_mobile.planning.weight_transforms import Weights

CANDIDATE = "candidate"
COUNTERS = "step_count", "screening_step_count", "episode_count", "success_count", "last_episode_length"


@dataclass
class Candidate:
    """A frozen policy. One screening episode decides whether it takes the test, on fresh episodes."""

    weights: Weights
    timestep: int
    screening_count: int = 1
    episodes: list[ObservedEpisode] = field(default_factory=list)
    is_confirmation: bool = False
    """Whether the episode adds to the score of the best policy so far."""

    @property
    def is_under_test(self) -> bool:
        return len(self.episodes) >= self.screening_count


class Evaluator:
    """Runs baseline and evaluation episodes among the exploring ones, and reports to the selector."""

    MAX_SCREENING_FRACTION = 0.4

    def __init__(
        self,
        collector: Collector,
        learner: Learner,
        selector: PolicySelector,
        may_use_zero_action: bool,
    ) -> None:
        self.collector, self.learner, self.selector, expert = collector, learner, selector, learner.expert
        self.observed, self.may_use_zero_action = expert.observed, may_use_zero_action
        self.recorder = EpisodeRecorder(collector, expert.observed)
        self.candidate: Candidate | None = None
        self.step_count = self.screening_step_count = self.episode_count = self.success_count = 0
        self.last_episode_length = 0
        self._scores: list[EpisodeScore] = []
        self._cached_actor: tuple[Weights, Actor] | None = None
        self.assessor: Assessor
        self.reset_assessor(expert, keeps_baselines=False)

    def reset_assessor(self, expert: ExpertDataset, keeps_baselines: bool) -> None:
        baselines = self.assessor.baselines if keeps_baselines else {}
        observed = expert.observed_indices
        self.assessor = Assessor(expert.demos, observed, expert.time_limit)
        self.assessor.baselines = baselines
        self.value_range = np.full((2, expert.width), np.nan)
        """The raw values that the demonstrations show to be ordinary, or NaN for an unobserved coordinate."""
        self.value_range[:, observed] = self.assessor.value_range
        self.set_candidate(None)

    @property
    def needs_zero_baseline(self) -> bool:
        return self.may_use_zero_action and self.assessor.needs_zero_baseline

    def offer_candidate(self, weights: Weights) -> None:
        """Screen `weights` next, unless a candidate's episodes have begun or the best policy needs more."""
        is_busy = self.candidate and (
            self.candidate.is_under_test or self.recorder.list_env_indices(CANDIDATE)
        )
        if is_busy:
            return
        if best := self.selector.get_unconfirmed_policy():
            self.candidate = Candidate(best.weights, best.timestep, is_confirmation=True)
        else:
            self.candidate = Candidate(weights, self.collector.step_count)

    def set_candidate(self, candidate: Candidate | None) -> None:
        self.candidate, self._scores = candidate, []
        self.recorder.discard_episodes()

    def retest_accepted_policy(self) -> None:
        """The env may have changed since a policy passed, so only new episodes can end a run as converged."""
        policy = self.selector.revoke_acceptance()
        self.set_candidate(Candidate(policy.weights, policy.timestep, screening_count=0) if policy else None)

    def interrupt_episodes(self) -> None:
        """Discard the episodes under way, and restart their test: the longest may be its failures."""
        self.set_candidate(self._get_resumable_candidate())

    def _get_resumable_candidate(self) -> Candidate | None:
        if self.candidate is None or not len(self.recorder):
            return self.candidate
        return replace(self.candidate, episodes=self.candidate.episodes[: self.candidate.screening_count])

    def start_episodes(self, is_warmup_round: bool, may_reset: bool) -> None:
        """Assign the copies of the env that are at an episode's start. Call before each step."""
        recorder, horizon = self.recorder, self.assessor.horizon
        if is_warmup_round:
            controller, open_count = RANDOM, self.collector.env.num_envs
            if (
                sum(len(each.states) - 1 for each in self.assessor.baselines.get(RANDOM, ()))
                >= BASELINE_STEP_COUNT
            ):
                return
        elif self.candidate is None:
            return
        elif not self.candidate.is_under_test:
            controller, open_count = CANDIDATE, self._is_screening_affordable() - len(recorder)
        elif self.needs_zero_baseline:
            controller, open_count, horizon = ZERO, 1 - len(recorder), min(horizon, BASELINE_STEP_COUNT)
        else:
            successes = self._list_test_outcomes()
            required_count = count_required_successes(successes.count(False), self.selector.attempt_number)
            controller, open_count = CANDIDATE, required_count - sum(successes) - len(recorder)
        if open_count <= 0:
            return
        # An episode past the horizon may never end, and an evaluation needs a start.
        is_overdue = (
            not is_warmup_round
            and not len(recorder)
            and self.collector.episode_step_indices.min() >= self.assessor.horizon
        )
        if may_reset and is_overdue:
            self.collector.restart_episodes()
        for env_index in recorder.list_starting_envs()[:open_count]:
            recorder.start_episode(env_index, controller, horizon)

    def override_actions(
        self, features: np.ndarray, actions: np.ndarray, source: ActionSource
    ) -> tuple[np.ndarray, np.ndarray]:
        """Replace the behavior policy's `actions` in evaluation episodes. Also return each one's source."""
        sources = np.full(len(actions), source)
        if indices := self.recorder.list_env_indices(ZERO):
            actions[indices] = make_zero_actions(self.learner.policy.codec.space, len(indices))
            sources[indices] = ActionSource.ZERO_ACTION
        if self.candidate and (indices := self.recorder.list_env_indices(CANDIDATE)):
            actions[indices] = self._predict_actions(self.candidate.weights, features[indices])
            sources[indices] = ActionSource.EVALUATION
        return actions, sources

    def _predict_actions(self, weights: Weights, states: np.ndarray) -> np.ndarray:
        """Without noise, which can hide a failure as well as cause one."""
        if self._cached_actor is None or self._cached_actor[0] is not weights:
            self._cached_actor = weights, self.learner.policy.create_actor(weights)
        return self.learner.policy.codec.denormalize_actions(self._cached_actor[1](states))

    def assess_policy(self, weights: Weights, n_eval_episodes: int | None) -> AssessmentResult:
        """Run the acceptance test at once. The steps are stored, and the next round trains on them."""
        collector, selector, horizon = self.collector, self.selector, self.assessor.horizon
        first_step = collector.step_count
        self.set_candidate(None)
        try:
            if self.needs_zero_baseline:
                self.assessor.run_zero_baseline(collector, self.observed)
            episodes = generate_episodes(
                collector,
                lambda _: self._predict_actions(weights, self.learner.compute_current_features(collector)),
                self.observed,
                horizon,
            )
            result = self.assessor.assess_episodes(episodes, n_eval_episodes, selector.attempt_number)
        finally:
            self.step_count += collector.step_count - first_step
        self.episode_count += result.episode_count
        self.success_count += result.success_count
        # A few successful episodes neither pass the test nor count against an earlier pass.
        if result.passed or result.success_count < result.episode_count:
            selector.review_test(AssessedPolicy(weights, first_step, result))
        elif selector.accepted is None:
            selector.latest = AssessedPolicy(weights, first_step, result)
        return result

    def compute_metrics(self) -> dict[str, float]:
        metrics: dict[str, float] = {
            "imitation/trials": self.episode_count,
            "imitation/trials_passed": self.success_count,
            "assessment/steps": self.step_count,
        }
        if self.selector.latest is not None:
            metrics["assessment/score"] = self.selector.latest.score
        return metrics

    def record_step(self, dones: np.ndarray, has_diverged: bool) -> None:
        candidate_count = len(self.recorder.list_env_indices(CANDIDATE))
        self.step_count += candidate_count + len(self.recorder.list_env_indices(ZERO))
        if self.candidate and not self.candidate.is_under_test:
            self.screening_step_count += candidate_count
        self.recorder.record_step(dones)
        if has_diverged:
            for controller in (RANDOM, ZERO, CANDIDATE):
                self.recorder.end_episodes(controller, terminated=controller == CANDIDATE)
        self._process_episodes()

    def finish_warmup(self) -> None:
        """The random episodes that are under way count as far as they got."""
        self.recorder.end_episodes(RANDOM, terminated=False)
        self._process_episodes()

    def _is_screening_affordable(self) -> bool:
        steps = self.screening_step_count + self.last_episode_length
        return steps <= self.MAX_SCREENING_FRACTION * (self.collector.step_count + self.last_episode_length)

    def _list_test_outcomes(self) -> list[bool]:
        assert self.candidate is not None
        self._scores += map(self.assessor.score_episode, self.candidate.episodes[len(self._scores) :])
        return [score.is_success for score in self._scores[self.candidate.screening_count :]]

    def _process_episodes(self) -> None:
        for controller, episode in self.recorder.pop_finished():
            if controller != ZERO:
                self.last_episode_length = len(episode.states) - 1
            if controller != CANDIDATE:
                self.assessor.add_baseline(controller, episode)
                self._scores.clear()
            elif self.candidate is not None:
                self._add_episode(self.candidate, episode)

    def _add_episode(self, candidate: Candidate, episode: ObservedEpisode) -> None:
        candidate.episodes.append(episode)
        successes, selector, scorer = self._list_test_outcomes(), self.selector, self.assessor.scorer
        self.episode_count += 1
        self.success_count += self._scores[-1].is_success
        result = summarize_scores(scorer, self._scores, selector.attempt_number, candidate.screening_count)
        policy = AssessedPolicy(candidate.weights, candidate.timestep, result)
        if is_finished := candidate.is_confirmation:
            selector.review_confirmation(policy)
        elif not successes:
            is_finished = not selector.review_screening(policy)
        elif is_finished := is_decided(successes, selector.attempt_number):
            selector.review_test(policy)
        else:
            selector.latest = policy
        if is_finished or (not self.needs_zero_baseline and scorer.explain_inconclusive()):
            self.set_candidate(None)
        if candidate.is_confirmation and selector.ema_weights is not None:
            self.set_candidate(Candidate(selector.ema_weights, self.collector.step_count))

    def state_dict(self) -> dict[str, Any]:
        def export_episodes(episodes: list[ObservedEpisode]) -> list[tuple]:
            return list(map(tuple, episodes))

        candidate = self._get_resumable_candidate()
        return {
            "counters": {name: getattr(self, name) for name in COUNTERS},
            "baselines": {name: export_episodes(each) for name, each in self.assessor.baselines.items()},
            "candidate": candidate and vars(candidate) | {"episodes": export_episodes(candidate.episodes)},
        }

    def load_state_dict(self, state: dict[str, Any]) -> None:
        vars(self).update({name: state["counters"][name] for name in COUNTERS})
        for name, episodes in state["baselines"].items():
            for episode in episodes:
                self.assessor.add_baseline(name, ObservedEpisode(*episode))
        if fields := state["candidate"]:
            self.candidate = Candidate(
                **fields | {"episodes": [ObservedEpisode(*each) for each in fields["episodes"]]}
            )

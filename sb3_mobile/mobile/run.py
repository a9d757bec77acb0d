"""The state of a training run, and the paper's Algorithm 2 on it."""

import warnings
from typing import Any

import numpy as np

from sb3_mobile.assessment.result import AssessmentResult
from sb3_mobile.data.collector import Collector
from sb3_mobile.data.spaces import create_action_codec
from sb3_mobile.data.transitions import Transitions
from sb3_mobile.dynamics.feature_detection import FeatureConfig, FeatureDetector
from sb3_mobile.mobile.behavior_policy import BehaviorPolicy
from sb3_mobile.mobile.callbacks import RoundCallbacks
from sb3_mobile.mobile.demonstration_check import DemonstrationCheck
from sb3_mobile.mobile.episode_control import EpisodeControl
from sb3_mobile.mobile.evaluation import Evaluator
from sb3_mobile.mobile.learner import FEATURE_REQUIREMENTS, Learner, LearnerSpec, UnusedFeaturesWarning
from sb3_mobile.mobile.replay_repair import repair_new_steps
from sb3_mobile.mobile.safety_filter import SafetyFilter
from sb3_mobile.mobile.scheduler import RoundMeasurements, TrainingScheduler
from sb3_mobile.mobile.selection import PolicySelector
from sb3_mobile.mobile.stopping import StoppingCriterion, Verdict
from sb3_mobile.mobile.thresholds import export_thresholds, restore_thresholds
from sb3_mobile.nets.features import FeatureMap
from sb3_mobile.nets.randomness import RandomStreams
from sb3_mobile.planning.expert_dataset import ExpertDataset
from sb3_mobile.planning.round_inputs import RoundSettings, TrainingData, TrainingPhase
from sb3_mobile.planning.weight_transforms import Weights, pad_inputs

STATEFUL_COMPONENTS = (
    *("collector", "replay_buffer", "behavior_policy", "learner"),
    *("scheduler", "selector", "evaluator", "safety_filter", "stopping", "demonstration_check"),
)
STORED_FIELDS = "latest_weights", "is_detection_pending", "round_start_step", "is_auto_stopping", "history"


class Run:
    """The paper's settings and the defaults are two configurations of `run_round`."""

    def __init__(
        self,
        collector: Collector,
        spec: LearnerSpec,
        expert: ExpertDataset,
        rng: np.random.Generator,
        check_units: bool,
    ) -> None:
        self.config, self.collector, self.replay_buffer = spec.config, collector, collector.replay_buffer
        self.spec, self.feature_detector = spec, FeatureDetector()
        features = self.config.features.create_feature_map(
            expert.width, create_action_codec(spec.action_space).width
        )
        self.learner = Learner(
            spec, expert, spec.complete_features(features), RandomStreams(collector.seed, 0)
        )
        self.safety_filter = SafetyFilter(collector, self.learner)
        self.behavior_policy = BehaviorPolicy(self.learner.policy.codec, self.config, rng)
        self.episode_control = EpisodeControl(self.config.rounds, collector)
        self.scheduler, self.stopping = (
            TrainingScheduler(self.config, self.learner.supports_off_policy),
            StoppingCriterion(),
        )
        self.selector, self.demonstration_check = PolicySelector(), DemonstrationCheck(check_units)
        # A finite max_noise promises that no action is far from the policy's.
        may_use_zero_action = self.config.rounds.max_noise == np.inf
        self.evaluator = Evaluator(collector, self.learner, self.selector, may_use_zero_action)
        self.latest_weights = self.learner.policy.export_weights()
        """The policy after the last complete round. An interrupted round starts from it again."""
        self._set_features(self.learner.features)
        self.is_detection_pending = True
        self.round_start_step = 0
        self.is_auto_stopping = False
        self.history: list[dict[str, Any]] = []

    def run_round(self, callbacks: RoundCallbacks | None) -> bool:
        """Return False if a callback stopped the round. With no `callbacks`, it takes no real step.

        The numbers are lines of Algorithm 2.
        """
        if callbacks is not None and not self._collect_transitions(callbacks):  # 4, 5
            return False
        self._detect_features()
        learner, replay = self.learner, self.learner.transform_steps(self.replay_buffer.transitions)
        streams = RandomStreams(self.collector.seed, self.scheduler.round_count + 1)
        learner.feature_expert.goal_classifier.fit(replay)
        measurements = None if callbacks is None else self._measure_new_steps(replay, streams)
        settings = self.scheduler.schedule_round(replay, learner.feature_expert, measurements)
        with streams.select_stream("cloning"):
            data = TrainingData.sample_round(replay, learner.feature_expert, settings)
            self._load_latest_policy(data)
            learner.bc_trainer.clone_inferred_actions(data, settings)
        if self.config.planning.updates:
            learner.fit_dynamics(data, streams)  # 6
            learner.update_bonus(data, streams)  # 7
            self.safety_filter.fit_fallback_model(replay, streams)
            with streams.select_stream("optimizer"):
                optimizer = learner.get_optimizer(settings.phase is TrainingPhase.OFF_POLICY)
                optimizer.update_policy(data, settings, learner.bc_trainer.action_std)  # 8, 9
        self.latest_weights = learner.policy.export_weights()
        self.selector.update_ema_weights(
            self.latest_weights, self.collector.step_count, settings.is_initial_round
        )
        self.scheduler.record_round(measurements)
        if measurements is not None:
            self._update_acting_policies()
            self._record_round(measurements, settings)
        return True

    def _collect_transitions(self, callbacks: RoundCallbacks) -> bool:
        callbacks.start_rollout()
        while callbacks.has_budget() and not self._is_round_complete():
            if not callbacks.report_last_step():
                return False
            callbacks.record_step(self._take_step())
        callbacks.end_rollout()
        repair_new_steps(self.collector, self.untrained_step_count, self.evaluator.value_range)
        self.evaluator.finish_warmup()
        self._check_demonstrations()
        return True

    def _take_step(self) -> dict[str, Any]:
        """One real step in every copy of the env, by the behavior policy or a policy under assessment."""
        collector, evaluator, expert = self.collector, self.evaluator, self.learner.expert
        may_reset = self.episode_control.may_reset_for_assessment(expert, self.is_auto_stopping)
        evaluator.start_episodes(
            not self.scheduler.has_policy and not self.behavior_policy.initial_controller, may_reset
        )
        features = self.learner.compute_current_features(collector)
        actions = self.behavior_policy.compute_actions(features)
        outcome = collector.step_envs(
            *evaluator.override_actions(features, actions, self.behavior_policy.source)
        )
        has_diverged = self.episode_control.detect_divergence(expert)
        evaluator.record_step(outcome["dones"], has_diverged)
        if has_diverged:
            collector.truncate_episode()
            outcome["dones"] = np.array([True])
        return outcome

    def _is_round_complete(self) -> bool:
        length, count = self.scheduler.get_round_length(self.round_start_step), self.untrained_step_count
        if self.episode_control.must_finish_episode(self.learner.expert, length):
            return False
        return count >= length or (self.is_auto_stopping and self.selector.accepted is not None and count > 0)

    def _detect_features(self) -> None:
        """Decide whether the learner needs history or continuous rotations. If so, it starts afresh."""
        is_conclusive = len(self.replay_buffer) >= self.feature_detector.CONCLUSIVE_STEP_COUNT
        if not self.is_detection_pending or (self.scheduler.round_count and not is_conclusive):
            return
        self.is_detection_pending = not is_conclusive
        replay, expert = self.replay_buffer.transitions, self.learner.expert
        features = self.feature_detector.detect_features(
            self.config.features, replay, expert.pairs, expert.observed_indices, self.learner.policy.codec
        )
        if self.spec.supports_features:
            self._set_features(features)
        elif not features.is_identity:
            warnings.warn(
                f"This env appears to need {FeatureConfig.from_feature_map(features)}, but "
                f"{FEATURE_REQUIREMENTS}. Training continues on the plain observations.",
                UnusedFeaturesWarning,
                stacklevel=2,
            )

    def _set_features(self, features: FeatureMap) -> None:
        if (features := self.spec.complete_features(features)) != self.learner.features:
            streams = RandomStreams(self.collector.seed, 0)
            self.learner = Learner(self.spec, self.learner.expert, features, streams)
            self.evaluator.learner = self.safety_filter.learner = self.learner
            self.latest_weights = self.learner.policy.export_weights()
            self.scheduler = TrainingScheduler(self.config, self.learner.supports_off_policy)
            self.behavior_policy.actor = self.safety_filter.fitted_range = (
                self.safety_filter.fallback_model
            ) = None
            self.selector.clear_scores(keeps_policy=False)
            self.evaluator.set_candidate(None)
        has_limits = self.spec.constraints is not None or features.max_action_change is not None
        self.collector.step_filter = self.safety_filter if has_limits else None

    def _measure_new_steps(self, replay: Transitions, streams: RandomStreams) -> RoundMeasurements:
        expert = self.learner.feature_expert
        with streams.select_stream("metrics"):
            count = self.untrained_step_count
            metrics = self.learner.compute_model_metrics(replay, count) if self.scheduler.round_count else {}
        distance = expert.distance(replay.next_states[-self.collector.step_count :, expert.observed])
        return RoundMeasurements(
            self.round_start_step,
            distance,
            self.selector.successes,
            self.evaluator.success_count,
            metrics,
            self.selector.scores,
            self.selector.is_improving(),
            self.stopping.compute_relative_improvement(),
        )

    def _load_latest_policy(self, data: TrainingData) -> None:
        if not self.scheduler.round_count:
            self.learner.policy.fit_input_statistics(data)
        if self.scheduler.has_policy:
            self.learner.policy.load_weights(self.latest_weights)

    def _update_acting_policies(self) -> None:
        is_on_policy = self.config.rounds.on_policy
        if self.scheduler.has_policy or is_on_policy:
            replay = self.replay_buffer.transitions if len(self.replay_buffer) else None
            self.behavior_policy.set_policy(self.latest_weights, self.learner, replay)
        # On-policy collection is interrupted by assessment only if the run must stop by itself.
        weights = self.latest_weights if is_on_policy else self.selector.ema_weights
        if weights and not self.scheduler.is_initial_round and (self.is_auto_stopping or not is_on_policy):
            self.evaluator.offer_candidate(weights)

    def _record_round(self, measurements: RoundMeasurements, settings: RoundSettings) -> None:
        collector, metrics = self.collector, dict(measurements.model_metrics)
        self.round_start_step, distance = collector.step_count, self.learner.feature_expert.distance
        self.stopping.record_round(collector.step_count, measurements.distance)
        if "model/information_gain" in metrics and self.history:
            metrics["model/information_gain"] += self.history[-1].get("model/information_gain", 0)
        if np.isfinite(improvement := self.stopping.compute_relative_improvement()):
            metrics["imitation/distance_improvement"] = improvement
        self.history.append(
            {"steps": collector.step_count}
            | metrics
            | self.evaluator.compute_metrics()
            | self.safety_filter.compute_metrics()
            | {
                "assessment/passed": int(self._is_selector_active and self.selector.accepted is not None),
                "training/phase": str(settings.phase),
                "training/reason": settings.reason,
                "training/selected_policy": self.selector.describe_selection()
                if self._is_selector_active
                else "latest",
                "imitation/distance": measurements.distance,
                "imitation/distance_between_demos": distance.between_demonstrations,
                "imitation/planning_in_full": int(settings.phase is not TrainingPhase.CLONING),
                "imitation/failing": int(settings.mean_steps_to_failure < np.inf),
                "rollout/noise": self.behavior_policy.noise,
                "rollout/resets": collector.reset_count,
                "rollout/early_ends": collector.termination_count,
                "rollout/abandoned": collector.truncation_count,
            }
        )

    def _check_demonstrations(self) -> None:
        labels = self.evaluator.assessor.labels
        self.demonstration_check.check_demonstrations(self.collector, self.learner.expert, labels)

    @property
    def untrained_step_count(self) -> int:
        return self.collector.step_count - self.round_start_step

    @property
    def _is_selector_active(self) -> bool:
        """With `select=False` the latest policy is returned, unless a plain `learn()` has converged."""
        return self.config.select or (self.is_auto_stopping and self.selector.accepted is not None)

    def get_selected_weights(self) -> Weights:
        if self._is_selector_active:
            return self.selector.get_selected_weights() or self.latest_weights
        return self.latest_weights

    def compute_verdict(self) -> Verdict | None:
        verdict = self.stopping.compute_verdict(self.evaluator, self.demonstration_check.mismatch is not None)
        accepted = self.selector.accepted
        is_returned = accepted is not None and accepted.weights is self.get_selected_weights()
        return None if verdict == "converged" and not is_returned else verdict

    def resume_collection(self, is_auto_stopping: bool) -> None:
        """Prepare for real steps. The env may have been used since the last one, so it is reset."""
        self.is_auto_stopping = is_auto_stopping
        self.collector.restart_episodes()
        self.evaluator.interrupt_episodes()
        if is_auto_stopping:
            self.evaluator.retest_accepted_policy()
        if len(self.replay_buffer):
            self._check_demonstrations()
            if not self.scheduler.round_count and not self.collector.step_count:
                self.run_round(None)  # Added experience replaces the warm-up round.
        self._update_acting_policies()

    def assess_selected_policy(self, n_eval_episodes: int | None) -> AssessmentResult:
        first_step = self.collector.step_count
        try:
            return self.evaluator.assess_policy(self.get_selected_weights(), n_eval_episodes)
        finally:
            if not (self.scheduler.has_policy or self.config.rounds.on_policy):
                self.round_start_step += self.collector.step_count - first_step  # The warm-up is still due.

    def set_initial_policy(self, weights: Weights, features: FeatureMap | None) -> None:
        """`features` are those of a trained policy that has any. A plain one ignores a configured history."""
        self._set_features(features or self.learner.features)
        if features is None and self.learner.features.frame_width != self.learner.features.state_width:
            raise ValueError(
                "A trained policy that reads raw angles can't be combined with config.features.angles."
            )
        if not self.learner.features.is_identity:
            weights = pad_inputs(self.learner.policy.network, weights, self.learner.features.width)
        self.latest_weights = self.selector.ema_weights = weights
        self.scheduler.is_warm_started, self.is_detection_pending = True, False

    def change_expert(self, expert: ExpertDataset, check_units: bool) -> None:
        """Keep the policy and the baseline episodes, and clear every score."""
        self.learner.set_expert(expert)
        self.demonstration_check.is_pending = check_units
        self._clear_scores(keeps_baselines=True)

    def change_env(self) -> None:
        """Keep the policy, and clear every score and baseline episode."""
        self.demonstration_check.env_change_step = self.collector.step_count
        self._clear_scores(keeps_baselines=False)

    def change_limits(self) -> None:
        """A pass under other constraints, or another `max_action_change`, says nothing about these."""
        self._clear_scores(keeps_baselines=True)

    def _clear_scores(self, keeps_baselines: bool) -> None:
        self.selector.clear_scores(keeps_policy=True)
        self.evaluator.reset_assessor(self.learner.expert, keeps_baselines)
        self.stopping.load_state_dict({"timesteps": [], "distances": []})
        self.scheduler.min_distance, self.demonstration_check.mismatch = np.inf, None

    def state_dict(self) -> dict[str, Any]:
        state = {name: getattr(self, name).state_dict() for name in STATEFUL_COMPONENTS}
        return (
            state
            | {name: getattr(self, name) for name in STORED_FIELDS}
            | {"features": self.learner.features, "thresholds": export_thresholds(self)}
        )

    def load_state_dict(self, state: dict[str, Any]) -> None:
        configured = self.learner.features
        stored = state["features"] or FeatureMap(configured.state_width, configured.action_width)
        self._set_features(stored)
        if self.learner.features.width != stored.width or not self.config.features.is_satisfied_by(stored):
            raise ValueError(
                f"This run's models were built for {FeatureConfig.from_feature_map(stored)}, so it "
                "can't load with other features or a first max_action_change. Start from it with "
                "MobILE(env, demos, policy=model)."
            )
        for name in STATEFUL_COMPONENTS:
            getattr(self, name).load_state_dict(state[name])
        restore_thresholds(self, state["thresholds"])
        vars(self).update({name: state[name] for name in STORED_FIELDS})

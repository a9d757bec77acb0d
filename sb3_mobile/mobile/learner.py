"""The learnt components of a run, and their construction. They see real steps, and never an env."""

import warnings
from dataclasses import dataclass, replace
from typing import Any

import numpy as np
import torch
from gymnasium import spaces
from sb3_contrib import TRPO
from stable_baselines3.common.base_class import BaseAlgorithm
from stable_baselines3.common.on_policy_algorithm import OnPolicyAlgorithm

from sb3_mobile.data.collector import Collector
from sb3_mobile.data.encoding import StateEncoder
from sb3_mobile.data.transitions import StatePairs, Transitions
from sb3_mobile.dynamics import (
    Dynamics,
    GaussianEnsemble,
    InverseModel,
    LearntTermination,
    PairConfig,
    ReluPair,
    Termination,
)
from sb3_mobile.envs.adapters import ComponentAdapter, DynamicsAdapter, TerminationAdapter
from sb3_mobile.envs.reward_terms import BonusTerm, GoalTerm, ImitationTerm, RewardTerm
from sb3_mobile.envs.world_model import WorldModel
from sb3_mobile.mobile.config import MobILEConfig
from sb3_mobile.mobile.constraints import StateConstraints
from sb3_mobile.nets.features import FeatureMap
from sb3_mobile.nets.layers import compute_std, to_tensor
from sb3_mobile.nets.randomness import RandomStreams, seed_global_generators
from sb3_mobile.planning.cloning import BCTrainer
from sb3_mobile.planning.config import PaperPlanningConfig, PlanningConfig
from sb3_mobile.planning.default_optimizer import DefaultOptimizer
from sb3_mobile.planning.expert_dataset import ExpertDataset
from sb3_mobile.planning.off_policy_optimizer import OffPolicyOptimizer
from sb3_mobile.planning.optimizer import PolicyOptimizer, SB3Optimizer
from sb3_mobile.planning.paper_optimizer import PaperOptimizer
from sb3_mobile.planning.policy_spec import PolicySpec
from sb3_mobile.planning.round_inputs import TrainingData
from sb3_mobile.rewards import (
    Bonus,
    DisagreementBonus,
    Discriminator,
    MMDConfig,
    MMDDiscriminator,
    NeuralDiscriminator,
)

STATEFUL_COMPONENTS = "dynamics", "termination", "bonus", "imitation", "bc_trainer", "optimizer"
FEATURE_REQUIREMENTS = (
    "features need an on-policy planner, the standard policy class and no custom components"
)


class UnusedFeaturesWarning(UserWarning):
    """The env has a delay, hidden state or a wrapping angle, which this run's arguments can't use."""


class SlowPlannerWarning(UserWarning):
    """A custom component prevents pathwise gradients."""


@dataclass(frozen=True)
class CustomComponents:
    """The user's own objects. Each None stands for the built-in one."""

    dynamics: Dynamics | None = None
    bonus: Bonus | None = None
    discriminator: Discriminator | None = None
    termination: Termination | None = None


@dataclass(frozen=True)
class LearnerSpec:
    """Everything but the demonstrations that a `Learner` is built from."""

    config: MobILEConfig
    action_space: spaces.Space
    encoder: StateEncoder
    components: CustomComponents
    planner: type[BaseAlgorithm]
    planner_kwargs: dict[str, Any]
    policy_spec: PolicySpec
    device: torch.device
    constraints: StateConstraints | None = None

    @property
    def supports_features(self) -> bool:
        """Custom components and extractors are written for the env's own states."""
        has_custom_component = any(each is not None for each in vars(self.components).values())
        kwargs = self.policy_spec.kwargs | self.planner_kwargs.get("policy_kwargs", {})
        has_custom_policy = self.policy_spec.policy_class is not None
        return issubclass(self.planner, OnPolicyAlgorithm) and not (
            has_custom_component or has_custom_policy or "features_extractor_class" in kwargs
        )

    def complete_features(self, features: FeatureMap) -> FeatureMap:
        """Add the limit on an action's change, which needs the last action, and check the result."""
        if (limit := self.config.rounds.max_action_change) is not None:
            if not isinstance(self.action_space, spaces.Box):
                raise ValueError(f"max_action_change needs Box actions, not {self.action_space}.")
            features = replace(
                features, action_history=max(1, features.action_history), max_action_change=limit
            )
        if not (features.is_identity or self.supports_features):
            raise ValueError(
                f"History, angles and max_action_change are unavailable: {FEATURE_REQUIREMENTS}."
            )
        return features


class Learner:
    """The world model, the BC trainer and the policy optimizer. Their states are `features`' rows."""

    BONUS_SAMPLE_COUNT = 8192

    def __init__(
        self, spec: LearnerSpec, expert: ExpertDataset, features: FeatureMap, streams: RandomStreams
    ) -> None:
        config, width = spec.config, features.width
        if config.rounds.on_policy and not issubclass(spec.planner, OnPolicyAlgorithm):
            raise ValueError(
                f"on_policy=True needs an on-policy planner, which {spec.planner.__name__} is not."
            )
        self.features, self.constraints, self._encoder = features, spec.constraints, spec.encoder
        self.set_expert(expert)
        with streams.select_stream("world_model"):
            self._build_adapters(spec)
        planning, terms = self._resolve_planning_config(spec), list[RewardTerm]([self.bonus, self.imitation])
        if isinstance(planning, PlanningConfig):
            terms.insert(
                0, GoalTerm(lambda states: self.feature_expert.goal_classifier(states), planning.sizes[2])
            )
        self.world_model = WorldModel(self.dynamics, self.termination, terms, spec.device)
        with streams.select_stream("inverse_model"):
            inverse_model = config.cloning and InverseModel(width, spec.action_space, config.cloning.inverse)
        optimizer_class: Any = DefaultOptimizer if isinstance(planning, PlanningConfig) else PaperOptimizer
        with streams.select_stream("optimizer"):
            self.optimizer: SB3Optimizer = optimizer_class(
                self.world_model,
                self.imitation,
                width,
                planning,
                spec.planner,
                spec.planner_kwargs,
                spec.policy_spec,
            )
        self.policy = self.optimizer.policy
        self.off_policy_optimizer: OffPolicyOptimizer | None = None
        """Constructed when it is first needed."""
        self.supports_off_policy = self._check_off_policy_support(spec)
        self.bc_trainer = BCTrainer(
            config.cloning,
            inverse_model.to(spec.device) if inverse_model else None,
            self.policy,
            getattr(planning, "noise", 0),
            self.dynamics.ensemble if planning.pathwise else None,
        )

    def set_expert(self, expert: ExpertDataset) -> None:
        self.expert, self.feature_expert = expert, expert.apply_features(self.features)

    def _build_adapters(self, spec: LearnerSpec) -> None:
        config, custom, expert = spec.config, spec.components, self.feature_expert
        dynamics = custom.dynamics or (
            ReluPair(expert.width, spec.action_space, config.ensemble)
            if isinstance(config.ensemble, PairConfig)
            else GaussianEnsemble(expert.width, spec.action_space, config.ensemble)
        )
        termination = custom.termination or LearntTermination(expert.width)
        discriminator = custom.discriminator or (
            MMDDiscriminator(expert.demos.width, config.discriminator)
            if isinstance(config.discriminator, MMDConfig)
            else NeuralDiscriminator(expert.demos.width, config.discriminator)
        )
        bonus, weight = (
            custom.bonus or DisagreementBonus(config.planning.bonus_quantile),
            config.planning.bonus_weight,
        )
        self.dynamics = DynamicsAdapter(dynamics, spec.action_space, spec.encoder)
        self.dynamics.features = self.features if self.features.history_length else None
        self.termination = TerminationAdapter(termination, spec.encoder)
        self.termination.find_violations = self.find_violations if self.constraints else None
        self.bonus = BonusTerm(bonus, weight, spec.encoder)
        self.imitation = ImitationTerm(discriminator, 1 - weight, expert.observed, expert.encoder)
        for adapter in (self.dynamics, self.termination, self.bonus, self.imitation):
            adapter.move_to_device(spec.device)

    def _resolve_planning_config(self, spec: LearnerSpec) -> PlanningConfig | PaperPlanningConfig:
        planning, space = spec.config.planning, spec.action_space
        if isinstance(planning, PaperPlanningConfig):
            return planning
        # With one action, sampled returns are precise enough, and they escape local optima.
        is_pathwise = issubclass(spec.planner, TRPO) and isinstance(space, spaces.Box) and space.low.size > 1
        adapters: list[ComponentAdapter] = [self.dynamics, self.imitation, self.bonus]
        obstacles = [
            f"the {adapter.label} has no {adapter.array_method}_tensors method of its own"
            for adapter in adapters
            if not adapter.is_differentiable
        ]
        if is_pathwise and getattr(spec.planner, "collect_rollouts", None) is not TRPO.collect_rollouts:
            obstacles.append(f"{spec.planner.__name__} overrides collect_rollouts")
        if is_pathwise and obstacles and planning.pathwise and planning.updates:
            warnings.warn(
                f"Planning uses sampled returns, which need more real steps than pathwise gradients, because "
                f"{' and '.join(obstacles)}. PlanningConfig(pathwise=False) silences this.",
                SlowPlannerWarning,
                stacklevel=5,
            )
        planning = replace(planning, pathwise=planning.pathwise and is_pathwise and not obstacles)
        return planning.resolve_sizes(self.expert.time_limit)

    def _check_off_policy_support(self, spec: LearnerSpec) -> bool:
        name = getattr(spec.config.planning, "optimizer", "trpo")
        is_supported = (
            isinstance(spec.action_space, spaces.Box)
            and issubclass(spec.planner, TRPO)
            and all(adapter.is_differentiable for adapter in (self.dynamics, self.imitation, self.bonus))
            and not spec.config.rounds.on_policy
        )
        if name == "sac_svg" and not is_supported:
            raise ValueError(
                "The sac_svg planner needs Box actions, differentiable components and on_policy=False."
            )
        return is_supported and name != "trpo" and spec.config.planning.updates > 0

    def get_optimizer(self, is_off_policy: bool) -> PolicyOptimizer:
        if is_off_policy and self.off_policy_optimizer is None:
            self.off_policy_optimizer = OffPolicyOptimizer(
                self.world_model, self.imitation, self.bonus, self.policy, self.optimizer.config
            )
        return self.off_policy_optimizer or self.optimizer

    def transform_steps(self, steps: Transitions) -> Transitions:
        return self.features.transform_steps(steps, self.policy.codec)

    def compute_current_features(self, collector: Collector) -> np.ndarray:
        """Return the features of each copy of the env's current state."""
        return self._compute_features(collector, collector.states, "next_states")

    def compute_previous_features(self, collector: Collector) -> np.ndarray:
        return self._compute_features(collector, collector.previous_states, "states")

    def _compute_features(self, collector: Collector, states: np.ndarray, last_step_field: str) -> np.ndarray:
        features, step_indices = self.features, collector.episode_step_indices
        if features.is_identity:
            return states
        rows = features.create_initial_features(features.compute_frames(to_tensor(states))).numpy()
        if not (features.history_length and step_indices.any()):
            return rows
        steps = self.transform_steps(
            collector.replay_buffer.get_latest_steps((features.history_length + 1) * len(rows))
        )
        return np.where(step_indices[:, None] > 0, getattr(steps, last_step_field)[-len(rows) :], rows)

    def find_violations(self, features: torch.Tensor) -> np.ndarray:
        assert self.constraints is not None
        states = self.features.decode_states(features.numpy(force=True))
        return self.constraints.find_violations(self._encoder.decode_states(states))

    def score_pairs(self, pairs: StatePairs) -> np.ndarray:
        """Return the imitation reward of encoded states."""
        frames = (
            self.features.compute_frames(to_tensor(rows)).numpy()
            for rows in (pairs.states, pairs.next_states)
        )
        return self.imitation.score_pairs(StatePairs(*frames), self.world_model.device)

    def fit_dynamics(self, data: TrainingData, streams: RandomStreams) -> None:
        with streams.select_stream("dynamics"):
            self.dynamics.fit(data.replay, data.expert.pairs.states, data.expert.observed)
        with streams.select_stream("termination"):
            self.termination.fit(data.replay, data.expert_pairs.states)

    def update_bonus(self, data: TrainingData, streams: RandomStreams) -> None:
        with streams.select_stream("bonus"):
            steps = data.replay.at_most(self.BONUS_SAMPLE_COUNT)
            self.bonus.update_bonus(self.world_model.predict_real_steps(steps))

    @torch.no_grad()
    def compute_model_metrics(self, replay: Transitions, new_step_count: int) -> dict[str, float]:
        """Measure the fitted models on steps that they have not been trained on."""
        metrics, new_steps = {}, replay[-new_step_count:]
        if self.bc_trainer.inverse_model is not None:
            metrics["model/inverse_error"] = self.bc_trainer.inverse_model.compute_error(new_steps)
        if self.optimizer.config.updates:
            predictions = self.world_model.predict_real_steps(new_steps)
            errors = np.abs(predictions.next_states.numpy(force=True) - new_steps.next_states)
            metrics["model/error"] = float((errors / compute_std(replay.next_states - replay.states)).mean())
            metrics["model/bonus"] = float(self.bonus.compute_rewards(predictions).mean())
            metrics["model/information_gain"] = float(predictions.uncertainty.square().clamp(max=1).sum())
            metrics["imitation/reward"] = float(
                self.imitation.score_pairs(new_steps, self.world_model.device).mean()
            )
        return metrics

    def state_dict(self) -> dict[str, Any]:
        state = {name: getattr(self, name).state_dict() for name in STATEFUL_COMPONENTS}
        return state | {
            "off_policy_optimizer": self.off_policy_optimizer and self.off_policy_optimizer.state_dict()
        }

    def load_state_dict(self, state: dict[str, Any]) -> None:
        for name in STATEFUL_COMPONENTS:
            getattr(self, name).load_state_dict(state[name])
        if state["off_policy_optimizer"] is not None and self.supports_off_policy:
            with seed_global_generators(np.random.default_rng(0)):
                self.get_optimizer(is_off_policy=True).load_state_dict(state["off_policy_optimizer"])

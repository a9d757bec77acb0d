"""The interface of a policy optimizer, and the base of those that run an SB3 algorithm in the model."""

import warnings
from abc import ABC, abstractmethod
from typing import Any

import numpy as np
from stable_baselines3 import SAC, TD3
from stable_baselines3.common.base_class import BaseAlgorithm
from stable_baselines3.common.logger import Logger
from stable_baselines3.common.on_policy_algorithm import OnPolicyAlgorithm
from stable_baselines3.common.vec_env import VecEnv

from sb3_mobile.envs import ModelVecEnv
from sb3_mobile.envs.reward_terms import ImitationTerm
from sb3_mobile.envs.standardized import StandardizedVecEnv
from sb3_mobile.envs.world_model import WorldModel
from sb3_mobile.envs.wrappers import AddedReward
from sb3_mobile.nets.layers import Standardizer
from sb3_mobile.planning.config import PaperPlanningConfig, PlanningConfig
from sb3_mobile.planning.normalized_policy import Actor, NormalizedPolicy
from sb3_mobile.planning.policy_spec import PolicySpec
from sb3_mobile.planning.round_inputs import RoundSettings, TrainingData


class PolicyOptimizer(ABC):
    """Lines 8 and 9 of Algorithm 2, alternating. It owns its critics, its action noise and its heuristics."""

    policy: NormalizedPolicy

    @abstractmethod
    def update_policy(self, data: TrainingData, settings: RoundSettings, action_std: float) -> None:
        """:param action_std: of the expert's inferred actions, in half action ranges"""

    def create_exploration_actor(self, rng: np.random.Generator) -> Actor | None:
        """Return the stochastic actor for real steps, or None for the policy with additive noise."""
        return None

    @abstractmethod
    def state_dict(self) -> dict[str, Any]: ...

    @abstractmethod
    def load_state_dict(self, state: dict[str, Any]) -> None: ...


class SB3Optimizer[Config: (PlanningConfig, PaperPlanningConfig)](PolicyOptimizer):
    """An SB3 algorithm on a `ModelVecEnv` with one wrapper for each reward term."""

    def __init__(
        self,
        world_model: WorldModel,
        imitation: ImitationTerm,
        width: int,
        config: Config,
        algorithm_class: type[BaseAlgorithm],
        algorithm_kwargs: dict[str, Any],
        policy_spec: PolicySpec,
    ) -> None:
        _check_algorithm(algorithm_class, algorithm_kwargs)
        self.config: Config = config
        self.world_model, self.imitation, codec = world_model, imitation, world_model.dynamics.codec
        env_count, _, gamma = config.sizes
        self.model_env = ModelVecEnv(world_model, np.zeros((1, width)), codec.space, n_envs=env_count)
        env: VecEnv = self.model_env
        for term in reversed(world_model.reward_terms):
            env = AddedReward(env, term)
        scale = Standardizer(width).to(world_model.device)
        self.env = StandardizedVecEnv(env, scale, self._get_reward_scale())
        constructor: Any
        constructor, defaults = self._configure_algorithm(algorithm_class)
        kwargs = defaults | algorithm_kwargs
        self.policy_kwargs = kwargs.pop("policy_kwargs", {}) | policy_spec.kwargs
        with warnings.catch_warnings():
            # The paper's batch sizes leave a short mini-batch, and SB3 advises against MLPs on a GPU.
            warnings.filterwarnings("ignore", "You have specified a mini-batch size|You are trying to run")
            self.algorithm: BaseAlgorithm = constructor(
                policy_spec.get_policy_class(algorithm_class, env.observation_space),
                self.env,
                gamma=gamma,
                policy_kwargs=dict(self.policy_kwargs),
                device=world_model.device,
                **kwargs,
            )
        self.algorithm.set_logger(Logger(None, []))
        self._finish_setup()
        self.policy = NormalizedPolicy(self.algorithm.policy, scale, codec)

    def _get_reward_scale(self) -> float:
        return 1.0

    @abstractmethod
    def _configure_algorithm(self, base: type[BaseAlgorithm]) -> tuple[type[BaseAlgorithm], dict[str, Any]]:
        """Return the class to construct in place of `base`, and its default keyword arguments."""

    @abstractmethod
    def _finish_setup(self) -> None:
        """Apply the settings that SB3 has no keyword for."""

    def state_dict(self) -> dict[str, Any]:
        return {
            "scale": self.policy.scale.state_dict(),
            "parameters": self.algorithm.get_parameters(),
            "temperature": getattr(self.algorithm, "log_ent_coef", None),
        }

    def load_state_dict(self, state: dict[str, Any]) -> None:
        self.policy.scale.load_state_dict(state["scale"])
        self.algorithm.set_parameters(state["parameters"], device=self.world_model.device)
        if (temperature := getattr(self.algorithm, "log_ent_coef", None)) is not None:
            temperature.data.copy_(state["temperature"])


def _check_algorithm(algorithm_class: type[BaseAlgorithm], kwargs: dict[str, Any]) -> None:
    if reserved := {"gamma", "seed", "device"} & set(kwargs):
        raise ValueError(
            f"planner_kwargs can't set {sorted(reserved)}. gamma is in PlanningConfig, and the others "
            "are arguments of MobILE."
        )
    if kwargs.get("use_sde"):
        raise ValueError("MobILE sets the planner's noise itself, so it can't take use_sde=True.")
    if not issubclass(algorithm_class, OnPolicyAlgorithm | SAC | TD3):
        raise ValueError(
            f"The planner must be on-policy, SAC or TD3, which {algorithm_class.__name__} is not."
        )

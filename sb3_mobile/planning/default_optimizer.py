"""The default policy optimizer: many short imagined episodes per update, with any supported SB3 algorithm."""

import math
from dataclasses import dataclass
from typing import Any

import torch
from sb3_contrib import TRPO
from stable_baselines3 import PPO, SAC
from stable_baselines3.common.base_class import BaseAlgorithm
from stable_baselines3.common.off_policy_algorithm import OffPolicyAlgorithm

from sb3_mobile.data.spaces import BoxActions
from sb3_mobile.data.transitions import StatePairs
from sb3_mobile.planning.config import PlanningConfig
from sb3_mobile.planning.discriminator_sampler import DiscriminatorSampler
from sb3_mobile.planning.optimizer import SB3Optimizer
from sb3_mobile.planning.pathwise import PathwiseEstimator
from sb3_mobile.planning.round_inputs import RoundSettings, TrainingData, TrainingPhase
from sb3_mobile.planning.trpo import SampledFisherTRPO


@dataclass(frozen=True)
class TrainingPhaseConfig:
    """Factors on the configured number of updates, KL limit and action noise."""

    update_count_scale: float
    target_kl_scale: float
    discrete_target_kl_scale: float
    noise_scale_range: tuple[float, float]


class DefaultOptimizer(SB3Optimizer[PlanningConfig]):
    # While cloning still improves the policy, the model is too inaccurate to add to it. Once cloning has
    # matched the expert, the reward is mostly noise, and full steps would only add variance.
    CLONING_PHASE = TrainingPhaseConfig(1 / 3, 0.3, 0.1, (0.25, 0.5))
    # Planning under large noise gives robustness. Small noise gives precision, once failures stop.
    EARLY_TERMINATION_PHASE = TrainingPhaseConfig(1.8, 2.5, 1, (1.3, 1.3))
    FINE_TUNING_PHASE = TrainingPhaseConfig(1, 3, 1, (0.25, 0.5))
    # `PlanningConfig.updates` applies to a round of this length, and scales with the square root of it.
    REFERENCE_ROUND_LENGTH = 1000
    # The KL limit decays by this fraction within a round, so that its last updates add little noise.
    TARGET_KL_DECAY = 0.85
    # Rewards are scaled so that values lie in [0, this], whatever the discount.
    MAX_VALUE = 5.0
    # Per unit of reward. With much less, the actor saturates at a bound and stops exploring.
    SAC_TEMPERATURE = 0.1

    def update_policy(self, data: TrainingData, settings: RoundSettings, action_std: float) -> None:
        phase = {
            TrainingPhase.CLONING: self.CLONING_PHASE,
            TrainingPhase.EARLY_TERMINATION: self.EARLY_TERMINATION_PHASE,
            TrainingPhase.FINE_TUNING: self.FINE_TUNING_PHASE,
        }[settings.phase]
        length_scale = (settings.round_length / self.REFERENCE_ROUND_LENGTH) ** 0.5
        update_count = math.ceil(self.config.updates * length_scale * phase.update_count_scale)
        is_continuous = isinstance(self.policy.codec, BoxActions)
        kl_scale = phase.target_kl_scale if is_continuous else phase.discrete_target_kl_scale
        noise = self.config.noise * action_std
        self.model_env.starts = self.sampler.start_round(data, self.config)
        if isinstance(self.algorithm, OffPolicyAlgorithm) and self.algorithm.replay_buffer is not None:
            self.algorithm.replay_buffer.reset()  # Its steps came from an earlier model.
        for index in range(update_count):
            self._update_discriminator()
            self.policy.clip_action_std(*(scale * noise for scale in phase.noise_scale_range))
            self._take_policy_step(kl_scale * (1 - self.TARGET_KL_DECAY * index / update_count))

    def _update_discriminator(self) -> None:
        """Also relabel the rewards that an off-policy algorithm has stored."""
        buffer, device = getattr(self.algorithm, "replay_buffer", None), self.world_model.device
        if buffer is None or not (size := buffer.size()):
            self.imitation.update_discriminator(*self.sampler.sample_steps())
            return
        stored = (
            torch.from_numpy(rows[:size]).flatten(0, 1)
            for rows in (buffer.observations, buffer.next_observations)
        )
        pairs = StatePairs(
            *(self.policy.scale.restore_units(rows.to(device)).numpy(force=True) for rows in stored)
        )
        previous_rewards = self.imitation.score_pairs(pairs, device)
        self.imitation.update_discriminator(*self.sampler.sample_steps())
        changes = self.imitation.score_pairs(pairs, device) - previous_rewards
        buffer.rewards[:size] += self.env.reward_scale * self.imitation.weight * changes.reshape(size, -1)

    def _take_policy_step(self, target_kl_scale: float) -> None:
        algorithm, (env_count, step_count, _) = self.algorithm, self.config.sizes
        if isinstance(algorithm, TRPO):
            algorithm.target_kl = self._target_kl * target_kl_scale
            if self.config.pathwise:
                steps = self.estimator.fill_rollout_buffer(
                    algorithm, self.policy, self.world_model, self.model_env.starts, self.env.reward_scale
                )
                self.sampler.record_imagined_steps(steps)
                algorithm.train()
                return
        algorithm._last_obs = None
        algorithm.learn(env_count * step_count, log_interval=None, reset_num_timesteps=False)  # type: ignore[arg-type]

    def _get_reward_scale(self) -> float:
        return self.MAX_VALUE * (1 - self.config.sizes[2])

    def _configure_algorithm(self, base: type[BaseAlgorithm]) -> tuple[type[BaseAlgorithm], dict[str, Any]]:
        """These defaults suit large batches of cheap imagined steps. SB3's own suit a few costly ones."""
        env_count, step_count, _ = self.config.sizes
        if issubclass(base, OffPolicyAlgorithm):
            return base, (
                {"ent_coef": self.SAC_TEMPERATURE * self._get_reward_scale()} if issubclass(base, SAC) else {}
            ) | {
                "learning_rate": 2e-3,
                "buffer_size": 2 * env_count * step_count,
                "learning_starts": 0,
                "train_freq": step_count,
                "gradient_steps": 30,
                "tau": 0.05,
                "policy_kwargs": {"net_arch": [64, 64]},
            }
        kwargs = {"n_steps": step_count, "gae_lambda": 0.9, "learning_rate": 2e-3}
        batch_size = env_count * step_count // 16
        if issubclass(base, PPO):
            kwargs |= {"batch_size": batch_size, "n_epochs": 3, "learning_rate": 1e-3}
        if issubclass(base, TRPO):
            kwargs |= {"batch_size": batch_size, "n_critic_updates": 2, "target_kl": 0.01, "cg_max_steps": 10}
            base = SampledFisherTRPO if base is TRPO else type(base.__name__, (base, SampledFisherTRPO), {})
        if self.config.pathwise:
            kwargs |= {"gae_lambda": 0.975, "n_critic_updates": 1}
        return base, kwargs

    def _finish_setup(self) -> None:
        self.sampler, self.estimator = DiscriminatorSampler(), PathwiseEstimator()
        self.model_env.on_step = self.sampler.record_imagined_steps
        self._target_kl = getattr(self.algorithm, "target_kl", 0.0)
        if self.config.pathwise:
            self.algorithm.policy.log_std.requires_grad_(False)  # Action gradients say nothing about it.

    def state_dict(self) -> dict[str, Any]:
        return super().state_dict() | {"imagined_history": [vars(pairs) for pairs in self.sampler.history]}

    def load_state_dict(self, state: dict[str, Any]) -> None:
        super().load_state_dict(state)
        self.sampler.history = [StatePairs(**pairs) for pairs in state["imagined_history"]]

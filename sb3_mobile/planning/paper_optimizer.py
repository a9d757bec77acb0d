"""The policy optimizer of the paper's section C.3.5: TRPO on whole imagined episodes."""

import math
from typing import Any

import numpy as np
import torch
from sb3_contrib import TRPO
from stable_baselines3.common.base_class import BaseAlgorithm
from torch.nn import functional

from sb3_mobile.data.spaces import BoxActions
from sb3_mobile.envs.predictions import PredictedTransitions
from sb3_mobile.planning.config import PaperPlanningConfig
from sb3_mobile.planning.optimizer import SB3Optimizer
from sb3_mobile.planning.round_inputs import RoundSettings, TrainingData
from sb3_mobile.planning.trpo import GaussNewtonTRPO, fill_buffer


class PaperOptimizer(SB3Optimizer[PaperPlanningConfig]):
    """Its episodes are few and long, so only the policy and the dynamics run step by step."""

    # In standard deviations. The paper builds on TRPO code that clips its critic's inputs. Imagined episodes
    # can diverge, and a ReLU critic's extrapolations there would dominate the rewards.
    MAX_CRITIC_INPUT = 5.0

    algorithm: TRPO

    def update_policy(self, data: TrainingData, settings: RoundSettings, action_std: float) -> None:
        self.model_env.starts = data.get_initial_states()
        learner_steps = self.generate_episodes()[0].to_pairs().columns(data.expert.observed)
        self.imitation.update_discriminator(data.expert.pairs, learner_steps)
        for _ in range(self.config.updates):
            self.take_policy_step()

    @torch.no_grad()
    def generate_episodes(self) -> tuple[PredictedTransitions, torch.Tensor]:
        """Return one batch of the policy's steps, and its unclipped unit actions."""
        model, codec, starts, actions = self.world_model, self.policy.codec, self.model_env.starts, []

        def sample_action_features(states: torch.Tensor, _: int) -> torch.Tensor:
            outputs = self.policy.compute_outputs(states)
            if isinstance(codec, BoxActions):
                actions.append(outputs + self.algorithm.policy.log_std.exp() * torch.randn_like(outputs))
                return actions[-1].clamp(-1, 1)
            groups = (outputs - torch.empty_like(outputs).exponential_().log()).split(codec.sizes.tolist(), 1)
            actions.append(torch.stack([group.argmax(dim=1) for group in groups], dim=1))
            return torch.cat(
                list(map(functional.one_hot, actions[-1].T, codec.sizes.tolist(), strict=True)), 1
            ).float()

        first_states = model.sample_starts(starts, self.model_env.num_envs)
        steps = model.generate_rollouts(*first_states, sample_action_features, self.algorithm.n_steps, starts)
        return steps, torch.cat(actions).float()

    def take_policy_step(self) -> None:
        steps, actions = self.generate_episodes()
        buffer, observations = self.algorithm.rollout_buffer, self.policy.scale(steps.states)
        with torch.no_grad():
            shaped_actions = actions.view(-1, *self.env.action_space.shape or ())
            values, log_probs, _ = self.algorithm.policy.evaluate_actions(observations, shaped_actions)
            rewards = self.world_model.compute_rewards(steps)
        is_start = steps.terminated.roll(buffer.n_envs)
        is_start[: buffer.n_envs] = True
        columns = {"rewards": rewards, "episode_starts": is_start, "values": values, "log_probs": log_probs}
        fill_buffer(buffer, observations=observations, actions=actions, **columns)
        # Nothing follows the horizon.
        buffer.compute_returns_and_advantage(torch.zeros(buffer.n_envs), np.ones(buffer.n_envs, bool))
        self.algorithm.train()
        self.policy.clip_action_std(math.exp(self.config.least_log_std), math.inf)

    def _configure_algorithm(self, base: type[BaseAlgorithm]) -> tuple[type[BaseAlgorithm], dict[str, Any]]:
        if base is not TRPO:
            raise ValueError(f"The paper's settings are for TRPO, not {base.__name__}.")
        config, codec = self.config, self.world_model.dynamics.codec
        # The paper's KL divergence is a sum over continuous actions, and SB3's is their mean.
        action_count = codec.width if isinstance(codec, BoxActions) else 1
        return GaussNewtonTRPO, {
            "n_steps": config.horizon,
            "gae_lambda": config.gae_lambda,
            "cg_max_steps": config.cg_steps,
            "cg_damping": config.cg_damping / action_count,
            "target_kl": config.target_kl / action_count,
            "learning_rate": 1e-3,
            "batch_size": 64,
            "n_critic_updates": config.critic_passes,
            "policy_kwargs": {
                "net_arch": {"pi": list(config.policy), "vf": list(config.critic)},
                "optimizer_kwargs": {
                    "eps": config.critic_epsilon,
                    "weight_decay": config.critic_weight_decay,
                },
            },
        }

    def _finish_setup(self) -> None:
        """SB3 gives the actor and the critic one activation, and the paper gives them two."""
        layers, limit = self.algorithm.policy.mlp_extractor.value_net, self.MAX_CRITIC_INPUT
        for index in range(1, len(layers), 2):
            layers[index] = torch.nn.ReLU()
        layers.register_forward_pre_hook(lambda _, inputs: inputs[0].clamp(-limit, limit))

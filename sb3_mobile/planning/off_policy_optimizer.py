"""SAC-SVG (Amos et al., 2021): a soft actor-critic whose actor is trained through a few steps of the model.

It makes one update for each real step, where TRPO makes about one for each hundred. Its own actor is wider
than the user's policy needs to be, and is distilled into that policy after each round.
"""

import copy
import math
from dataclasses import dataclass, replace
from typing import Any

import numpy as np
import torch
from torch import nn
from torch.nn import functional

from sb3_mobile.data.transitions import StatePairs, Transitions
from sb3_mobile.dynamics.inverse import compute_action_loss
from sb3_mobile.envs.predictions import PredictedTransitions
from sb3_mobile.envs.reward_terms import BonusTerm, GoalTerm, ImitationTerm
from sb3_mobile.envs.world_model import WorldModel
from sb3_mobile.nets.cuda_graphs import capture_cuda_graph
from sb3_mobile.nets.fitting import FitConfig, fit_network, sample_recent_indices
from sb3_mobile.nets.layers import Standardizer, to_tensor
from sb3_mobile.planning.actor_critic import SquashedGaussianActor, TwinCritic
from sb3_mobile.planning.config import PlanningConfig
from sb3_mobile.planning.discriminator_sampler import DiscriminatorSampler
from sb3_mobile.planning.normalized_policy import Actor, NormalizedPolicy, compute_policy_outputs
from sb3_mobile.planning.optimizer import PolicyOptimizer
from sb3_mobile.planning.round_inputs import RoundSettings, TrainingData
from sb3_mobile.rewards import NeuralDiscriminator


def compute_soft_returns(
    rewards: torch.Tensor, discounts: torch.Tensor, entropy_bonuses: torch.Tensor, final_values: torch.Tensor
) -> torch.Tensor:
    """Return Q(s_0, a_0) = r_0 + discount_0 (bonus_1 + r_1 + ...), from (steps, n) inputs.

    `entropy_bonuses[t]` belongs to the action after step t, and `final_values` is that last action's value.
    """
    returns = final_values
    for reward, discount, bonus in zip(
        *(reversed(x.unbind()) for x in (rewards, discounts, entropy_bonuses)), strict=True
    ):
        returns = torch.addcmul(reward, discount, returns + bonus)
    return returns


@dataclass(frozen=True)
class _RoundTensors:
    """A round's sample of real steps, and the states that its rollouts start from."""

    states: torch.Tensor
    actions: torch.Tensor
    next_states: torch.Tensor
    discounts: torch.Tensor
    extra_rewards: torch.Tensor
    start_previous_states: torch.Tensor
    start_states: torch.Tensor


class OffPolicyOptimizer(PolicyOptimizer):
    HIDDEN_SIZE, BATCH_SIZE, HORIZON = 256, 128, 3
    GAMMA, LEARNING_RATE, TARGET_RATE = 0.98, 1e-3, 0.01
    INITIAL_TEMPERATURE, TARGET_ENTROPY_PER_ACTION = 0.05, -0.75
    UPDATES_PER_STEP, UPDATES_PER_DISCRIMINATOR_UPDATE = 1.0, 16
    REAL_SAMPLE_COUNT, RECENCY_EXPONENT = 32_768, 6
    # The sigmoid is flat far from the expert, so the reward is the logit, of a smoother discriminator. Where
    # episodes terminate it stays the probability: a negative reward would make terminating attractive.
    LOGIT_SCALE, GRADIENT_PENALTY_SCALE = 0.25, 10.0
    DISTILLATION_FIT_CONFIG = FitConfig(steps=400, learning_rate=3e-3, prior_rows=0)
    DISTILLATION_SAMPLE_COUNT = 8192

    def __init__(
        self,
        world_model: WorldModel,
        imitation: ImitationTerm,
        bonus: BonusTerm,
        policy: NormalizedPolicy,
        config: PlanningConfig,
    ) -> None:
        self.world_model, self.imitation, self.bonus, self.policy = world_model, imitation, bonus, policy
        self.config = replace(config, n_envs=self.BATCH_SIZE, n_steps=self.HORIZON)
        sizes, device = (len(policy.scale.mean), policy.codec.width, self.HIDDEN_SIZE), world_model.device
        self.scale, self.sampler = Standardizer(sizes[0]), DiscriminatorSampler()
        self.actor, self.critic = SquashedGaussianActor(*sizes), TwinCritic(*sizes)
        self.average_actor, self.target_critic = copy.deepcopy(self.actor), copy.deepcopy(self.critic)
        self.networks = nn.ModuleList(
            [self.scale, self.actor, self.critic, self.average_actor, self.target_critic]
        )
        self.log_temperature = nn.Parameter(torch.tensor(math.log(self.INITIAL_TEMPERATURE)))
        self.networks.register_parameter("log_temperature", self.log_temperature)
        self.networks.to(device)
        self._weights: list[torch.Tensor] = [*self.actor.parameters(), *self.critic.parameters()]
        self._averages: list[torch.Tensor] = [
            *self.average_actor.parameters(),
            *self.target_critic.parameters(),
        ]
        self.optimizer = torch.optim.AdamW(
            [*self._weights, self.log_temperature],
            self.LEARNING_RATE,
            fused=True,
            capturable=device.type == "cuda",
        )
        self.update_count = 0

    def update_policy(self, data: TrainingData, settings: RoundSettings, action_std: float) -> None:
        if isinstance(discriminator := self.imitation.component, NeuralDiscriminator):
            discriminator.gradient_penalty_scale = self.GRADIENT_PENALTY_SCALE
        if not self.update_count:
            self._initialize_networks(data)
        model, goals = self.world_model, data.expert.goal_classifier
        starts = self.sampler.start_round(data, self.config)
        starts = StatePairs.join([starts, data.replay.sample(len(starts) // 2).arrivals()])
        self._goal_term = GoalTerm(goals, self.GAMMA) if goals.is_goal_reaching_task else None
        self._has_terminations = bool(data.replay.terminated.any() or model.termination.find_violations)
        tensors = self._convert_round_data(data.replay, starts)
        self.imitation.update_discriminator(*self.sampler.sample_steps())

        def take_update_step() -> torch.Tensor:
            return self._take_update_step(tensors)

        adapters = model.dynamics, model.termination, self.imitation, self.bonus
        uses_host = self._goal_term is not None or model.termination.find_violations is not None
        if not uses_host and all(adapter.is_built_in for adapter in adapters):
            take_update_step = capture_cuda_graph(take_update_step, model.device)
        interval = self.UPDATES_PER_DISCRIMINATOR_UPDATE
        for _ in range(math.ceil(self.UPDATES_PER_STEP * settings.round_length / interval)):
            imagined = torch.cat([take_update_step().clone() for _ in range(interval)], dim=1)
            self.update_count += interval
            self.sampler.record_imagined_steps(StatePairs(*imagined.numpy(force=True)))
            self.imitation.update_discriminator(*self.sampler.sample_steps())
        self.optimizer.zero_grad()
        if not all(weight.isfinite().all() for weight in self._weights):
            raise FloatingPointError("The planner diverged to NaN or infinity. The last policy was kept.")
        self._distill_policy(data)

    def create_exploration_actor(self, rng: np.random.Generator) -> Actor:
        actor, scale = copy.deepcopy(self.actor).cpu(), copy.deepcopy(self.scale).cpu()

        @torch.no_grad()
        def sample_unit_actions(states: np.ndarray) -> np.ndarray:
            noise = to_tensor(rng.standard_normal((len(states), self.policy.codec.width)))
            return actor(scale(states), noise)[0].numpy()

        return sample_unit_actions

    def _initialize_networks(self, data: TrainingData) -> None:
        """Scale the inputs for the learner's states as well as the expert's, and start from the policy."""
        states, config = self._sample_states(data), self.DISTILLATION_FIT_CONFIG
        self.scale.fit_statistics(states)
        if isinstance(discriminator := self.imitation.component, NeuralDiscriminator):
            discriminator.restart_training(learner_scale_fraction=1.0)
        with torch.no_grad():
            targets = self.policy.compute_outputs(to_tensor(states, self.scale.device)).clamp(-0.9, 0.9)

        def compute_loss(inputs: torch.Tensor, targets: torch.Tensor) -> torch.Tensor:
            return functional.mse_loss(self.actor.compute_mean_actions(inputs), targets)

        indices = torch.randint(len(states), (config.steps, config.batch_size))
        fit_network("actor", self.actor, compute_loss, (self.scale(states), targets), indices, config)
        self.average_actor.load_state_dict(self.actor.state_dict())

    def _sample_states(self, data: TrainingData) -> np.ndarray:
        count = self.DISTILLATION_SAMPLE_COUNT // 2
        indices = sample_recent_indices(len(data.replay), (count,), self.RECENCY_EXPONENT)
        return np.vstack([data.replay.states[indices.numpy()], data.expert_pairs.sample(count).states])

    def _distill_policy(self, data: TrainingData) -> None:
        policy, config = self.policy, self.DISTILLATION_FIT_CONFIG
        states = self._sample_states(data)
        with torch.no_grad():
            targets = self.average_actor.compute_mean_actions(self.scale(states))

        def compute_loss(inputs: torch.Tensor, targets: torch.Tensor) -> torch.Tensor:
            return compute_action_loss(
                policy.codec, compute_policy_outputs(policy.network, inputs), targets, 0.95
            )

        indices = torch.randint(len(states), (config.steps, config.batch_size))
        fit_network(
            "distilled policy", policy.network, compute_loss, (policy.scale(states), targets), indices, config
        )

    @torch.no_grad()
    def _convert_round_data(self, replay: Transitions, starts: StatePairs) -> _RoundTensors:
        model = self.world_model
        steps = replay[
            sample_recent_indices(
                len(replay), (min(self.REAL_SAMPLE_COUNT, 4 * len(replay)),), self.RECENCY_EXPONENT
            ).numpy()
        ]
        extra_rewards, is_terminal = np.zeros(len(steps)), steps.terminated
        if model.termination.find_violations is not None:
            is_terminal = is_terminal | model.termination.find_violations(to_tensor(steps.next_states))
        if self._goal_term is not None and steps.terminated.any():
            is_goal = self._goal_term.is_goal(steps.next_states[steps.terminated])
            extra_rewards[steps.terminated] = self._goal_term.weight * is_goal
        actions, discounts = (
            model.dynamics.codec.encode_features(steps.actions),
            self.GAMMA * ~is_terminal,
        )
        columns = (
            steps.states,
            actions,
            steps.next_states,
            discounts,
            extra_rewards,
            starts.states,
            starts.next_states,
        )
        return _RoundTensors(*(to_tensor(column, model.device) for column in columns))

    def _compute_imitation_rewards(self, states: torch.Tensor, next_states: torch.Tensor) -> torch.Tensor:
        rewards = self.imitation.score_states(states, next_states)
        if not self._has_terminations:
            rewards = self.LOGIT_SCALE * rewards.clamp(1e-12, 1 - 1e-6).logit()
        return self.imitation.weight * rewards

    def _compute_model_rewards(self, steps: PredictedTransitions) -> torch.Tensor:
        rewards = self._compute_imitation_rewards(steps.states, steps.next_states)
        rewards = rewards + self.bonus.weight * self.bonus.compute_rewards(steps)
        if self._goal_term is not None:
            rewards = rewards + self._goal_term.weight * self._goal_term.compute_rewards(steps)
        return rewards

    def _sample_actions(self, inputs: torch.Tensor) -> tuple[torch.Tensor, torch.Tensor]:
        return self.actor(inputs, torch.randn(len(inputs), self.policy.codec.width, device=inputs.device))

    def _take_update_step(self, tensors: _RoundTensors) -> torch.Tensor:
        """Update the actor, the critics and the temperature. Return the rollouts' states and next states."""
        model, shape, device = self.world_model, (self.HORIZON, self.BATCH_SIZE), self.scale.device
        temperature, log_densities = self.log_temperature.detach().exp(), []

        def sample_rollout_actions(states: torch.Tensor, _: int) -> torch.Tensor:
            actions, log_density = self._sample_actions(self.scale(states))
            log_densities.append(log_density)
            return actions

        rows = torch.randint(len(tensors.start_states), shape[1:], device=device)
        starts = tensors.start_previous_states[rows], tensors.start_states[rows]
        steps = model.generate_rollouts(*starts, sample_rollout_actions, self.HORIZON)
        final_states = steps.next_states[-self.BATCH_SIZE :]
        final_values = self.target_critic(
            self.scale(final_states), sample_rollout_actions(final_states, 0)
        ).amin(0)
        discounts = self.GAMMA * (-model.termination.compute_logits(steps.next_states)).sigmoid()
        bonuses = -temperature * torch.stack(log_densities)
        returns = compute_soft_returns(
            self._compute_model_rewards(steps).view(shape), discounts.view(shape), bonuses[1:], final_values
        )
        entropy_gap = (
            -log_densities[0].detach().mean() - self.TARGET_ENTROPY_PER_ACTION * self.policy.codec.width
        )
        actor_loss = self.log_temperature * entropy_gap - (returns + bonuses[0]).mean()

        rows = torch.randint(len(tensors.states), shape[1:], device=device)
        with torch.no_grad():
            states, next_states = tensors.states[rows], tensors.next_states[rows]
            next_actions, next_log_densities = self._sample_actions(next_inputs := self.scale(next_states))
            next_values = (
                self.target_critic(next_inputs, next_actions).amin(0) - temperature * next_log_densities
            )
            rewards = self._compute_imitation_rewards(states, next_states) + tensors.extra_rewards[rows]
            targets = torch.cat([returns, rewards + tensors.discounts[rows] * next_values])
            inputs = self.scale(torch.cat([starts[1], states]))
            actions = torch.cat([steps.action_features[: self.BATCH_SIZE], tensors.actions[rows]])
        critic_loss = (self.critic(inputs, actions) - targets).square().mean()

        self.optimizer.zero_grad()
        (actor_loss + critic_loss).backward(inputs=self.optimizer.param_groups[0]["params"])
        self.optimizer.step()
        with torch.no_grad():
            torch._foreach_lerp_(self._averages, self._weights, self.TARGET_RATE)
            return torch.stack([steps.states, steps.next_states])

    def state_dict(self) -> dict[str, Any]:
        return {
            "networks": self.networks.state_dict(),
            "optimizer": self.optimizer.state_dict()["state"],
            "update_count": self.update_count,
            "imagined_history": [vars(pairs) for pairs in self.sampler.history],
        }

    def load_state_dict(self, state: dict[str, Any]) -> None:
        self.networks.load_state_dict(state["networks"])
        self.optimizer.load_state_dict(self.optimizer.state_dict() | {"state": state["optimizer"]})
        self.update_count = state["update_count"]
        self.sampler.history = [StatePairs(**pairs) for pairs in state["imagined_history"]]

"""The terms of the world model's reward. Each lies in [0, 1] before its weight."""

from collections.abc import Callable
from dataclasses import dataclass
from typing import Any, Protocol

import numpy as np
import torch

from sb3_mobile.data.encoding import StateEncoder
from sb3_mobile.data.transitions import StatePairs
from sb3_mobile.envs.adapters import ComponentAdapter
from sb3_mobile.envs.predictions import PredictedTransitions
from sb3_mobile.nets.layers import to_tensor

# The reward of a discriminator that can't distinguish the learner from the expert.
EXPERT_REWARD = 0.5
ROUNDING_TOLERANCE = 1e-5


class RewardTerm(Protocol):
    weight: float

    def compute_rewards(self, steps: PredictedTransitions) -> torch.Tensor: ...


class _RewardAdapter(ComponentAdapter):
    array_method = "reward"

    def __init__(self, component: Any, weight: float, encoder: StateEncoder | None = None) -> None:
        super().__init__(component, encoder)
        self.weight = weight

    def check_rewards(self, values: Any, states: torch.Tensor) -> torch.Tensor:
        if self.is_built_in:
            return values
        rewards = self.check_output(values, (len(states),), states.device).float()
        low, high = map(float, rewards.detach().aminmax())
        if low < -ROUNDING_TOLERANCE or high > 1 + ROUNDING_TOLERANCE:
            raise ValueError(
                f"The {self.label} returned rewards from {low:.4g} to {high:.4g}; expected values in [0, 1]. "
                "Rescale them: the bonus weight and the value of a termination assume that range."
            )
        return rewards


class ImitationTerm(_RewardAdapter):
    """The discriminator's reward, on the `observed` coordinates. `encoder` covers those alone."""

    label = "discriminator"

    def __init__(
        self, component: Any, weight: float, observed: np.ndarray | slice, encoder: StateEncoder | None = None
    ) -> None:
        super().__init__(component, weight, encoder)
        self.observed: Any = observed

    def move_to_device(self, device: torch.device) -> None:
        super().move_to_device(device)
        if isinstance(self.observed, np.ndarray):  # A CUDA graph can't copy indices from the host.
            self.observed = torch.tensor(self.observed, device=device)

    def update_discriminator(self, expert: StatePairs, learner: StatePairs) -> None:
        self.component.update(self.decode_batch(expert), self.decode_batch(learner))

    def compute_rewards(self, steps: PredictedTransitions) -> torch.Tensor:
        return self.score_states(steps.states, steps.next_states)

    @torch.no_grad()
    def score_pairs(self, pairs: StatePairs, device: torch.device) -> np.ndarray:
        states = to_tensor(pairs.states, device), to_tensor(pairs.next_states, device)
        return self.score_states(*states).numpy(force=True)

    def score_states(self, *states: torch.Tensor) -> torch.Tensor:
        inputs = [self.decode_tensor(rows[:, self.observed]) for rows in states]
        if self.is_differentiable:
            return self.check_rewards(self.component.reward_tensors(*inputs), inputs[0])
        pairs = StatePairs(*(rows.numpy(force=True) for rows in inputs))
        return self.check_rewards(self.component.reward(pairs), inputs[0])


class BonusTerm(_RewardAdapter):
    label = "bonus"

    def update_bonus(self, steps: PredictedTransitions) -> None:
        self.component.update(self.decode_batch(steps.to_arrays()))

    def compute_rewards(self, steps: PredictedTransitions) -> torch.Tensor:
        if self.is_differentiable:
            states = self.decode_tensor(steps.states), self.decode_tensor(steps.next_states)
            return self.check_rewards(self.component.reward_tensors(*states, steps.uncertainty), steps.states)
        return self.check_rewards(self.component.reward(self.decode_batch(steps.to_arrays())), steps.states)


@dataclass
class GoalTerm:
    """Gives a termination that `is_goal` the return of an expert that continues for ever.

    A larger value would make the planner risk shortcuts that the expert never took.
    """

    is_goal: Callable[[np.ndarray], np.ndarray]
    gamma: float

    def __post_init__(self) -> None:
        self.weight = EXPERT_REWARD / (1 - self.gamma)

    def compute_rewards(self, steps: PredictedTransitions) -> torch.Tensor:
        rewards = torch.zeros_like(steps.terminated, dtype=torch.float32)
        if steps.terminated.any():
            terminal_states = steps.next_states[steps.terminated].numpy(force=True)
            rewards[steps.terminated] = to_tensor(self.is_goal(terminal_states), rewards.device)
        return rewards

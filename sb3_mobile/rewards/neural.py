"""The neural discriminator on state transitions, as in GAIfO."""

from dataclasses import dataclass
from typing import Any

import numpy as np
import torch
from torch import nn
from torch.nn import functional

from sb3_mobile.data.transitions import StatePairs
from sb3_mobile.nets.layers import Standardizer, reset_parameters, to_tensor


@dataclass(frozen=True)
class NeuralConfig:
    hidden: int = 128
    steps: int = 16
    """Gradient steps in one update."""
    learning_rate: float = 2e-3
    gradient_penalty: float = 0.1
    """Keeps the reward smooth, so that it points toward the expert from far away."""


class NeuralDiscriminator(nn.Module):
    """A classifier of (s, s' - s). The reward is its probability that a step is the expert's."""

    BATCH_SIZE = 128
    # A few of the learner's rows give a scale to coordinates that the expert holds constant.
    LEARNER_SCALE_FRACTION = 0.02

    is_fitted: torch.Tensor

    def __init__(self, width: int, config: NeuralConfig | None = None) -> None:
        super().__init__()
        self.config = config = config or NeuralConfig()
        self.scale = Standardizer(2 * width)
        self.register_buffer("is_fitted", torch.tensor(False))
        self.gradient_penalty_scale, self._learner_scale_fraction = 1.0, self.LEARNER_SCALE_FRACTION
        hidden = config.hidden
        self.network = nn.Sequential(
            nn.Linear(2 * width, hidden),
            nn.ReLU(),
            nn.Linear(hidden, hidden),
            nn.ReLU(),
            nn.Linear(hidden, 1),
        )
        self.optimizer = torch.optim.Adam(self.network.parameters(), config.learning_rate, fused=True)

    def restart_training(self, learner_scale_fraction: float) -> None:
        """Make the next update start from new weights and new input scales."""
        self._learner_scale_fraction = learner_scale_fraction
        self.is_fitted.fill_(False)
        self.optimizer.state.clear()

    def update(self, expert: StatePairs, learner: StatePairs) -> None:
        count = self.config.steps * self.BATCH_SIZE
        positives, negatives = expert.sample(count).with_changes(), learner.sample(count).with_changes()
        if not self.is_fitted:
            reset_parameters(self)
            self.scale.fit_statistics(
                np.vstack([positives, negatives[: int(count * self._learner_scale_fraction)]])
            )
            self.is_fitted.fill_(True)
        batches = (self.scale(rows).split(self.BATCH_SIZE) for rows in (positives, negatives))
        for batch in zip(*batches, strict=True):
            self.take_gradient_step(*batch)
        if not all(weight.isfinite().all() for weight in self.parameters()):
            raise FloatingPointError("The discriminator diverged to NaN or infinity.")

    def take_gradient_step(self, positives: torch.Tensor, negatives: torch.Tensor) -> None:
        """Train on two equally long batches of standardized (s, s' - s) rows."""
        half, device = len(positives) // 2, positives.device
        interpolates = positives[:half].lerp(negatives[:half], torch.rand(half, 1, device=device))
        (gradient,) = torch.autograd.grad(
            self.network(interpolates.requires_grad_()).sum(), interpolates, create_graph=True
        )
        logits = self.network(torch.cat([positives, negatives]))[:, 0]
        labels = (torch.arange(len(logits), device=device) < len(positives)).float()
        loss = 2 * functional.binary_cross_entropy_with_logits(logits, labels)
        self.optimizer.zero_grad()
        penalty_weight = self.config.gradient_penalty * self.gradient_penalty_scale
        (loss + penalty_weight * gradient.square().sum() / half).backward()
        self.optimizer.step()

    @torch.no_grad()
    def reward(self, pairs: StatePairs) -> np.ndarray:
        states = (to_tensor(rows, self.scale.device) for rows in (pairs.states, pairs.next_states))
        return self.reward_tensors(*states).numpy(force=True)

    def reward_tensors(self, states: torch.Tensor, next_states: torch.Tensor) -> torch.Tensor:
        rows = torch.cat([states, next_states - states], dim=1).float()
        return self.network(self.scale(rows))[:, 0].sigmoid()

    def get_extra_state(self) -> dict[str, Any]:
        return self.optimizer.state_dict()

    def set_extra_state(self, state: dict[str, Any]) -> None:
        self.optimizer.load_state_dict(state)

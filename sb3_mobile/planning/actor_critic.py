"""The networks of the off-policy optimizer."""

import math

import torch
from torch import nn
from torch.nn import functional

from sb3_mobile.nets.layers import BatchedLinear


class SquashedGaussianActor(nn.Module):
    """From standardized states to unit actions, with a state-dependent standard deviation."""

    LOG_STD_RANGE = (-5.0, 1.0)

    def __init__(self, state_size: int, action_size: int, hidden_size: int) -> None:
        super().__init__()
        self.network = nn.Sequential(
            nn.Linear(state_size, hidden_size),
            nn.ReLU(),
            nn.Linear(hidden_size, hidden_size),
            nn.ReLU(),
            nn.Linear(hidden_size, 2 * action_size),
        )

    def compute_mean_actions(self, inputs: torch.Tensor) -> torch.Tensor:
        return self.network(inputs).chunk(2, dim=1)[0].tanh()

    def forward(self, inputs: torch.Tensor, noise: torch.Tensor) -> tuple[torch.Tensor, torch.Tensor]:
        """Return the actions for standard normal `noise`, and their log-densities."""
        means, raw_log_stds = self.network(inputs).chunk(2, dim=1)
        low, high = self.LOG_STD_RANGE
        log_stds = low + (high - low) * (raw_log_stds + 1).sigmoid()
        samples = torch.addcmul(means, log_stds.exp(), noise)
        # log(1 - tanh(x)^2), in a form that does not underflow.
        log_jacobians = 2 * (math.log(2) - samples - functional.softplus(-2 * samples))
        log_densities = -0.5 * (noise.square() + math.log(2 * math.pi)) - log_stds - log_jacobians
        return samples.tanh(), log_densities.sum(dim=1)


class TwinCritic(nn.Module):
    """Two Q-networks in one batched product. Layer normalization bounds their extrapolation."""

    def __init__(self, state_size: int, action_size: int, hidden_size: int) -> None:
        super().__init__()
        sizes = (state_size + action_size, hidden_size), (hidden_size, hidden_size), (hidden_size, 1)
        self.layers = nn.ModuleList(BatchedLinear(2, *size) for size in sizes)

    def forward(self, inputs: torch.Tensor, actions: torch.Tensor) -> torch.Tensor:
        """Return values (2, n)."""
        rows = torch.cat([inputs, actions], dim=1).expand(2, -1, -1)
        for layer in self.layers[:-1]:
            rows = layer(rows)
            rows = functional.layer_norm(rows, rows.shape[-1:]).relu()
        return self.layers[-1](rows)[..., 0]

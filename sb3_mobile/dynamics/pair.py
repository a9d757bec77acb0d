"""The paper's dynamics model: a two-member ensemble of ReLU networks (its sections C.1 and C.3.1)."""

from dataclasses import dataclass
from itertools import pairwise

import numpy as np
import torch
from gymnasium import spaces
from torch import nn
from torch.nn import functional

from sb3_mobile.data.spaces import create_action_codec
from sb3_mobile.data.transitions import Transitions
from sb3_mobile.nets.fitting import SGDConfig, fit_network
from sb3_mobile.nets.layers import Standardizer, reset_parameters, to_tensor


@dataclass(frozen=True)
class PairConfig:
    hidden: tuple[int, ...] = (64, 64)
    fit: SGDConfig = SGDConfig()
    stochastic: bool = False
    """Sample from N(h, sigma^2 I), with sigma fitted to the replay. If false, the mean is the next state."""


class ReluPair(nn.Module):
    """h(s, a) = s + standard deviation of the changes x MLP(standardized s and a).

    The first network predicts the next state. The uncertainty is delta(s, a), the distance between the two.
    """

    # In standard deviations. A ReLU network iterated on its own output for a whole episode can overflow.
    MAX_INPUT = 1000

    is_varying: torch.Tensor

    def __init__(self, width: int, action_space: spaces.Space, config: PairConfig | None = None) -> None:
        super().__init__()
        self.config = config = config or PairConfig()
        self.codec = create_action_codec(action_space)
        self.input_scale, self.change_scale = Standardizer(width + self.codec.width), Standardizer(width)
        sizes = list(pairwise((width + self.codec.width, *config.hidden, width)))
        self.networks = nn.ModuleList(
            nn.Sequential(*[layer for size in sizes for layer in (nn.Linear(*size), nn.ReLU())][:-1])
            for _ in range(2)
        )
        self.register_buffer("is_varying", torch.zeros(width))
        self.sigma = 0.0

    def fit(self, replay: Transitions) -> None:
        if not self.is_varying.any():
            reset_parameters(self)
        rows = np.hstack([replay.states, self.codec.encode_features(replay.actions)])
        changes = replay.next_states - replay.states
        self.input_scale.fit_statistics(rows)
        self.change_scale.fit_statistics(changes)
        self.is_varying.copy_(to_tensor(changes.any(axis=0)))
        inputs = self.input_scale(rows)
        targets = to_tensor(changes, inputs.device) / self.change_scale.std
        for network in self.networks:
            self._fit_member(network, inputs, targets)
        if self.config.stochastic:
            residuals = self.change_scale.std * (self.networks[0](inputs).detach() - targets)
            self.sigma = float(residuals[:, self.is_varying > 0].square().mean().sqrt().nan_to_num(0))

    @torch.no_grad()
    def predict(
        self, states: np.ndarray, actions: np.ndarray, previous_states: np.ndarray
    ) -> tuple[np.ndarray, np.ndarray]:
        inputs = (states, self.codec.encode_features(actions), previous_states)
        next_states, outputs = self.sample_next_states(
            *(to_tensor(x, self.is_varying.device) for x in inputs)
        )
        return next_states.numpy(force=True), self.compute_uncertainty(outputs).numpy(force=True)

    def sample_next_states(
        self, states: torch.Tensor, action_features: torch.Tensor, previous_states: torch.Tensor
    ) -> tuple[torch.Tensor, torch.Tensor]:
        inputs = self.input_scale(torch.cat([states, action_features], 1)).clamp(
            -self.MAX_INPUT, self.MAX_INPUT
        )
        outputs = torch.stack([network(inputs) for network in self.networks])
        outputs = outputs * self.change_scale.std * self.is_varying
        noise = self.sigma * torch.randn_like(states) * self.is_varying if self.config.stochastic else 0
        return states + outputs[0] + noise, outputs

    def compute_uncertainty(self, outputs: torch.Tensor) -> torch.Tensor:
        return (outputs[0] - outputs[1]).norm(dim=1)

    def _fit_member(self, network: nn.Module, inputs: torch.Tensor, targets: torch.Tensor) -> None:
        config = self.config.fit
        size = min(config.batch_size, len(inputs))
        epochs = [torch.randperm(len(inputs))[: len(inputs) // size * size] for _ in range(config.passes)]

        def compute_loss(inputs: torch.Tensor, targets: torch.Tensor) -> torch.Tensor:
            return functional.mse_loss(network(inputs), targets)

        indices = torch.cat(epochs).view(-1, size)
        fit_network("dynamics pair", network, compute_loss, (inputs, targets), indices, config)

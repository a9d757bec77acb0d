"""The paper's discriminator: maximum mean discrepancy on random Fourier features of the state."""

from dataclasses import dataclass

import numpy as np
import torch
from torch import nn

from sb3_mobile.data.transitions import StatePairs
from sb3_mobile.nets.layers import Standardizer, to_tensor


@dataclass(frozen=True)
class MMDConfig:
    features: int = 512
    bandwidths: tuple[float, ...] = (0.125, 0.25, 0.5, 1.0)
    """Multiples of the median expert-to-learner distance. A single bandwidth resolves only one scale."""
    step_size: float = 1.0
    """eta in the gradient-ascent update. At 1 it is the exact update."""
    radius: float = 1.0
    """The maximum norm of the weights."""
    quantile: float | None = None
    """The paper's bandwidth, in place of `bandwidths`: this quantile of distances among expert states."""
    cost_filter: tuple[float, float] | None = None
    """The paper's reward, in place of the scaled one: minus the cost, clipped to this range."""


def project_on_ball(w: torch.Tensor, radius: float) -> torch.Tensor:
    return w * (radius / w.norm().clamp(min=radius))


def take_ascent_step(w: torch.Tensor, discrepancy: torch.Tensor, eta: float, radius: float) -> torch.Tensor:
    """Appendix C.3.4, where `discrepancy` is E_learner[psi(s)] - E_expert[psi(s)]."""
    return project_on_ball((1 - eta) * w + eta * discrepancy, radius)


class MMDDiscriminator(nn.Module):
    """The cost f(s) = w . psi(s). The reward is -f(s'), scaled to [0, 1] on the latest update's states."""

    SAMPLE_COUNT = 2048

    frequencies: torch.Tensor
    phases: torch.Tensor
    w: torch.Tensor
    cost_range: torch.Tensor

    def __init__(self, width: int, config: MMDConfig | None = None) -> None:
        super().__init__()
        self.config = config = config or MMDConfig()
        self.scale = Standardizer(width)
        self.register_buffer("frequencies", torch.zeros(width, config.features))
        self.register_buffer("phases", 2 * torch.pi * torch.rand(config.features))
        self.register_buffer("w", torch.zeros(config.features))
        self.register_buffer("cost_range", torch.tensor([-1.0, 1.0]))

    def compute_features(self, states: np.ndarray | torch.Tensor) -> torch.Tensor:
        """Return psi(s), whose inner product approximates the mean of the Gaussian kernels."""
        angles = torch.addmm(self.phases, self.scale(states), self.frequencies)
        return angles.cos() * (2 / self.config.features) ** 0.5

    def update(self, expert: StatePairs, learner: StatePairs) -> None:
        samples = [pairs.at_most(self.SAMPLE_COUNT).next_states for pairs in (expert, learner)]
        if not self.frequencies.any():
            self._sample_frequencies(*samples)
        expert_features, learner_features = map(self.compute_features, samples)
        discrepancy = learner_features.mean(dim=0) - expert_features.mean(dim=0)
        self.w = take_ascent_step(self.w, discrepancy, self.config.step_size, self.config.radius)
        self.cost_range = torch.stack((torch.cat([expert_features, learner_features]) @ self.w).aminmax())

    def reward(self, pairs: StatePairs) -> np.ndarray:
        states = to_tensor(pairs.next_states, self.w.device)
        return self.reward_tensors(states, states).numpy(force=True)

    def reward_tensors(self, states: torch.Tensor, next_states: torch.Tensor) -> torch.Tensor:
        costs = self.compute_features(next_states.float()) @ self.w
        if self.config.cost_filter:
            return -costs.clamp(*self.config.cost_filter)
        low, high = self.cost_range
        return ((high - costs) / (high - low).clamp(min=1e-12)).clamp(0, 1)

    def _sample_frequencies(self, expert: np.ndarray, learner: np.ndarray) -> None:
        self.phases.uniform_(0, 2 * torch.pi)
        if self.config.quantile is not None:
            bandwidth = torch.pdist(to_tensor(expert)).quantile(self.config.quantile).clamp(min=1e-3)
            self.frequencies = torch.randn_like(self.frequencies) / bandwidth
            return
        self.scale.fit_statistics(np.vstack([expert, learner]))
        median = torch.cdist(self.scale(expert), self.scale(learner)).median().clamp(min=1e-3)
        multiples = to_tensor(np.resize(self.config.bandwidths, self.config.features), median.device)
        self.frequencies = torch.randn_like(self.frequencies) / (median * multiples)

"""The exploration bonus."""

import numpy as np
import torch

from sb3_mobile.data.transitions import ImaginedSteps

DEFAULT_QUANTILE = 0.99


class DisagreementBonus:
    """min(1, uncertainty / its `quantile` on real steps). The paper uses the maximum, `quantile=1`."""

    def __init__(self, quantile: float = DEFAULT_QUANTILE) -> None:
        self.quantile = quantile
        self._scale = 1.0

    def update(self, steps: ImaginedSteps) -> None:
        self._scale = max(float(np.quantile(steps.uncertainty, self.quantile)), 1e-12)

    def reward(self, steps: ImaginedSteps) -> np.ndarray:
        return np.minimum(steps.uncertainty / self._scale, 1)

    def reward_tensors(
        self, states: torch.Tensor, next_states: torch.Tensor, uncertainty: torch.Tensor
    ) -> torch.Tensor:
        return (uncertainty / self._scale).clamp(max=1)

    def state_dict(self) -> dict[str, float]:
        return {"scale": self._scale}

    def load_state_dict(self, state: dict[str, float]) -> None:
        self._scale = state["scale"]


class TheoryBonus:
    """H min(sigma, 2) of the paper's Theorem 3, for a model whose uncertainty is a calibrated sigma.

    Rewards here lie in [0, 1], so it is min(sigma, 2) / 2, and `weight` restores its ratio to the cost.
    """

    @staticmethod
    def weight(horizon: int) -> float:
        """The `bonus_weight` to use with it."""
        return 2 * horizon / (1 + 2 * horizon)

    def update(self, steps: ImaginedSteps) -> None:
        """A calibrated uncertainty needs no scaling."""

    def reward(self, steps: ImaginedSteps) -> np.ndarray:
        return np.minimum(steps.uncertainty, 2) / 2

    def reward_tensors(
        self, states: torch.Tensor, next_states: torch.Tensor, uncertainty: torch.Tensor
    ) -> torch.Tensor:
        return uncertainty.clamp(max=2) / 2

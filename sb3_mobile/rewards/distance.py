"""The Chamfer distance between a policy's states and the expert's: a reward-free measure of progress."""

from collections.abc import Sequence

import numpy as np
import torch

from sb3_mobile.data.encoding import StateEncoder
from sb3_mobile.nets.layers import compute_std, to_tensor


class ImitationDistance:
    """The mean distance from each side's states to the nearest of the other's, averaged over both directions.

    It is the root mean square over coordinates, each in units of the expert's standard deviation.
    Given an `encoder`, `episodes` and all later states are raw, and are encoded first.
    """

    WINDOW_SIZE = 1000
    MAX_EXPERT_STATES = 5000
    BLOCK_COUNT = 10

    def __init__(self, episodes: Sequence[np.ndarray], encoder: StateEncoder | None = None) -> None:
        states = np.concatenate(episodes)
        self._encoder = encoder or StateEncoder.create_identity(states.shape[1])
        encoded = self._encoder.normalize_rows(states)
        self._mean, self._scale = encoded.mean(axis=0), compute_std(encoded) * np.sqrt(states.shape[1])
        self._expert = self._subsample_states(states)
        rows = np.arange(len(states))
        is_holdout = rows < min(self.WINDOW_SIZE, len(states) // 2)
        if len(episodes) == 1:  # The halves of a single reach or swing-up are dissimilar.
            is_holdout = rows // max(1, len(states) // self.BLOCK_COUNT) % 2 == 0
        self.between_demonstrations = self._compute_chamfer_distance(
            self._subsample_states(states[is_holdout]), self._subsample_states(states[~is_holdout])
        )
        """The same measure from some expert steps to the rest: an estimate of the attainable minimum."""

    def __call__(self, states: np.ndarray) -> float:
        """The distance of the last `WINDOW_SIZE` states. It falls with their count, so that is fixed."""
        return self._compute_chamfer_distance(
            self._subsample_states(states[-self.WINDOW_SIZE :]), self._expert
        )

    def compute_episode_distance(self, episodes: Sequence[np.ndarray]) -> float:
        """The distance of `WINDOW_SIZE` states drawn from all of the episodes."""
        return self(np.random.default_rng(0).permutation(np.concatenate(episodes)))

    def compute_nearest_distances(self, states: np.ndarray) -> np.ndarray:
        """The distance from each state to the nearest of the expert's."""
        return torch.cdist(self._subsample_states(states), self._expert).amin(dim=1).numpy()

    def _subsample_states(self, states: np.ndarray) -> torch.Tensor:
        rows = np.linspace(0, len(states) - 1, min(len(states), self.MAX_EXPERT_STATES)).astype(int)
        return to_tensor((self._encoder.normalize_rows(states[rows]) - self._mean) / self._scale)

    @staticmethod
    def _compute_chamfer_distance(a: torch.Tensor, b: torch.Tensor) -> float:
        distances = torch.cdist(a, b)
        return float(distances.amin(dim=0).mean() + distances.amin(dim=1).mean()) / 2

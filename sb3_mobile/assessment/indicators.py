"""Debounces two-valued coordinates, such as contact sensors. Inputs are standardized states.

An indicator has no small deviations: a foot a millimetre above the ground reads like one in the air.
"""

from collections.abc import Sequence

import numpy as np

# In stds: states are the same pose if no continuous coordinate differs by more.
MAX_POSE_DISTANCE = 0.5


class IndicatorFilter:
    """Applies to indicators that end with the same value in all demonstrations, and bounce in some."""

    def __init__(self, episodes: Sequence[np.ndarray]) -> None:
        rows = np.concatenate(episodes)
        self._is_continuous = ((rows != rows.min(axis=0)) & (rows != rows.max(axis=0))).any(axis=0)
        self._final_state = episodes[0][-1]
        matches = [episode == self._final_state for episode in episodes]
        is_shared = np.all([each[-1] for each in matches], axis=0)
        # Losing the value of the start, as on lifting a foot, is no bounce.
        rising_edge_counts = np.max([(each[1:] & ~each[:-1]).sum(axis=0) for each in matches], axis=0)
        is_bouncing = ~self._is_continuous & is_shared & (rising_edge_counts > 1)
        self._column_indices = np.flatnonzero(is_bouncing & self._is_continuous.any())

    def debounce_states(self, states: np.ndarray) -> np.ndarray:
        """Hold each indicator from the first step at which it had its final value in the final pose."""
        states = states.copy()
        for index in self._column_indices:
            distances = np.abs(states - states[-1])[:, self._is_continuous].max(axis=1)
            is_reached = (states[:, index] == self._final_state[index]) & (distances < MAX_POSE_DISTANCE)
            states[np.logical_or.accumulate(is_reached), index] = self._final_state[index]
        return states

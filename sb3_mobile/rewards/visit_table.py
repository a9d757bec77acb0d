"""Which discrete actions are unvisited in a state: the tabular form of the paper's bonus."""

from collections import defaultdict

import numpy as np


class StateActionVisitTable:
    """Disagreement misses these: once a few actions in a state have had one effect, every ensemble member
    predicts that effect for the others.

    :param states: (n, width), of real steps
    :param action_features: their actions, as one-hot groups
    """

    def __init__(self, states: np.ndarray, action_features: np.ndarray) -> None:
        self._visited: dict[bytes, np.ndarray] = defaultdict(lambda: np.zeros(action_features.shape[1], bool))
        for state, is_chosen in zip(states, action_features > 0, strict=True):
            self._visited[state.tobytes()] |= is_chosen
        self.has_recurring_states = 2 * len(self._visited) <= len(states)
        """False for continuous states, where every action is unvisited everywhere."""

    def mark_states_visited(self, states: np.ndarray) -> None:
        for state in states:
            self._visited[state.tobytes()][:] = True

    def find_unvisited(self, states: np.ndarray, action_features: np.ndarray) -> np.ndarray:
        """Return whether each row holds an action that has not been taken in exactly its state."""
        visited = np.array([self._visited[state.tobytes()] for state in states])
        return ((action_features > 0) & ~visited).any(axis=1)

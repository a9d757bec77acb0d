"""The sufficient statistics of real episodes. They refer to no simulator."""

from collections.abc import Sequence

import numpy as np

from sb3_mobile.pac.episodes import Episode


def concatenate_steps(episodes: Sequence[Episode], n_actions: int) -> tuple[np.ndarray, ...]:
    """Return the row, next state, reward and terminated flag of every step."""
    rows = np.concatenate([e.observations[:-1] * n_actions + e.actions for e in episodes])
    terminated = np.zeros(len(rows), bool)
    terminated[np.cumsum([len(e.actions) for e in episodes]) - 1] = [e.terminated for e in episodes]
    next_states = np.concatenate([e.observations[1:] for e in episodes])
    return rows, next_states, np.concatenate([e.rewards for e in episodes]), terminated


class TransitionCounts:
    """The count of each distinct (row, next state, reward, terminated), and of each start state."""

    def __init__(self, n_states: int, n_actions: int, episodes: Sequence[Episode] = ()) -> None:
        self.n_states, self.n_actions = n_states, n_actions
        self.start_counts = np.zeros(n_states, int)
        self._set_entries(np.empty((0, 4)), np.empty(0))
        self.max_return_to_go = -np.inf
        self.add_episodes(episodes)

    def add_episodes(self, episodes: Sequence[Episode]) -> None:
        if not episodes:
            return
        np.add.at(self.start_counts, [episode.observations[0] for episode in episodes], 1)
        self.max_return_to_go = max(
            self.max_return_to_go, *(e.rewards[::-1].cumsum().max() for e in episodes)
        )
        steps = np.column_stack(concatenate_steps(episodes, self.n_actions))
        entries, indices = np.unique(np.vstack([self._entries, steps]), axis=0, return_inverse=True)
        self._set_entries(entries, np.bincount(indices.ravel(), np.append(self.counts, np.ones(len(steps)))))

    def _set_entries(self, entries: np.ndarray, counts: np.ndarray) -> None:
        self._entries, self.counts = entries, counts
        self.rows, self.next_states = entries[:, :2].T.astype(int)
        self.rewards, self.terminated = entries[:, 2], entries[:, 3] > 0
        self.successors = np.where(self.terminated, self.n_states, self.next_states)
        self.row_counts = np.bincount(self.rows, counts, self.n_states * self.n_actions)

"""Real episodes as flat arrays of steps, in the order in which they were taken."""

from collections.abc import Sequence
from dataclasses import dataclass

import numpy as np

from sb3_mobile.pac.episodes import Episode
from sb3_mobile.pac.tabular.ensemble import TabularEnsemble
from sb3_mobile.pac.tabular.transition_counts import concatenate_steps


@dataclass(frozen=True)
class Steps:
    times: np.ndarray
    rows: np.ndarray
    outcomes: np.ndarray
    successors: np.ndarray  # next states, with `n_states` for the end of the episode

    @staticmethod
    def from_episodes(episodes: Sequence[Episode], ensemble: TabularEnsemble) -> Steps:
        times = np.concatenate([np.arange(len(episode.actions)) for episode in episodes])
        rows, next_states, rewards, terminated = concatenate_steps(episodes, ensemble.n_actions)
        outcomes = ensemble.classify_outcomes(rows, next_states, rewards, terminated)
        return Steps(times, rows, outcomes, np.where(terminated, ensemble.n_states, next_states))

    def __len__(self) -> int:
        return len(self.rows)

    def __getitem__(self, index: slice) -> Steps:
        return Steps(*(column[index] for column in vars(self).values()))

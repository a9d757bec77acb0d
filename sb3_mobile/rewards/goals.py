"""Which terminal states are goals, judged without any reward.

Imitation rewards are positive, so the learner avoids a termination whose value is zero. That is right for a
fall and wrong for a goal.
"""

from collections.abc import Sequence
from functools import cached_property

import numpy as np

from sb3_mobile.data.transitions import UNKNOWN_AGE, Transitions
from sb3_mobile.nets.layers import compute_std


class GoalStateClassifier:
    """A terminal state is a goal if the task is goal-reaching and the demonstrations end near that state."""

    MAX_EPISODES = 20
    TERMINATION_COUNT = 10
    MAX_TIME_LIMIT_FRACTION, MIN_LENGTH_RATIO, MIN_PROGRESS = 0.9, 0.5, 2 / 3

    def __init__(
        self,
        episodes: Sequence[np.ndarray],
        time_limit: int | None,
        observed: np.ndarray | slice = slice(None),
    ) -> None:
        self._episodes, self._time_limit = episodes[: self.MAX_EPISODES], time_limit
        self.observed = observed
        self.expert_length = np.median([len(episode) - 1 for episode in self._episodes])
        self.std = compute_std(np.concatenate(self._episodes))
        self.is_goal_reaching_task = False

    def fit(self, replay: Transitions) -> None:
        """Use the learner's first terminations, from before it had learnt to avoid or seek them."""
        final_steps = replay[np.flatnonzero(replay.terminated)[: self.TERMINATION_COUNT]]
        if not len(final_steps):
            return
        ages = final_steps.ages[final_steps.ages != UNKNOWN_AGE]
        learner_length = np.median(ages) if len(ages) else len(replay) / replay.terminated.sum()
        self.is_goal_reaching_task = bool(
            self.expert_length < self.MAX_TIME_LIMIT_FRACTION * (self._time_limit or np.inf)
            # Where terminating is easy, the expert was delaying it, and its own terminations are failures.
            and learner_length >= self.MIN_LENGTH_RATIO * self.expert_length
            and self._is_near_expert_end(final_steps.next_states).mean() >= 0.5
        )

    def __call__(self, states: np.ndarray) -> np.ndarray:
        """Return whether each of the terminal `states` (n, width) is a goal."""
        return self._is_near_expert_end(states) if self.is_goal_reaching_task else np.zeros(len(states), bool)

    @cached_property
    def _trees(self) -> list:
        from scipy.spatial import KDTree  # It is slow to import, and many tasks never terminate.

        return [KDTree(episode / self.std) for episode in self._episodes]

    def _is_near_expert_end(self, states: np.ndarray) -> np.ndarray:
        """Return whether most demonstrations come closest to each state after `MIN_PROGRESS`."""
        scaled = states[:, self.observed] / self.std
        progress = [tree.query(scaled)[1] / (tree.n - 1) for tree in self._trees]
        return np.median(progress, axis=0) > self.MIN_PROGRESS

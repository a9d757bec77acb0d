"""Batches of steps. States are flat rows, and actions are the env's own.

Users and their components get states in the env's units. Internally they are `StateEncoder`'s float32 output.
"""

from collections.abc import Sequence
from dataclasses import dataclass, field
from enum import IntEnum
from typing import Self

import numpy as np

UNKNOWN_AGE = -1


class ActionSource(IntEnum):
    """Which controller chose a step's action."""

    EXTERNAL = 0
    """Added experience, or a step from a checkpoint of version 4 or earlier."""
    RANDOM = 1
    EXPLORATION = 2
    EVALUATION = 3
    ZERO_ACTION = 4
    FALLBACK = 5
    INITIAL_POLICY = 6
    """The warm-up, by a function that was passed as `policy` or by the fallback policy, with noise."""


def _create_empty_column() -> np.ndarray:
    return np.empty(0, np.int64)


@dataclass(frozen=True)
class StatePairs:
    """Consecutive states (s, s'), each (n, width): all that a demonstration holds."""

    states: np.ndarray
    next_states: np.ndarray

    @staticmethod
    def from_episodes(episodes: Sequence[np.ndarray]) -> StatePairs:
        return StatePairs(
            np.concatenate([episode[:-1] for episode in episodes], dtype=np.float32),
            np.concatenate([episode[1:] for episode in episodes], dtype=np.float32),
        )

    @classmethod
    def join(cls, batches: Sequence[StatePairs]) -> Self:
        names = cls.__dataclass_fields__
        return cls(**{name: np.concatenate([getattr(batch, name) for batch in batches]) for name in names})

    def __len__(self) -> int:
        return len(self.states)

    def __getitem__(self, rows: slice | np.ndarray) -> Self:
        return type(self)(**{name: column[rows] for name, column in vars(self).items()})

    def sample(self, count: int) -> Self:
        """Rows drawn with replacement."""
        return self[np.random.randint(len(self), size=count)]

    def at_most(self, count: int) -> Self:
        return self.sample(count) if len(self) > count else self

    def columns(self, indices: np.ndarray | slice) -> StatePairs:
        return StatePairs(self.states[:, indices], self.next_states[:, indices])

    def among(self, others: StatePairs) -> np.ndarray:
        """Whether each pair is exactly one of `others`."""
        known = {row.tobytes() for row in others.with_changes()}
        return np.array([row.tobytes() in known for row in self.with_changes()])

    def with_changes(self) -> np.ndarray:
        """Rows of (s, s' - s), in which a small step is easier to read than in (s, s')."""
        return np.hstack([self.states, self.next_states - self.states])


@dataclass(frozen=True)
class Transitions(StatePairs):
    """Real steps, oldest first."""

    actions: np.ndarray
    """As the env executed them."""
    terminated: np.ndarray
    """Whether the task itself ended at `next_states`. A time limit does not count."""
    ages: np.ndarray
    """How many steps the episode had taken before this one, or `UNKNOWN_AGE`."""
    previous_states: np.ndarray
    """The state before each of `states`, or that state itself at an episode's start."""
    episode_indices: np.ndarray = field(default_factory=_create_empty_column)
    """Steps with one index are consecutive steps of one episode. By default, so are consecutive `ages`."""
    env_indices: np.ndarray = field(default_factory=_create_empty_column)
    """Which copy of a `VecEnv` took the step."""
    sources: np.ndarray = field(default_factory=_create_empty_column)
    """`ActionSource` values."""

    def __post_init__(self) -> None:
        if len(self.episode_indices) != len(self):
            is_start = (np.diff(self.ages, prepend=UNKNOWN_AGE) != 1) | (self.ages == 0)
            object.__setattr__(self, "episode_indices", np.cumsum(is_start))
        for name in ("env_indices", "sources"):
            if len(getattr(self, name)) != len(self):
                object.__setattr__(self, name, np.zeros(len(self), np.int32))

    def arrivals(self) -> StatePairs:
        """The steps that led to `states`."""
        return StatePairs(self.previous_states, self.states)

    def get_window_indices(self, offsets: Sequence[int]) -> tuple[np.ndarray, np.ndarray]:
        """Return the rows (n, offsets) that lie each offset later in each step's episode, and which exist.

        Beyond an episode's stored steps, the row is its first or last one.
        """
        order = np.argsort(self.episode_indices, kind="stable")
        first, stop = (
            np.searchsorted(self.episode_indices[order], self.episode_indices, side)[:, None]
            for side in ("left", "right")
        )
        positions = np.argsort(order)[:, None] + np.array(offsets, np.int64)
        return order[positions.clip(first, stop - 1)], (first <= positions) & (positions < stop)

    def paths(self) -> list[tuple[np.ndarray, np.ndarray]]:
        """Each episode's n stored steps, as the ages and the states of n + 1 rows."""
        order = np.argsort(self.episode_indices, kind="stable")
        episodes = np.split(order, np.flatnonzero(np.diff(self.episode_indices[order])) + 1)
        return [
            (
                self.ages[rows[0]] + np.arange(len(rows) + 1),
                np.vstack([self.states[rows[0]], self.next_states[rows]]),
            )
            for rows in episodes
            if len(rows)
        ]


@dataclass(frozen=True)
class ImaginedSteps(StatePairs):
    """Steps taken in a dynamics model."""

    actions: np.ndarray
    uncertainty: np.ndarray
    """(n,), at least 0: how much the model has yet to learn about each step, on any scale."""

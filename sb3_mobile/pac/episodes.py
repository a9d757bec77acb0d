"""A real episode, its validation, and its record in a checkpoint."""

from collections.abc import Iterator
from dataclasses import dataclass
from pathlib import Path

import gymnasium as gym
import numpy as np
from numpy.typing import ArrayLike

from sb3_mobile.data.files import read_archive
from sb3_mobile.data.write_ahead_log import LogRecord

# Version 1 was an npz archive. Version 2 is a write-ahead log: a record of the spaces, then one per episode.
KIND, VERSION = "PAC episodes", 2
ARRAY_NAMES = ("observations", "actions", "rewards")


@dataclass(frozen=True)
class Episode:
    observations: np.ndarray  # one more than actions
    actions: np.ndarray
    rewards: np.ndarray
    terminated: bool
    label: str = ""
    """Identifies the frozen policy that this episode evaluates, if any."""
    run_id: str = ""
    """Shared by the episodes that one trainer collected."""

    def to_record(self) -> LogRecord:
        metadata = {name: value for name, value in vars(self).items() if name not in ARRAY_NAMES}
        return LogRecord(metadata, {name: getattr(self, name) for name in ARRAY_NAMES})

    @staticmethod
    def from_record(record: LogRecord) -> Episode:
        return Episode(**record.arrays, **record.metadata)  # type: ignore[arg-type]


def find_invalid_value(space: gym.Space, observations: ArrayLike, rewards: ArrayLike) -> str | None:
    """Describe the first non-finite number, or observation outside a Discrete `space`, in a batch."""
    observations, rewards = np.asarray(observations), np.asarray(rewards)
    if not np.isfinite(rewards).all():
        return f"the reward {rewards[~np.isfinite(rewards)][0]}; expected a finite number"
    if observations.dtype.kind not in "biuf" or observations.shape[1:] != space.shape:
        return f"the observation {observations[0]!r}; expected an element of {space}"
    is_valid = np.isfinite(observations).reshape(len(observations), -1).all(axis=1)
    if isinstance(space, gym.spaces.Discrete):
        is_valid &= (observations == np.floor(observations)) & (observations >= 0) & (observations < space.n)
    if not is_valid.all():
        return f"the observation {observations[is_valid.argmin()]}; expected a finite element of {space}"
    return None


def read_version_1_records(path: Path) -> Iterator[LogRecord]:
    header, arrays, _ = read_archive(path, KIND, 1)
    yield LogRecord({"spaces": header["spaces"]}, {})
    start = 0
    for index, (length, terminated, label) in enumerate(header["episodes"]):
        steps = slice(start, start + length)
        observations = arrays["observations"][start + index : start + index + length + 1]
        yield Episode(
            observations, arrays["actions"][steps], arrays["rewards"][steps], terminated, label
        ).to_record()
        start += length

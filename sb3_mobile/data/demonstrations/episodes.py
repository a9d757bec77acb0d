"""`Demonstrations`: an expert's episodes, checked and read-only."""

from collections.abc import Iterator, Sequence
from dataclasses import dataclass, fields, replace
from itertools import pairwise
from typing import Any, overload

import numpy as np

from sb3_mobile.data.demonstrations.resampling import resample_episodes
from sb3_mobile.data.files import PathLike, write_archive
from sb3_mobile.data.outliers import repair_demonstrations

FILE_KIND, FILE_VERSION = "demonstrations", 1

NO_EPISODE = "The demonstrations are empty: there is no episode."
ONE_ROW = "Episode {} has only one row, and a transition needs at least two."

Episodes = tuple[np.ndarray, ...]
Keys = tuple[tuple[str, int], ...]


@dataclass(frozen=True, eq=False, repr=False)
class Demonstrations:
    """Episodes of observations. Build them with `load_demonstrations`.

    Attributes:
        episodes: One read-only float array of shape (T + 1, width) for each episode of T steps.
        actions: One array of T actions for each episode, if they were asked for and recorded.
        times: One array of T + 1 time stamps for each episode, if the source has a time column.
        keys: For Dict observations, the name and width of each key, in the order of the columns.
        names: For a table with a header, each column's name. They label output, and are not saved.
        terminated: For each episode, whether the task ended it, if the source has such a flag.
        notes: What the loader kept, dropped and split, and why. They are not saved.
    """

    episodes: Episodes
    actions: Episodes | None = None
    times: Episodes | None = None
    keys: Keys | None = None
    names: tuple[str, ...] | None = None
    terminated: tuple[bool, ...] | None = None
    notes: tuple[str, ...] = ()

    def __post_init__(self) -> None:
        _check_shapes(self.episodes)
        lengths = np.array([len(episode) for episode in self.episodes])
        dtype = np.float32 if all(episode.dtype == np.float32 for episode in self.episodes) else np.float64
        rows = np.concatenate(self.episodes, out=np.empty((lengths.sum(), self.width), dtype))
        check_finite(rows, lengths)
        object.__setattr__(self, "episodes", _split_read_only(rows, lengths))
        for name, expected in (("actions", lengths - 1), ("times", lengths)):
            if (parts := getattr(self, name)) is not None:
                if [len(part) for part in parts] != expected.tolist():
                    raise ValueError(f"The {name} do not line up with the observations.")
                object.__setattr__(self, name, _split_read_only(np.concatenate(parts), expected))

    @property
    def n_transitions(self) -> int:
        """The number of (state, next state) pairs."""
        return sum(map(len, self.episodes)) - len(self)

    @property
    def width(self) -> int:
        """The number of values in one observation."""
        return int(self.episodes[0].shape[1])

    def __len__(self) -> int:
        return len(self.episodes)

    def __iter__(self) -> Iterator[np.ndarray]:
        return iter(self.episodes)

    @overload
    def __getitem__(self, index: int) -> np.ndarray: ...
    @overload
    def __getitem__(self, index: slice) -> Demonstrations: ...
    def __getitem__(self, index: int | slice) -> np.ndarray | Demonstrations:
        if not isinstance(index, slice):
            return self.episodes[index]
        per_episode = {name: getattr(self, name) for name in ("episodes", "actions", "times", "terminated")}
        return replace(self, **{name: parts and parts[index] for name, parts in per_episode.items()})

    def __repr__(self) -> str:
        return f"Demonstrations({len(self)} episodes, {self.n_transitions} transitions, width {self.width})"

    def resample(self, dt: float, *, rate: float | None = None) -> Demonstrations:
        """Interpolate the episodes to one row every `dt`. Actions are dropped.

        Args:
            dt: The env's step, in seconds or in the unit of the time column.
            rate: Recorded rows per second. Without it, the time column is used.
        """
        for name, number in (("time step", dt), ("rate", 1 if rate is None else rate)):
            if not 0 < number < np.inf:
                raise ValueError(f"The {name} must be a positive number, not {number}.")
        times = self.times if rate is None else tuple(np.arange(len(episode)) / rate for episode in self)
        if times is None:
            raise ValueError(
                "These demonstrations have no time column. Pass rate= (recorded rows per second), "
                "or load them with time_column=."
            )
        # Interpolation would spread an outlier over its neighbors.
        episodes, times = resample_episodes(repair_demonstrations(self.episodes, self.names), times, dt)
        return Demonstrations(episodes, times=times, keys=self.keys, names=self.names, notes=self.notes)

    def __reduce__(self) -> tuple[type, tuple]:
        # Through the constructor, so that copies are read-only too.
        return Demonstrations, tuple(getattr(self, field.name) for field in fields(self))

    def save(self, path: PathLike) -> None:
        """Write a versioned, pickle-free file to exactly `path`. `load_demonstrations` reads it."""
        parts = {"obs": self.episodes, "acts": self.actions, "time": self.times}
        arrays = {name: np.concatenate(part) for name, part in parts.items() if part is not None}
        arrays["lengths"] = np.array([len(episode) - 1 for episode in self.episodes])
        if self.terminated is not None:
            arrays["terminated"] = np.array(self.terminated)
        write_archive(path, FILE_KIND, FILE_VERSION, {"keys": self.keys}, arrays)


def adopt_rows(rows: np.ndarray, lengths: np.ndarray, **other_fields: Any) -> Demonstrations:
    """Build `Demonstrations` on finite rows that nothing else refers to, without the constructor's copy."""
    demos = object.__new__(Demonstrations)
    vars(demos).update(other_fields, episodes=_split_read_only(rows, lengths))
    for name, part_lengths in (("actions", lengths - 1), ("times", lengths)):
        if (values := other_fields[name]) is not None:
            vars(demos)[name] = _split_read_only(values, part_lengths)
    return demos


def _split_read_only(rows: np.ndarray, lengths: np.ndarray) -> Episodes:
    """Lock `rows` and cut it into views of the given lengths."""
    rows.flags.writeable = False
    return tuple(rows[start:end] for start, end in pairwise([0, *np.cumsum(lengths).tolist()]))


def _check_shapes(episodes: Sequence[np.ndarray]) -> None:
    if not len(episodes):
        raise ValueError(NO_EPISODE)
    for number, episode in enumerate(episodes):
        if episode.ndim != 2 or not episode.size:
            raise ValueError(f"Episode {number} is empty or not (rows, width): its shape is {episode.shape}.")
        if len(episode) < 2:
            raise ValueError(ONE_ROW.format(number))
        if episode.shape[1] != episodes[0].shape[1]:
            raise ValueError(
                f"Episode {number} has width {episode.shape[1]}, but episode 0 has {episodes[0].shape[1]}."
            )


def check_finite(rows: np.ndarray, lengths: np.ndarray, allow_nan: bool = False) -> None:
    """Name the episode and row of the first NaN or infinity."""
    finite = ~np.isinf(rows) if allow_nan else np.isfinite(rows)
    if finite.all():
        return
    row, column = divmod(int(finite.argmin()), rows.shape[1])
    episode = int(np.searchsorted(np.cumsum(lengths), row, side="right"))
    value = "NaN" if np.isnan(rows[row, column]) else "infinity"
    raise ValueError(
        f"The demonstrations hold {value} in episode {episode}, row {row - lengths[:episode].sum()}, "
        f"column {column} (all counted from 0). Correct the value, or leave its column out with columns=."
    )

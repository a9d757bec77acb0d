"""`load_demonstrations`: from any source to `Demonstrations`."""

import os
from collections.abc import Iterable, Sequence
from numbers import Integral
from pathlib import Path
from typing import Any

import numpy as np

from sb3_mobile.data.demonstrations.assembly import assemble_demonstrations, check_missing_values
from sb3_mobile.data.demonstrations.episode_boundaries import mark_episodes
from sb3_mobile.data.demonstrations.episodes import Demonstrations
from sb3_mobile.data.demonstrations.formats.limit import MAX_BYTES, SizeLimit
from sb3_mobile.data.demonstrations.layouts import LayoutReader
from sb3_mobile.data.demonstrations.recording import LoadContext, concatenate_recordings

EXAMPLES = Path(__file__).parents[2] / "demos"


def load_demonstrations(
    source: Any,
    *,
    columns: Iterable[int | str] | None = None,
    episode_starts: Sequence[int] | np.ndarray | None = None,
    episode_length: int | None = None,
    episode_column: int | str | None = None,
    time_column: int | str | None = None,
    time_axis: int | None = None,
    with_actions: bool = False,
    action_columns: Iterable[int | str] | None = None,
    max_bytes: int = MAX_BYTES,
) -> Demonstrations:
    """Read an expert's observations. Loading never runs code from a file.

    Args:
        source: Episodes in memory, a table, or the path of a file or directory. See docs/demonstrations.md.
        columns: The names or indices of the observation's columns, in the env's order.
        episode_starts: The rows that begin an episode, or a flag for each row. Adds to the source's own.
        episode_length: The number of rows in every episode.
        episode_column: The column that tells episodes apart, if its name is not a usual one.
        time_column: The column of time stamps, if its name is not a usual one.
        time_axis: The axis of the observation array that is time, if the data does not show it.
        with_actions: Read the actions too.
        action_columns: The action's columns, if their names are not usual ones. Implies `with_actions`.
        max_bytes: Refuse a source on disk that is larger than this once unpacked.

    Raises:
        ValueError: If the source can't be read, or can be read in more than one way.
    """
    has_boundaries = episode_starts is not None or episode_length is not None
    if isinstance(source, Demonstrations) and columns is None and not has_boundaries:
        return source
    if episode_length is not None and (not isinstance(episode_length, Integral) or episode_length < 2):
        raise ValueError(
            f"episode_length must be a whole number of rows, at least 2, not {episode_length!r}."
        )
    if time_axis not in (None, 0, 1, 2, -1):
        raise ValueError(f"time_axis must be 0, 1, 2 or -1, not {time_axis!r}.")
    context = LoadContext(
        _validate_columns(columns, "columns"),
        _validate_columns(action_columns, "action_columns"),
        episode_column,
        time_column,
        time_axis,
        with_actions or action_columns is not None,
        is_time_last=None if time_axis is None else time_axis in (1, -1),
    )
    recordings = LayoutReader(context, SizeLimit(max_bytes)).read_source(source)
    recording = concatenate_recordings(recordings, context)
    del recordings  # Frees the parts before the rows are copied again.
    check_missing_values(recording)
    mark_episodes(recording, context, episode_starts, episode_length)
    # Arrays in memory belong to the caller, who may overwrite them.
    return assemble_demonstrations(recording, context, copy=not isinstance(source, str | os.PathLike))


def example_demonstrations(env_id: str) -> Demonstrations:
    """The expert episodes that ship with the package for `env_id`."""
    return load_demonstrations(example_path(env_id))


def example_path(env_id: str) -> Path:
    shipped = {path.stem: path for path in sorted(EXAMPLES.glob("*.npz"))}
    if env_id not in shipped:
        raise ValueError(f"No example demonstrations for {env_id!r}. There are: {', '.join(shipped)}.")
    return shipped[env_id]


def _validate_columns(columns: Iterable[int | str] | None, keyword: str) -> list[int | str] | None:
    if columns is None:
        return None
    listed = list(columns) if isinstance(columns, Iterable) and not isinstance(columns, str) else [columns]
    if not listed or any(isinstance(item, bool) or not isinstance(item, Integral | str) for item in listed):
        raise ValueError(f"{keyword} must be a list of names or indices, not {columns!r}.")
    return [str(item) if isinstance(item, str) else int(item) for item in listed]

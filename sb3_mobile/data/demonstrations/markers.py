"""Decodes one table's episode markers, end flags and clocks into per-row arrays."""

from typing import Any

import numpy as np

from sb3_mobile.data.demonstrations.formats.table import (
    Columns,
    ValueType,
    get_shape,
    get_value_type,
    to_integers,
    to_numbers,
)
from sb3_mobile.data.demonstrations.motion import SENTINEL_VALUES
from sb3_mobile.data.demonstrations.names import get_role
from sb3_mobile.data.demonstrations.recording import LoadContext, Recording

OFFSET_KINDS, FLAG_KINDS = ("lengths", "indices", "ends"), ("terminal", "timeout", "last")
CLOCK_TYPES = (ValueType.NUMBER, ValueType.DATE)
MARKER_KINDS = (*OFFSET_KINDS, "starts", "episode", *FLAG_KINDS, "step", "time")


def read_markers(
    recording: Recording, table: Columns, groups: dict[Any, list[Any]], context: LoadContext
) -> list[Any]:
    """Add the arrays that the marker columns encode to `recording`, and return the names of those used."""
    arrays, is_episode, row_count = recording.arrays, recording.has_all_starts, len(recording.arrays["obs"])
    if (next_shape := arrays.get("next_obs", arrays["obs"]).shape) != arrays["obs"].shape:
        raise ValueError(f"obs has the shape {arrays['obs'].shape}, but next_obs {next_shape}.")
    is_start = arrays["is_start"] = np.zeros(row_count, bool)
    is_start[0], used_names = True, []
    for kind in MARKER_KINDS:
        names = sorted(groups[kind], key=lambda name: get_role(name).rank)
        if kind == "episode" and len(names) > 1:
            raise ValueError(f"Each of {groups[kind]} could mark the episodes. Choose with episode_column=.")
        for name in names if kind in FLAG_KINDS else names[:1]:
            values, is_per_row = table[name], get_shape(table[name]) in ((row_count,), (row_count, 1))
            if kind in FLAG_KINDS:
                flags = _read_flags(values, name, is_start, recording.has_all_starts)
                arrays[kind] = arrays[kind] | flags if kind in arrays else flags
            elif kind in ("step", "time") and is_per_row and get_value_type(values) in CLOCK_TYPES:
                arrays[kind] = _read_clock(np.asarray(values).ravel(), name)
            elif kind == "episode" and is_per_row:
                is_start[_find_id_changes(np.asarray(values).ravel(), arrays["obs"])] = True
            elif kind == "starts" or (kind in OFFSET_KINDS and not is_episode):
                is_start[decode_offsets(kind, values, row_count, name)] = True
            else:
                continue
            # A constant column says nothing about resets.
            is_informative = kind in ("starts", "episode") and bool(is_start[1:].any())
            recording.has_all_starts |= kind in OFFSET_KINDS or is_informative
            used_names.append(name)
    context.add_note("Read episode boundaries and time from {}.", used_names)
    recording.align_actions()
    return used_names


def decode_offsets(kind: str, values: Any, row_count: int, name: Any) -> np.ndarray:
    """Return the first rows of episodes, from their lengths, starts, ends or imitation's split points."""
    numbers = to_integers(values, name)
    is_flags = len(numbers) == row_count and (np.isin(numbers, (0, 1, *SENTINEL_VALUES))).all()
    if kind in ("starts", "ends") and is_flags:
        starts = np.flatnonzero(numbers == 1) + (kind == "ends")
    elif kind == "lengths":
        if row_count - numbers.sum() not in (0, len(numbers)) or (numbers < 0).any():
            raise ValueError(
                f"{name!r} adds up to {numbers.sum()} steps in {len(numbers)} episodes, which fits neither T "
                f"nor T + 1 rows for each: there are {row_count} rows."
            )
        starts = np.cumsum(numbers + (numbers.sum() < row_count))
    elif kind == "indices":  # They split the actions, and each episode has one more observation.
        starts = numbers + np.arange(len(numbers)) + 1
        if (np.diff([0, *starts, row_count]) < 2).any():
            raise ValueError(
                f"{name!r} are not imitation's split points for {row_count} rows. Name them 'starts'."
            )
    elif kind == "ends":
        if not len(numbers) or numbers[-1] not in (row_count - 1, row_count) or numbers.min() < 0:
            raise ValueError(f"The last of {name!r} must be the end of the {row_count} rows.")
        starts = numbers + row_count - numbers[-1]
    else:
        starts = numbers
        if len(numbers) > 2 and numbers.max() <= 1:
            raise ValueError(f"{name} has {len(numbers)} flags, but there are {row_count} rows.")
        if ((numbers < 0) | (numbers >= row_count + (name == "split_points"))).any():
            raise ValueError(
                f"{name} must be rows from 0 to {row_count - 1}, not {numbers.min()} to {numbers.max()}."
            )
    return starts[starts < row_count]


def _read_flags(values: Any, name: Any, is_start: np.ndarray, has_all_starts: bool) -> np.ndarray:
    """Return one flag for each row, from one for each row, step or episode. May add to `is_start`."""
    numbers = to_numbers(values, name).ravel()
    flags = numbers if numbers.dtype == bool else (numbers > 0) & (numbers < min(map(abs, SENTINEL_VALUES)))
    if len(flags) == len(is_start):
        return flags
    if not has_all_starts and len(flags) > 1 and not is_start[1:].any():
        ends = np.flatnonzero(flags[:-1]) + 1
        if len(flags) + len(ends) + 1 != len(is_start):
            raise ValueError(
                f"{name!r} has {len(flags)} flags for {len(ends) + 1} episodes in {len(is_start)} rows."
            )
        is_start[ends + np.arange(len(ends)) + 1] = True
    is_last, row_flags = np.roll(is_start, -1), np.zeros(len(is_start), bool)
    for mask in (is_last, ~is_last):
        if len(flags) == np.count_nonzero(mask):
            row_flags[mask] = flags
            break
    return row_flags


def _find_id_changes(ids: np.ndarray, rows: np.ndarray) -> np.ndarray:
    starts = np.flatnonzero(np.append(True, ids[1:] != ids[:-1]))
    singles = starts[np.diff(starts, append=len(ids)) == 1]
    is_missing = ids[singles] != ids[singles]
    if len(adjacent := singles[is_missing][1:][np.diff(singles[is_missing]) == 1]):
        raise ValueError(f"The episode column is empty in row {adjacent[0] - 1}. Fill it in on every row.")
    if len(singles) > max(len(ids) / 4, 1) and len(set(ids[starts].tolist())) < len(starts):
        raise ValueError(
            f"The episodes' rows are interleaved, as at row {singles[0]}. Sort by episode, then by step."
        )
    false_starts = []
    for row in singles[is_missing | np.isin(ids[singles], SENTINEL_VALUES)]:
        # A row whose id is missing belongs to the episode of the nearer adjacent row.
        before, after = (
            np.abs(rows[i] - rows[row]).sum() if 0 <= i < len(ids) else np.inf for i in (row - 1, row + 1)
        )
        is_inside = 0 < row < len(ids) - 1 and ids[row - 1] == ids[row + 1]
        false_starts += [row, row + 1] if is_inside else [row + (after < before)]
    return np.setdiff1d(starts, false_starts)


def _read_clock(values: np.ndarray, name: Any) -> np.ndarray:
    if values.dtype.kind in "mM":
        return (values - values[np.isnat(values).argmin()]) / np.timedelta64(1, "s")
    return to_numbers(values, name).astype(np.float64)

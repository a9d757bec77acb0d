"""Decides where episodes begin and end, so that no transition spans a reset or a gap."""

from typing import Any

import numpy as np

from sb3_mobile.data.demonstrations import motion
from sb3_mobile.data.demonstrations.markers import FLAG_KINDS, decode_offsets
from sb3_mobile.data.demonstrations.recording import LoadContext, Recording, format_items
from sb3_mobile.data.demonstrations.resampling import MAX_GAP_FACTOR

MAX_LISTED_RESETS = 100


def mark_episodes(
    recording: Recording, context: LoadContext, episode_starts: Any, episode_length: int | None
) -> None:
    """Complete "is_start", move final observations into "obs", and drop rows that are no transition."""
    arrays, row_count = recording.arrays, len(recording.arrays["obs"])
    is_start, arrays["source_row"] = arrays["is_start"], np.arange(row_count, dtype=np.uint32)
    if episode_starts is not None:
        is_start[decode_offsets("starts", episode_starts, row_count, "episode_starts")] = True
        recording.has_all_starts = True
    if episode_length is not None:
        _check_episode_length(episode_length, row_count)
        is_start[::episode_length] = True
    recording.align_actions()
    if recording.is_clean:
        return

    def split_at(rows: np.ndarray, cause: str) -> None:
        rows = rows[rows < row_count]
        context.add_note(f"Started an episode at rows {{}}: {cause}.", rows[~is_start[rows]].tolist())
        is_start[rows] = True

    if "next_obs" in arrays:
        breaks = _find_chain_breaks(arrays["obs"], arrays["next_obs"])
        split_at(breaks, "next_obs differs from the next row")
        recording.has_all_starts |= len(breaks) > 0
    for kind in (kind for kind in ("step", "time") if kind in arrays):
        breaks = _find_clock_breaks(arrays[kind], arrays["obs"], is_start, kind)
        split_at(breaks, f"the {kind} column restarts or has a gap")
    if len(ends := _find_flagged_ends(recording, context)):
        offsets = _infer_flag_offsets(recording, ends)
        split_at(np.unique([ends + offset for offset in offsets]), "an end flag")
        if offsets == [2] and "next_obs" in arrays:
            recording.drop_rows(ends + 1, "the reset step of a vector env", context)
    _drop_unfilled_rows(recording, context)
    if not recording.has_all_starts:
        _reject_unmarked_resets(recording)
    recording.align_actions()
    if arrays.get("actions", arrays["obs"]).shape[:1] != arrays["is_start"].shape:
        raise ValueError(
            "The actions do not line up with the observations: expected one for each step or row."
        )
    recording.insert_final_observations()
    recording.drop_rows(_find_false_final_rows(recording), "the next episode's first observation", context)


def _check_episode_length(length: int, row_count: int) -> None:
    if row_count % length:
        fix = "If the episodes differ in length, pass episode_starts= instead."
        if row_count % (length + 1) == 0:
            fix = f"It counts rows, and {length} steps with the final observation make {length + 1}."
        raise ValueError(f"{row_count} rows do not divide into episodes of episode_length={length}. {fix}")


def _find_chain_breaks(rows: np.ndarray, next_rows: np.ndarray) -> np.ndarray:
    """Return the rows that differ from the previous row's next_obs, other than by one faulty cell."""
    breaks = np.unique(np.flatnonzero(next_rows[:-1] != rows[1:]) // rows.shape[1])
    expected, actual = next_rows[breaks], rows[breaks + 1]
    differs = np.abs(expected - actual) > 0
    sample = rows[motion.sample_indices(np.ones(len(rows), bool), rows.shape[1])]
    has_outlier = (differs & motion.find_outliers(np.array([expected, actual]), sample).any(0)).any(1)
    is_confirmed = ((expected == actual) & (expected != rows[breaks])).sum(1) > 1
    return breaks[differs.sum(1) > (is_confirmed | (has_outlier & (len(rows) > 20)))] + 1


def _find_clock_breaks(clock: np.ndarray, rows: np.ndarray, is_start: np.ndarray, kind: str) -> np.ndarray:
    """Return the rows where `clock` restarts or skips. Repairs its isolated faulty cells in place."""
    steps = motion.sample_indices(~is_start[1:], 1)
    sample = clock[steps + 1] - clock[steps]
    if np.sum(sample < 0) > len(sample) / 2:
        raise ValueError(
            f"The {kind} column does not count upwards. Sort the rows by episode, then by {kind}. "
            "If it is a coordinate, name it in columns=."
        )
    if not (sample > 0).any():
        return steps[:0]
    if (stride := round(len(sample) / np.count_nonzero(sample))) > 1:
        adjacent, strided = (np.abs(rows.take(steps + n, 0, mode="clip") - rows[steps]) for n in (1, stride))
        if np.mean(np.median(adjacent, axis=0) > 2 * np.median(strided, axis=0)) >= 0.5:
            raise ValueError(
                f"Groups of {stride} rows share one {kind} and belong to different series. Sort the rows by "
                "env, or pivot the table to one column for each sensor."
            )
        if kind == "step":  # A phase number, not a counter.
            return steps[:0]
    period = np.quantile(sample[sample > 0], 0.5, method="lower")
    # An exact clock reveals a single lost row. One with jitter does not.
    is_exact = kind == "step" or np.mean(np.abs(sample / period - 1) < 0.01) > 0.9
    max_tick, ticks = period * (1.5 if is_exact else MAX_GAP_FACTOR), np.diff(clock)
    is_break = np.append(True, ~((ticks > 0 if kind == "step" else ticks >= 0) & (ticks <= max_tick)))
    isolated = np.flatnonzero(is_break & np.append(is_break[1:], True))
    for row in isolated[np.isnan(clock[isolated]) | np.isin(clock[isolated], motion.SENTINEL_VALUES)]:
        source, sign = (min(row + 1, len(clock) - 1), -1) if is_start[row] else (row - 1, 1)
        clock[row] = clock[source] + sign * period
    breaks = np.flatnonzero(is_break[1:]) + 1
    ticks = clock[breaks] - clock[breaks - 1]
    return breaks[(ticks < 0) | (ticks > max_tick) | ((ticks == 0) & (kind == "step"))]


def _find_flagged_ends(recording: Recording, context: LoadContext) -> np.ndarray:
    """Return the rows whose end flag means a reset that is not marked yet."""
    arrays, is_start = recording.arrays, recording.arrays["is_start"]
    ends, latched_ends = np.zeros(0, int), np.zeros(0, int)
    is_last = np.append(is_start[1:], [True, True])
    for kind in (kind for kind in FLAG_KINDS if kind in arrays):
        rows = np.flatnonzero(arrays[kind])
        continues = np.isin(rows + 1, rows) & ~is_last[rows]
        if 2 * continues.sum() >= len(rows) > 0:
            context.add_note("The {} flag stays on in consecutive rows, so it marks a goal.", [kind])
            latched_ends = np.union1d(latched_ends, rows[~continues])
            arrays[kind] = np.zeros(len(is_start), bool)
        else:
            ends = np.union1d(ends, rows)
    if len(latched_ends) and (len(ends) or recording.has_all_starts or is_start[1:].any()):
        latched_ends = recording.find_resets(latched_ends + 1) - 1
    ends = np.union1d(ends, latched_ends)
    # Without next_obs, a flag on the last step is followed by the row of the final observation.
    return ends[~is_last[ends] & ~(is_last[ends + 1] & ("next_obs" not in arrays))]


def _infer_flag_offsets(recording: Recording, ends: np.ndarray) -> list[int]:
    """Return the rows from a flag to its reset: 1 on a last row, 2 on a last step, 0 on a first row."""
    rows, is_start = recording.get_finite_obs(), recording.arrays["is_start"]
    candidates = (ends + np.array([[1], [2], [0]])).clip(0, len(rows) - 1)
    is_reset = np.isin(candidates, recording.find_resets(np.unique(candidates)))
    scores = (is_reset | is_start[candidates] | (rows[candidates] == rows[0]).all(2)).mean(1)
    if scores.max() >= 0.5:
        return [(1, 2, 0)[scores.argmax()]]
    # With next_obs, either transition could lead to the reset, so neither is kept.
    return [1, 2] if "next_obs" in recording.arrays else [1]


def _drop_unfilled_rows(recording: Recording, context: LoadContext) -> None:
    """Drop a last episode of zeros: the unfilled slots of a preallocated buffer."""
    arrays, start = recording.arrays, np.flatnonzero(recording.arrays["is_start"])[-1]
    roles = arrays.keys() & {"obs", "next_obs", *FLAG_KINDS}
    is_buffer = len(roles) > 1 and 0 < start < len(arrays["obs"]) - 1
    if is_buffer and not any(arrays[role][start:].any() for role in roles):
        recording.drop_rows(np.arange(start, len(arrays["obs"])), "unfilled zeros", context)


def _reject_unmarked_resets(recording: Recording) -> None:
    resets, is_start = recording.find_resets(), recording.arrays["is_start"]
    # A jump on an episode's last row is dropped later.
    if len(resets := resets[~np.append(is_start, True)[resets + 1]]):
        period = np.gcd.reduce([*resets, len(is_start)])
        regular = f", or episode_length={period} if every episode has that many rows" if period >= 10 else ""
        raise ValueError(
            f"The observations jump as if the env had been reset, at {len(resets)} rows that are not marked "
            f"as the start of an episode (counted from 0): {format_items(resets, MAX_LISTED_RESETS)}. Small "
            f"resets may be missing from this list. Pass the first row of every episode as "
            f"episode_starts={regular}. If the jumps are real steps, pass episode_starts=[0]."
        )


def _find_false_final_rows(recording: Recording) -> np.ndarray:
    """Return the last rows of episodes that are really the automatic reset of a VecEnv."""
    rows, (lasts, lengths) = recording.get_finite_obs(), recording.get_bounds()
    starts = lasts - lengths + 1
    # Single transitions have no adjacent steps to be compared with, and chained ones repeat rows by design.
    is_long = lengths > 2
    sets_flag = ((rows[lasts] == 1) & (rows[lasts - 1] == 0) & (rows[starts] == 0).all(0)).any(1)
    is_reset = np.isin(lasts, recording.find_resets(lasts[is_long & ~sets_flag]))
    is_repeated = (rows[lasts[:-1]] == rows[starts[1:]]).all(1) & (rows[lasts] != rows[lasts - 1])[:-1].any(1)
    is_repeated = np.append(is_repeated, False)
    is_reset |= is_repeated & is_long
    if 2 * is_reset.sum() < max(int(is_long.sum()), 1):
        return lasts[is_reset]
    # A recorder treats all finished episodes alike, so a majority decides for the rest.
    is_flagged = recording.get_end_flags(lasts, *FLAG_KINDS)
    return lasts[(lasts > starts) & (is_reset | is_repeated | is_flagged | ~is_flagged.any())]

"""Decides which axis of an array is time, and splits arrays that have an axis of episodes or envs."""

from collections.abc import Iterable, Sequence
from itertools import islice
from typing import Any

import numpy as np

from sb3_mobile.data.demonstrations.formats.replay_buffers import is_chained_along_first_axis
from sb3_mobile.data.demonstrations.formats.table import Columns, get_shape, is_array, is_image, to_numbers
from sb3_mobile.data.demonstrations.names import find_names
from sb3_mobile.data.demonstrations.recording import LoadContext

MIN_STEP_COUNT, MAX_TRANSPOSED_WIDTH, SAMPLE_SIZE = 20, 32, 200
MASK_NAMES = "mask", "masks", "valid", "attention_mask"


def is_stack(table: Columns, obs: Any) -> bool:
    """Return whether `obs` has an axis of episodes or envs. Per-row markers imply matrix observations."""
    shape, flag_names = get_shape(obs), find_names(table, "terminal", "timeout")
    if len(shape) == 2 and shape[1] > 1 and any(get_shape(table[name]) == shape for name in flag_names):
        return True  # Scalar observations.
    if len(shape) < 3 or (len(shape) == 4 and is_image(obs)):
        return False
    markers = find_names(table, "episode", "indices", "starts", "ends")
    if is_array(obs):
        markers += [name for name in flag_names if not np.all(table[name])]
        markers += [n for n in find_names(table, "step", "time") if get_shape(table[n]) != shape[1:2]]
    has_lengths = all(get_shape(table[name]) == shape[:1] for name in find_names(table, "lengths"))
    return has_lengths and not any(len(get_shape(table[name])) == 1 for name in markers)


def split_stack(table: Columns, obs_name: Any, context: LoadContext) -> tuple[list[Columns], bool]:
    """Return the tables in a stack, and whether each is one episode."""
    kinds = "next_obs", "terminal", "timeout", "last", "starts", "lengths", "time"
    names = [obs_name, *find_names(table, *kinds, *["actions"] * context.with_actions)]
    names = [name for name in names if get_shape(table[name])[:1] == get_shape(table[obs_name])[:1]]
    stacks = {name: _to_array_if_uniform(table[name], name) for name in names}
    obs, lengths_names = stacks[obs_name], find_names(stacks, "lengths")
    if is_array(obs) and obs.size:
        if context.time_axis is not None:
            context.is_time_last = context.time_axis in (2, -1)
        is_chained = any(is_chained_along_first_axis(obs, stacks[n]) for n in find_names(stacks, "next_obs"))
        if context.time_axis == 0 or (context.time_axis is None and (is_chained or obs.shape[1] == 1)):
            context.add_note("Read {} as (steps, envs, coordinates).", [obs_name])
            stacks = {n: stack for n, stack in stacks.items() if is_array(stack) and len(stack.shape) > 1}
            return [{n: stack[:, i] for n, stack in stacks.items()} for i in range(obs.shape[1])], False
        for mask in (to_numbers(table[n], n) for n in MASK_NAMES if get_shape(table.get(n)) == obs.shape[:2]):
            # A mask that is 0 in the last step alone may be an inverted done flag.
            if not lengths_names and (mask[:, 1:] <= mask[:, :-1]).all() and not mask[:, :-1].all():
                stacks["lengths"], lengths_names = np.count_nonzero(mask, axis=1), ["lengths"]
        is_padded = obs[:, 0].reshape(len(obs), -1).any(1) & ~obs[:, -2:].reshape(len(obs), -1).any(1)
        if is_array(table[obs_name]) and obs.dtype.kind == "f" and is_padded.any() and not lengths_names:
            raise ValueError(
                f"Episode {is_padded.argmax()} ends in rows of zeros that look like padding. Pass a list of "
                "episodes, each cut to its length, or dict(obs=array, lengths=...)."
            )
        if len(stacks) == 1 and not detect_time_last([obs[0]], context):  # Much faster for many episodes.
            reject_time_major(obs[:SAMPLE_SIZE], context)
            rows = obs.reshape(len(obs) * obs.shape[1], -1)
            return [{obs_name: rows, "lengths": np.full(len(obs), obs.shape[1])}], False
    episodes = [{name: stack[index] for name, stack in stacks.items()} for index in range(len(obs))]
    for lengths_name in lengths_names[:1]:
        # An array with one row more than the longest episode holds the final observation.
        full_length = max(stacks[lengths_name]) + 1
        for episode in episodes:
            length = int(episode.pop(lengths_name))
            episode |= {n: v[: length + (len(v) == full_length)] for n, v in episode.items() if get_shape(v)}
    return list(episodes), True


def _to_array_if_uniform(values: Any, name: Any) -> Any:
    is_uniform = is_array(values) or (all(map(is_array, values)) and len(set(map(get_shape, values))) == 1)
    return to_numbers(values, name) if is_uniform else values


def is_ragged_in_last_axis(episodes: Iterable[Any]) -> bool:
    shapes = {shape for obs in islice(episodes, SAMPLE_SIZE) if len(shape := get_shape(obs)) == 2}
    return len(shapes) > 1 and len({shape[0] for shape in shapes}) == 1 and all(b > a > 0 for a, b in shapes)


def detect_time_last(columns: Iterable[Any], context: LoadContext) -> bool:
    """Return whether matrices are (coordinates, time). The first one decides for all episodes."""
    if context.is_time_last is None and (matrices := [v for v in columns if len(get_shape(v)) == 2]):
        row_count, width = get_shape(matrices[0])
        context.is_time_last = False
        if width > max(row_count, MIN_STEP_COUNT) and row_count > 1:
            sample = to_numbers(matrices[0], "obs")[:SAMPLE_SIZE, :SAMPLE_SIZE].astype(np.float64)
            along_rows, along_columns = (np.nanmedian(np.abs(np.diff(sample, axis=axis))) for axis in (0, 1))
            context.is_time_last = bool(0 < 2 * along_columns < along_rows)
        if context.is_time_last and row_count > MAX_TRANSPOSED_WIDTH:
            raise ValueError(
                f"The matrix of shape {row_count, width} is smoother along its last axis than its first. "
                "Pass time_axis=-1 if it is (coordinates, time), or else the index of its time axis."
            )
    return bool(context.is_time_last)


def reject_time_major(episodes: Sequence[np.ndarray] | np.ndarray, context: LoadContext) -> None:
    """Reject "episodes" that are the steps of a VecEnv, each with one row for each env."""
    sample, env_count = episodes[:SAMPLE_SIZE], len(episodes[0])
    if context.time_axis or len({rows.shape for rows in sample}) > 1:
        return
    if env_count < 2 or len(sample) <= max(env_count, MIN_STEP_COUNT):
        return
    stack = np.nan_to_num(np.array(sample, np.float64), posinf=0, neginf=0)
    next_item, next_row = (np.median(np.abs(np.diff(stack, axis=axis)), (0, 1)) for axis in (0, 1))
    distant_item = np.median(np.abs(stack - np.roll(stack, len(stack) // 2, axis=0)), (0, 1))
    if (2 * next_item < np.minimum(next_row, distant_item)).any():
        raise ValueError(
            f"The episodes of {env_count} rows continue one another, like the steps of {env_count} envs. For "
            "an array of (steps, envs, obs), pass time_axis=0 or np.swapaxes(observations, 0, 1)."
        )

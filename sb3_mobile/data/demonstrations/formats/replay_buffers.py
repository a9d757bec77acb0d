"""Stable-Baselines3's buffers: rings of shape (slots, envs, ...), which may be partly filled."""

from collections.abc import Mapping
from functools import partial
from typing import Any

import numpy as np

from sb3_mobile.data.demonstrations.formats.table import Columns, Table, flatten_columns, get_shape

ARRAY_NAMES = ("observations", "next_observations", "actions", "dones", "timeouts", "episode_starts")
SAMPLE_SIZE = 200


def is_replay_buffer(table: Columns) -> bool:
    """Return whether `table` holds a buffer's attributes, or the arrays of a `ReplayBuffer`."""
    if "observations" in table and "pos" in table and "full" in table:
        return True
    if not all(name in table for name in ("observations", "next_observations", "dones")):
        return False
    shape = get_shape(table["dones"])
    if len(shape) != 2 or not hasattr(table["dones"], "dtype") or shape[0] <= shape[1]:
        return False
    obs, next_obs = _get_first_arrays(table)
    return obs.shape[:2] == shape and (shape[1] == 1 or is_chained_along_first_axis(obs, next_obs))


def is_chained_along_first_axis(obs: np.ndarray, next_obs: Any) -> bool:
    """Return whether next_obs continues in the next slot, as in (steps, envs), and not (episodes, steps)."""
    if obs.shape != get_shape(next_obs) or min(obs.shape[:2]) < 2:
        return False
    obs, next_obs = obs[:SAMPLE_SIZE, :SAMPLE_SIZE], next_obs[:SAMPLE_SIZE, :SAMPLE_SIZE]
    return bool(np.mean(next_obs[:-1] == obs[1:]) > np.mean(next_obs[:, :-1] == obs[:, 1:]))


def split_replay_buffer(table: Columns) -> list[Table]:
    """Return one table for each env, with the filled slots in the order in which they were written."""
    names = [name for name in ARRAY_NAMES if name in table and table[name] is not None]
    slot_count, env_count = get_shape(table["dones" if "dones" in table else "episode_starts"])
    if "pos" in table:
        if table.get("generator_ready"):
            raise ValueError("The RolloutBuffer was flattened by get(). Pass a copy made before training.")
        # With optimize_memory_usage, the slot at `pos` holds the newest next observation.
        position = int(table["pos"]) + ("dones" in table and "next_observations" not in names)
        slots = np.roll(np.arange(slot_count), -position) if table["full"] else np.arange(position)
    else:
        slots = _infer_slot_order(table)

    def read_column(env_index: int, values: Any) -> Any:
        if isinstance(values, Mapping):
            return Table(values, lambda name: read_column(env_index, values[name]))
        return np.asarray(values)[slots, env_index]

    return [
        Table(names, partial(lambda index, name: read_column(index, table[name]), index))
        for index in range(env_count)
    ]


def _get_first_arrays(table: Columns) -> list[np.ndarray]:
    columns = (flatten_columns(table, [name]).values() for name in ("observations", "next_observations"))
    return [np.asarray(next((values for values in each if values is not None), ())) for each in columns]


def _infer_slot_order(table: Columns) -> np.ndarray:
    """Recover the buffer's position from its arrays alone."""
    dones = np.asarray(table["dones"]) != 0
    obs, next_obs = (array.reshape(*dones.shape, -1) for array in _get_first_arrays(table))
    is_filled = obs.any((1, 2)) | next_obs.any((1, 2)) | dones.any(1)
    if not is_filled[-1]:
        return np.arange(len(is_filled) - is_filled[::-1].argmax())
    # In a ring that has wrapped, the chain of observations breaks without a done flag at the newest slot.
    is_broken = (next_obs != np.roll(obs, -1, axis=0)).any(2)
    if (is_broken[-1] & ~dones[-1]).any() or dones[-1].all():
        return np.arange(len(dones))
    newest = np.argmax(2 * (is_broken & ~dones).any(1) + is_broken.all(1))
    return np.roll(np.arange(len(dones)), -1 - newest)

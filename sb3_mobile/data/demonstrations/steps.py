"""Distinguishes a list of steps from a list of episodes, and names the fields of tuples."""

import os
from collections.abc import Mapping, Sequence
from typing import Any

import numpy as np

from sb3_mobile.data.demonstrations.formats.table import Columns, get_shape, has_header, transpose_records
from sb3_mobile.data.demonstrations.names import find_names, get_role

SAMPLE_SIZE = 200


def convert_sequence(items: Sequence[Any], is_episode: bool) -> Columns | None:
    """Return the table that `items` form, or None if each item is an episode."""
    if not items or isinstance(items[0], str | os.PathLike) or has_header(items[0]):
        return None
    if is_episode and type(items) is tuple and len(get_shape(items[0])) > 1:
        return _name_tuple_fields(*items)
    if not _is_step(items, is_episode):
        return {"obs": items} if is_episode else None
    if isinstance(items[0], Mapping):
        return transpose_records(items)
    if get_obs(items[0]) is items[0]:
        return {"obs": items}
    return _name_tuple_fields(*map(list, zip(*items, strict=False)))


def get_obs(item: Any) -> Any:
    """Return the observations of a step or an episode, which may be the item itself."""
    if isinstance(item, Mapping):
        names = find_names(item, "obs")
        return item[names[0]] if names and "achieved_goal" not in item else item
    if not isinstance(item, list | tuple) or not item:
        return item
    if type(item) is not tuple:
        return item[0] if get_shape(item[0]) and not get_shape(item[-1]) else item
    has_flag = isinstance(item[-1], bool | np.bool) and len(item) in (5, 6) and not isinstance(item[0], bool)
    return item[0] if has_flag or get_shape(item[0]) else item


def _is_step(items: Sequence[Any], is_episode: bool) -> bool:
    first, obs = items[0], get_obs(items[0])
    if not isinstance(obs, Mapping):
        shape = get_shape(obs)
        is_vector = shape[:-1] in ((), (1,)) and len(items) > 1  # A VecEnv of one env adds an axis.
        return not shape or (is_vector and all(get_shape(get_obs(item)) == shape for item in items))
    if is_episode:
        return True
    # The keys of a Dict observation are vectors in a step, and may be series in an episode.
    kinds = "time", "clock", "step", "actions"
    others = first[1:] if type(first) is tuple else [first[name] for name in find_names(first, *kinds)]
    shapes = {get_shape(obs[name]) for name in obs if obs is not first or get_role(name).kind is None}
    has_scalar = any(value is not None and not get_shape(value) for value in others)
    is_step = has_scalar or sum(len(shape) == 1 for shape in shapes) > 1
    return shapes == {()} or (is_step and all(len(shape) != 2 for shape in shapes))


def _name_tuple_fields(obs: Any, *others: Any) -> Columns:
    """Name the fields of (obs, action, reward, next_obs, done), of which any but obs may be absent."""
    table = {"obs": obs}
    for index, values in enumerate(others):
        if get_shape(values) == get_shape(obs) and "next_obs" not in table:
            pairs = zip(values[:SAMPLE_SIZE], obs[1:SAMPLE_SIZE], strict=False)
            is_chained = 2 * sum(np.array_equal(*pair) for pair in pairs) >= min(len(obs), SAMPLE_SIZE)
            # Shuffled steps do not chain, but next_obs then has its usual position.
            if is_chained or (index > 0 and len(get_shape(obs)) > 1):
                table["next_obs"] = values
                continue
        if index == 0:
            table["actions"] = values
        elif len(get_shape(values)) == 1 and len(values):
            is_binary = index > 2 and "next_obs" in table and np.isin(values, (0, 1)).all()
            if is_binary or isinstance(values[0], bool | np.bool):
                table["timeouts" if "dones" in table else "dones"] = values
    return table

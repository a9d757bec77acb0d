"""Decides which columns are the observation, the action, episode markers and clocks."""

import math
import re
from collections import defaultdict
from typing import Any

import numpy as np

from sb3_mobile.data.demonstrations.axes import detect_time_last
from sb3_mobile.data.demonstrations.formats.table import (
    Columns,
    ValueType,
    flatten_columns,
    get_shape,
    get_value_type,
    stack_columns,
    to_numbers,
)
from sb3_mobile.data.demonstrations.markers import read_markers
from sb3_mobile.data.demonstrations.motion import SENTINEL_VALUES
from sb3_mobile.data.demonstrations.names import (
    find_names,
    get_natural_key,
    get_role,
    normalize_name,
    strip_next_affix,
)
from sb3_mobile.data.demonstrations.recording import LoadContext, Recording

SAMPLE_SIZE, MIN_COUNTER_LENGTH = 1000, 20
TEMPERATURE_NAME = re.compile(r"T(s|out)?\b")
COUNTDOWN_NAME = re.compile("left|remain|until|countdown|_to_")
TAG_NAMES = {"tag", "tagname", "tag_name", "name", "variable", "sensor", "signal"}


def select_columns(table: Columns, context: LoadContext, is_episode: bool) -> Recording:
    has_header, is_clean = getattr(table, "has_header", False), getattr(table, "is_clean", False)
    groups = _group_by_role(table, context, has_header)
    if is_clean:
        obs_names, default = ["obs"], flatten_columns(table, ["obs"], skip_images=False)
    else:
        obs_names, default = _find_default_columns(table, groups, context)
    has_obs_name = obs_names is not groups[None]
    is_dict = any(name not in table for name in default) if has_obs_name else not has_header
    if is_dict and not is_clean:
        default = dict(sorted(default.items(), key=lambda item: str(item[0])))
    selected, indices = _apply_columns_keyword(table, default, context.columns, has_header)
    if not selected:
        raise ValueError(f"There are no observations among {list(table)}. Name their columns with columns=.")
    is_time_last = not has_header and not is_clean and detect_time_last(selected.values(), context)
    recording = Recording({"obs": stack_columns(selected, is_time_last, indices)}, is_episode, is_clean)
    row_count, width = recording.arrays["obs"].shape
    if is_dict and context.columns is None:
        keys = (str(name).removeprefix(f"{obs_names[0]}/" * has_obs_name) for name in selected)
        widths = (math.prod(get_shape(values)) // row_count for values in selected.values())
        recording.keys = tuple(zip(keys, widths, strict=True))
    elif has_header and len(selected) == width and all(isinstance(name, str) for name in selected):
        recording.labels["obs"] = tuple(selected) if indices is None else ()
    used_names = {*selected, *obs_names, *(() if has_obs_name else groups["obs"])}

    next_columns = flatten_columns(table, groups["next_obs"], context.columns)
    successors = _find_successors(selected, next_columns)
    if successors and all(name in default or name not in table for name in selected):
        recording.arrays["next_obs"] = stack_columns(successors, is_time_last, indices)
        used_names.update(groups["next_obs"])
    if context.with_actions:
        action_names = groups["actions"] if context.action_columns else _select_best(groups["actions"])
        _read_actions(recording, flatten_columns(table, action_names), is_time_last, has_header)
        context.add_note("Read the actions from {}.", action_names if "actions" in recording.arrays else ())
        used_names.update(action_names)
    context.add_note("Read the observation from {}.", selected)
    context.add_note("Read {} as (coordinates, time).", selected if is_time_last else ())
    used_names.update(read_markers(recording, table, groups, context))
    context.add_note("Ignored {}: not part of the observation.", [n for n in table if n not in used_names])
    context.add_note("Ignored {}: not in columns=.", [name for name in default if name not in selected])
    return recording


def _read_actions(recording: Recording, columns: Columns, is_time_last: bool, has_header: bool) -> None:
    if not columns or any(values is None for values in columns.values()):
        return
    (name, values), *others = columns.items()
    is_stacked = others or (is_time_last and len(get_shape(values)) == 2)
    actions = stack_columns(columns, is_time_last) if is_stacked else to_numbers(values, name)
    recording.arrays["actions"] = actions
    recording.labels["actions"] = tuple(map(str, columns)) if has_header and others else ()


def _group_by_role(table: Columns, context: LoadContext, has_header: bool) -> dict[Any, list[Any]]:
    """Group the names by role. None is the role of a coordinate with an arbitrary name."""
    keywords = [("episode", context.episode_column), ("time", context.time_column)]
    keywords += [("actions", column) for column in context.action_columns or ()]
    groups: dict[Any, list[Any]] = defaultdict(list)
    for requested_kind, column in keywords:
        if column is not None:
            groups[requested_kind] += _expand_prefix(table, column) or [_find_column(table, column)]
    requested_kinds, requested_names = set(groups), {name for names in groups.values() for name in names}
    coordinates = {normalize_name(column) for column in context.columns or () if isinstance(column, str)}
    for name in (name for name in table if name not in requested_names):
        kind, _, component = get_role(name)
        is_dict_key = "achieved_goal" in table or (component and not has_header and "." not in name)
        if kind == "next_obs" and normalize_name(name) == "obs2" and "obs" not in table:
            kind = "obs"
        elif kind is None and (stem := strip_next_affix(name)) != name and stem in table:
            kind = "next_obs"
        elif is_dict_key if kind == "obs" else normalize_name(name) in coordinates:
            kind = None
        elif kind == "clock":
            kind = "time" if _is_clock(name, table, context) else None
        groups["ignored" if kind in requested_kinds else kind].append(name)
    return groups


def _is_clock(name: Any, table: Columns, context: LoadContext) -> bool:
    """Return whether a column with an ambiguous name is monotonic, except where it restarts."""
    value_type = get_value_type(table[name])
    if value_type != ValueType.NUMBER or math.prod(get_shape(table[name])[1:]) != 1:
        return value_type == ValueType.DATE
    values = to_numbers(table[name], name).ravel()[:SAMPLE_SIZE].astype(np.float64)
    values = values[np.isfinite(values) & ~np.isin(values, SENTINEL_VALUES)]
    ticks = np.diff(values)
    is_restart = values[1:] == values.min(initial=np.inf)
    may_be_temperature = TEMPERATURE_NAME.match(str(name))
    if 10 * np.sum((ticks < 0) & ~is_restart) >= np.sum(ticks > 0):
        # If the only clock decreases, the rows are in reverse order, which `mark_episodes` rejects.
        is_only_clock = context.time_column is None and not find_names(table, "time")
        is_decreasing = bool(10 * np.sum(ticks >= 0) < len(ticks))
        is_coordinate = may_be_temperature or COUNTDOWN_NAME.search(normalize_name(name))
        return is_only_clock and is_decreasing and not is_coordinate
    if not may_be_temperature:
        return True
    has_other_clock = any(get_role(other).kind in ("time", "clock") for other in table if other != name)
    is_steady = np.mean(np.abs(ticks / np.median(ticks[ticks > 0]) - 1) < 0.1) >= 0.8
    if not (is_steady or has_other_clock or context.columns or context.time_column is not None):
        raise ValueError(
            f"The column {name!r} increases, but not at a constant rate. If it is a clock, pass "
            f"time_column={name!r}. If it is a coordinate, name it in columns=."
        )
    return bool(is_steady) and not has_other_clock and context.time_column is None


def _find_default_columns(
    table: Columns, groups: dict[Any, list[Any]], context: LoadContext
) -> tuple[list[Any], dict[Any, Any]]:
    """Return the first group of names that holds coordinates, and its flattened columns."""
    best_names = _select_best(groups["obs"])
    other_names = _select_best([name for name in groups["obs"] if name not in best_names[:1]])
    for names in (best_names, other_names, groups[None]):
        columns = {}
        for name, values in flatten_columns(table, names, context.columns).items():
            value_type = get_value_type(values)
            if value_type == ValueType.DATE and name in table:
                groups["time"].append(name)
            elif value_type != ValueType.NUMBER and (len(table) > 1 or name not in table or values is None):
                context.add_note(f"Ignored {{}}: {value_type}.", [name])
            elif _is_counter(name, values, table) if name in table else "stamp" in normalize_name(name):
                context.add_note("Ignored {}: a row counter or time stamps.", [name])
            else:
                columns[name] = values
        if columns:
            break
    if len(columns) == 1 and context.columns is None:
        _reject_ambiguous_scalar(next(iter(columns)), table, groups[None])
    return names, columns


def _reject_ambiguous_scalar(name: Any, table: Columns, unnamed: list[Any]) -> None:
    if normalize_name(name) == "value" and TAG_NAMES.intersection(map(normalize_name, table)):
        raise ValueError("The table has one row for each tag and time. Pivot it to one column for each tag.")
    shape = get_shape(table.get(name))
    if normalize_name(name).startswith("state") and len(shape) == 1:
        others = [other for other in unnamed if other != name and get_shape(table[other])[:1] == shape]
        if others := [other for other in others if get_value_type(table[other]) == ValueType.NUMBER]:
            raise ValueError(
                f"The column {name!r} could be the whole observation, a coordinate beside {others}, or a "
                "mode. Name the observation's columns with columns=."
            )


def _is_counter(name: Any, values: Any, table: Columns) -> bool:
    is_integer = isinstance(values, np.ndarray) and values.ndim == 1 and values.dtype.kind in "iu"
    if not is_integer or not isinstance(name, str) or get_role(name).kind == "obs" or len(table) < 3:
        return False
    is_increment = np.diff(values[:SAMPLE_SIZE]) == 1
    return bool(len(values) >= MIN_COUNTER_LENGTH and values[0] in (0, 1) and is_increment.mean() > 0.9)


def _select_best(names: list[Any]) -> list[Any]:
    """Return the best whole name, or else the components of a vector, in the order of their numbers."""
    if whole_names := find_names(names, "obs", "actions"):
        return whole_names[:1]
    is_numbered = all(normalize_name(name)[-1].isdigit() for name in names)
    return sorted(names, key=lambda name: get_natural_key(normalize_name(name))) if is_numbered else names


def _find_successors(columns: Columns, next_columns: Columns) -> Columns:
    """Return the next_obs column for each of `columns`, in order, or nothing if any is absent."""
    next_names = {_get_component(name): name for name in reversed(list(next_columns))}
    # Among the observation's columns, "obs2" is a component and not Spinning Up's name for next_obs.
    names = [next_names.get("2" if normalize_name(n) == "obs2" else _get_component(n)) for n in columns]
    return {} if None in names else {name: next_columns[name] for name in names}


def _get_component(path: Any) -> str:
    """Return what "obs/x", "obs.x" and "x" have in common with "next_obs/x", "next_obs.x" and "next_x"."""
    name, _, remainder = str(path).partition("/")
    role = get_role(name)
    return (role.component if role.kind in ("obs", "next_obs") else strip_next_affix(name)) + remainder


def _apply_columns_keyword(
    table: Columns, default: dict[Any, Any], columns: Any, has_header: bool
) -> tuple[Columns, Any]:
    """Return the columns that `columns=` selects, and any indices into their flattened values."""
    if columns is None:
        return default, None
    if any(isinstance(column, str) for column in columns):
        selected: dict[Any, Any] = {}
        nested = flatten_columns(table, find_names(table, "obs"), columns) | default
        for column in columns:
            paths = [] if column in table else _expand_prefix(nested, column)
            matches = {path: nested[path] for path in paths}
            selected |= matches or flatten_columns(table, [_find_column(table, column, nested)], columns)
        return {name: values for name, values in selected.items() if values is not None}, None
    if not has_header or any(len(get_shape(values)) > 1 for values in default.values()):
        return default, columns
    in_table, names = [_find_column(table, column) for column in columns], list(default)
    in_obs = [names[i] for i in columns] if all(-len(names) <= i < len(names) for i in columns) else in_table
    if in_obs != in_table and all(name in default for name in in_table):
        raise ValueError(
            f"columns={columns} could mean {in_table}, counting every column, or {in_obs}, counting the "
            "observation's. Give the columns by name."
        )
    return {name: table[name] for name in in_obs}, None


def _expand_prefix(paths: Columns, column: Any) -> list[Any]:
    """Return the paths that contain `column`: "arm" matches "obs/arm" and "/arm/position/elbow"."""
    if column in paths or not isinstance(column, str):
        return [column] * isinstance(column, str)
    return [path for path in paths if f"/{column.strip('/')}/" in f"/{path}/"]


def _find_column(table: Columns, column: Any, nested_names: Any = ()) -> Any:
    """Return the name of a column, given its index or its name in any spelling."""
    if not isinstance(column, str):
        if not -len(table) <= column < len(table):
            raise ValueError(f"There is no column {column}: the indices run from 0 to {len(table) - 1}.")
        return list(table)[column]
    found = [column] if column in table else [n for n in table if normalize_name(n) == normalize_name(column)]
    if len(found) != 1:
        names = list(dict.fromkeys([*table, *nested_names]))
        raise ValueError(f"{len(found) or 'No'} columns are named {column!r}. The columns are {names}.")
    return found[0]

"""Objects in memory, as tables or as lists of episodes or steps."""

import os
import re
from collections import defaultdict
from collections.abc import Iterable, Mapping
from functools import partial
from typing import Any

import numpy as np

from sb3_mobile.data.demonstrations.episodes import Demonstrations
from sb3_mobile.data.demonstrations.formats.arrow import convert_arrow_table
from sb3_mobile.data.demonstrations.formats.frames import convert_frame
from sb3_mobile.data.demonstrations.formats.replay_buffers import is_replay_buffer, split_replay_buffer
from sb3_mobile.data.demonstrations.formats.table import Columns, Table, get_shape, has_header
from sb3_mobile.data.demonstrations.names import find_names, get_role
from sb3_mobile.extras import import_extra

PLAIN_TYPES = (np.ndarray, np.generic, list, int, float, str, os.PathLike, Mapping)
NUMBERED_KEY = re.compile(r"(\D+)_(\d+)(_\d+)?")


def convert_object(source: Any, is_episode: bool) -> Any:
    """Return a mapping of columns, or a list or tuple whose items are converted too."""
    source = _convert_item(source)
    if isinstance(source, np.ndarray) and source.dtype == object:
        source = source.tolist()
    if isinstance(source, Mapping):
        if is_episode or has_header(source):
            return source
        return split_replay_buffer(source) if is_replay_buffer(source) else _regroup_keys(source)
    if hasattr(source, "shape") and hasattr(source, "__array__"):
        return {"obs": source}
    if not isinstance(source, Iterable) or isinstance(source, str | bytes | set):
        raise ValueError(f"Expected episodes of observations, but got a {type(source).__name__}.")
    if is_episode and type(source) is tuple:
        return source
    return [_convert_item(item if isinstance(source, list) else _copy_buffers(item)) for item in source]


def _convert_item(item: Any) -> Any:
    if isinstance(item, np.ndarray) and item.dtype.names:
        return Table(item.dtype.names, item.__getitem__, has_header=True)
    if isinstance(item, PLAIN_TYPES) or type(item) is tuple:
        return item
    if isinstance(item, Demonstrations):
        return _convert_demonstrations(item)
    if hasattr(item, "iloc"):
        return convert_frame(item) if item.ndim == 2 else item.to_numpy()
    if hasattr(item, "hf_dataset"):  # LeRobotDataset
        item = item.hf_dataset
    if hasattr(item, "with_format") and hasattr(item, "features"):  # A Hugging Face Dataset.
        return convert_arrow_table(item.with_format("arrow")[:])
    if hasattr(item, "__arrow_c_stream__"):  # pyarrow and Polars
        return convert_arrow_table(import_extra("pyarrow", "datasets").table(item))
    if hasattr(item, "unwrap"):  # imitation's DictObs
        return item.unwrap()
    if hasattr(item, "attrs") and hasattr(item, "keys"):  # An open zarr group.
        return Table(item.keys(), lambda name: _convert_item(item[name]))
    names = [
        name
        for name in dir(item)
        if not name.startswith("_") and (get_role(name).kind or name in ("pos", "full"))
    ]
    # Methods such as tuple.index are not columns.
    names = [name for name in names if not callable(getattr(type(item), name, None))]
    if find_names(names, "obs"):
        return Table(names, partial(getattr, item))
    return list(item.episodes) if "episodes" in names else item  # d3rlpy's datasets


def _copy_buffers(item: Any) -> Any:
    """Copy what a generator yields, as it may fill the same buffer again."""
    if type(item) is dict:
        return {name: _copy_buffers(value) for name, value in item.items()}
    if type(item) is tuple:
        return tuple(map(_copy_buffers, item))
    return item.copy() if isinstance(item, np.ndarray | list) else item


def _regroup_keys(table: Columns) -> Any:
    """Undo Diffusion Policy's groups (data/ and meta/) and d3rlpy's numbering (observations_0)."""
    if "data" in table and isinstance(table.get("meta"), Mapping) and "episode_ends" in table["meta"]:
        names = [*table["data"], "episode_ends"]
        return Table(names, lambda name: table["meta" if name == "episode_ends" else "data"][name])
    matches = [match for name in table if (match := NUMBERED_KEY.fullmatch(str(name)))]
    obs_names = [match[0] for match in matches if get_role(match[1]).kind == "obs"]
    if not obs_names or find_names(table, "obs", "lengths", "episode", "terminal"):
        return table
    if "num_episodes" not in table and len(get_shape(table[obs_names[0]])) < 2:
        return table
    episodes: dict[int, dict[str, str]] = defaultdict(dict)
    for match in matches:
        episodes[int(match[2])][match[1] + (match[3] or "").replace("_", ".")] = match[0]
    return [
        Table(keys, partial(lambda keys, name: table[keys[name]], keys))
        for _, keys in sorted(episodes.items())
    ]


def _convert_demonstrations(demos: Demonstrations) -> Table:
    rows = np.concatenate(demos.episodes)
    lengths = np.array([len(episode) for episode in demos])
    columns: dict[str, Any] = {"obs": rows, "starts": np.cumsum(lengths) - lengths}
    if demos.keys:
        names, widths = zip(*demos.keys, strict=True)
        columns["obs"] = dict(zip(names, np.split(rows, np.cumsum(widths)[:-1], axis=1), strict=True))
    for name, parts in (("actions", demos.actions), ("time", demos.times)):
        if parts is not None:
            columns[name] = np.concatenate(parts)
    if demos.terminated is not None:
        columns |= {"terminated": np.array(demos.terminated), "truncated": np.zeros(len(rows), bool)}
    return Table(columns, columns.__getitem__, is_clean=True)

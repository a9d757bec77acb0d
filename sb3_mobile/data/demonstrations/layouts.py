"""Reduces a source to tables with one row for each step: it may be a list or a stack of episodes."""

import os
import re
from collections.abc import Mapping
from pathlib import Path
from typing import Any

import numpy as np

from sb3_mobile.data.demonstrations import axes, steps
from sb3_mobile.data.demonstrations.columns import select_columns
from sb3_mobile.data.demonstrations.episodes import NO_EPISODE
from sb3_mobile.data.demonstrations.formats import SizeLimit, convert_object, open_path
from sb3_mobile.data.demonstrations.formats.table import Columns, get_shape, has_header
from sb3_mobile.data.demonstrations.names import (
    find_names,
    get_natural_key,
    get_role,
    is_image_name,
    normalize_name,
)
from sb3_mobile.data.demonstrations.recording import LoadContext, Recording

# A pickle can hold a list that contains itself.
MAX_DEPTH = 16
WRAPPER_NAME = re.compile("data|episodes|traj(ectorie)?s|paths|demo(nstration)?s|rollouts|steps|arr_0")
EPISODE_NAME = re.compile(r"(arr|ep|episode|traj|trajectory|demo|rollout|run|trial|seed)?_?\d+")


class LayoutReader:
    def __init__(self, context: LoadContext, limit: SizeLimit) -> None:
        self.context, self.limit, self.open_file_count = context, limit, 0

    def read_source(self, source: Any, is_episode: bool = False, depth: int = 0) -> list[Recording]:
        """Read `source`. `is_episode` is true for an item of a list of episodes."""
        if (depth := depth + 1) > MAX_DEPTH:
            raise ValueError("The containers are nested too deeply to be episodes.")
        # Text inside a file is never followed as a path.
        if isinstance(source, os.PathLike) or (isinstance(source, str) and not self.open_file_count):
            with open_path(Path(source), self.limit, self.context) as content:
                self.open_file_count += 1
                recordings = self.read_source(content, False, depth)
                self.open_file_count -= 1
                return recordings
        source = convert_object(source, is_episode)
        table = source if isinstance(source, Mapping) else steps.convert_sequence(source, is_episode)
        if table is None:
            return self._read_episodes(source, depth)
        return self._read_table(table, is_episode, depth)

    def _read_episodes(self, items: Any, depth: int) -> list[Recording]:
        if not items:
            raise ValueError(NO_EPISODE)
        if self.context.is_time_last is None and axes.is_ragged_in_last_axis(map(steps.get_obs, items)):
            self.context.is_time_last = True
        recordings = []
        for index, item in enumerate(items):
            try:
                recordings += self.read_source(item, True, depth)
            except ValueError as error:
                if isinstance(item, os.PathLike):
                    raise
                raise ValueError(f"In episode {index}: {error}") from error
        axes.reject_time_major([recording.arrays["obs"] for recording in recordings], self.context)
        return recordings

    def _read_table(self, table: Columns, is_episode: bool, depth: int) -> list[Recording]:
        obs = steps.get_obs(table)
        if obs is table and not has_header(table) and (names := _find_containers(table, is_episode)):
            self.context.add_note("Ignored {}: not episodes.", sorted({*table} - {*names}, key=str))
            if len(names) == 1 and (is_episode or names == ["arr_0"] or not _is_episode_name(names[0])):
                return self.read_source(table[names[0]], is_episode, depth)
            return self._read_episodes([table[name] for name in names], depth)
        if not is_episode and obs is not table and axes.is_stack(table, obs):
            tables, are_episodes = axes.split_stack(table, find_names(table, "obs")[0], self.context)
            if are_episodes:
                return self._read_episodes(tables, depth)
            return [self._read_rows(each, False) for each in tables]
        return [self._read_rows(table, is_episode)]

    def _read_rows(self, table: Columns, is_episode: bool) -> Recording:
        recording = select_columns(table, self.context, is_episode)
        recording.is_log = has_header(table) or self.open_file_count > 0
        if self.open_file_count:
            self.limit.count_loaded(recording.arrays["obs"].size * np.float32().nbytes)
        return recording


def _is_episode_name(name: Any) -> bool:
    return EPISODE_NAME.fullmatch(normalize_name(name)) is not None


def _find_containers(table: Columns, is_episode: bool) -> list[Any]:
    """Return the keys that each hold an episode, or the one key that holds all episodes."""
    names = [name for name in sorted(table, key=get_natural_key) if not is_image_name(name)]
    if not is_episode and (numbered := list(filter(_is_episode_name, names))):
        return numbered
    for name in (name for name in names if WRAPPER_NAME.fullmatch(normalize_name(name))):
        if len(names) == 1 or get_shape(table[name])[1:] == (0,) or len(get_shape(table[name])) > 2:
            return [name]
    names = [name for name in names if get_role(name).kind != "ignored" and get_shape(table[name])]
    records = [value[0] if isinstance(value := table[name], list) and value else value for name in names]
    kinds = ("obs",) if len(names) > 1 else ("obs", "time", "clock", "episode")
    are_episodes = all(isinstance(record, Mapping) and find_names(record, *kinds) for record in records)
    return names if are_episodes and not is_episode else []

"""The loader's options and notes, and the per-row arrays between column selection and episode splitting."""

from collections.abc import Sequence
from dataclasses import dataclass, field
from typing import Any

import numpy as np

from sb3_mobile.data.demonstrations.discontinuities import ResetDetector
from sb3_mobile.data.demonstrations.dropouts import interpolate_missing
from sb3_mobile.data.demonstrations.episodes import ONE_ROW, Keys
from sb3_mobile.data.demonstrations.names import normalize_name

MAX_LISTED_COUNT = 10


@dataclass
class LoadContext:
    """The keywords of `load_demonstrations`, and the decisions made so far."""

    columns: list[int | str] | None
    action_columns: list[int | str] | None
    episode_column: int | str | None
    time_column: int | str | None
    time_axis: int | None
    with_actions: bool
    is_time_last: bool | None
    notes: dict[str, dict[Any, None]] = field(default_factory=dict)

    def add_note(self, template: str, items: Any) -> None:
        """Record a decision about `items`, such as column names or row indices, if there are any."""
        if len(items):
            self.notes.setdefault(template, {}).update(dict.fromkeys(items))


@dataclass
class Recording:
    """Consecutive rows of one or more episodes.

    Attributes:
        arrays: By role, one entry for each row. "obs" and "is_start" are always present.
        has_all_starts: Whether "is_start" is known to mark every reset.
        is_clean: Whether the rows come from a `Demonstrations`, and so need no inference.
        labels: For "obs" and "actions", the name of each column, if the source has a header.
        keys: The names and widths of a Dict observation's keys.
        is_log: Whether NaN denotes a missing sample, as in a table or a file, and not a numerical error.
        has_missing: Whether "obs" or "next_obs" holds NaN.
    """

    arrays: dict[str, np.ndarray]
    has_all_starts: bool
    is_clean: bool
    labels: dict[str, tuple[str, ...]] = field(default_factory=dict)
    keys: Keys | None = None
    is_log: bool = False
    has_missing: bool = False
    _detector: ResetDetector = field(default_factory=ResetDetector)

    def get_bounds(self) -> tuple[np.ndarray, np.ndarray]:
        """Return the index of each episode's last row, and each episode's row count."""
        lasts = np.flatnonzero(np.append(self.arrays["is_start"][1:], True))
        return lasts, np.diff(lasts, prepend=-1)

    def get_end_flags(self, lasts: np.ndarray, *kinds: str) -> np.ndarray:
        """Return for each episode whether a flag of these `kinds` is set in its last row or last step."""
        is_flagged = np.zeros(len(lasts), bool)
        for kind in self.arrays.keys() & kinds:
            is_flagged |= self.arrays[kind][lasts - 1] | self.arrays[kind][lasts]
        return is_flagged

    def find_resets(self, candidates: np.ndarray | None = None) -> np.ndarray:
        return self._detector.find_resets(self.get_finite_obs(), self.arrays["is_start"], candidates)

    def get_finite_obs(self) -> np.ndarray:
        return interpolate_missing(self.arrays["obs"]) if self.has_missing else self.arrays["obs"]

    def align_actions(self) -> None:
        """Pad actions that are stored by step with a placeholder for each episode's last row."""
        actions, is_start = self.arrays.get("actions"), self.arrays["is_start"]
        if actions is not None and actions.shape[:1] == (np.count_nonzero(~is_start),):
            self.arrays["actions"] = np.zeros((len(is_start), *actions.shape[1:]), actions.dtype)
            self.arrays["actions"][np.append(~is_start[1:], False)] = actions

    def insert_final_observations(self) -> None:
        """Replace "next_obs" by one more row at the end of each episode."""
        if "next_obs" not in self.arrays:
            return
        lasts, _ = self.get_bounds()
        finals = {"obs": self.arrays.pop("next_obs")[lasts], "is_start": False}
        if (times := self.arrays.get("time")) is not None:
            finals["time"] = times[lasts] + (np.median(np.diff(times)) if len(times) > 1 else np.nan)
        sources = np.insert(np.arange(lasts[-1] + 1), lasts, lasts)
        for role, values in self.arrays.items():
            self.arrays[role] = values.take(sources, axis=0)
            if role in finals:
                self.arrays[role][lasts + 1 + np.arange(len(lasts))] = finals[role]

    def drop_rows(self, rows: np.ndarray, cause: str, context: LoadContext) -> None:
        """Remove `rows`. The row after each begins an episode."""
        if len(rows):
            self.align_actions()
            context.add_note(f"Dropped rows {{}}: {cause}.", self.arrays["source_row"][rows].tolist())
            self.arrays["is_start"][rows[rows + 1 < len(self.arrays["obs"])] + 1] = True
            self.arrays.update({role: np.delete(values, rows, 0) for role, values in self.arrays.items()})


def format_items(items: Sequence[Any] | np.ndarray, max_count: int = MAX_LISTED_COUNT) -> str:
    remainder = f" and {len(items) - max_count} more" if len(items) > max_count else ""
    return f"[{', '.join(map(str, items[:max_count]))}]{remainder}"


def concatenate_recordings(recordings: Sequence[Recording], context: LoadContext) -> Recording:
    """Join recordings, matching their columns by name."""
    first = recordings[0]
    if len(recordings) == 1:
        return first
    for index, recording in enumerate(recordings):
        if len(recording.arrays["obs"]) == 1 and "next_obs" not in recording.arrays:
            raise ValueError(ONE_ROW.format(index))
        if (layout := _describe_layout(recording)) != _describe_layout(first):
            raise ValueError(f"Episode {index} has {layout}, but episode 0 has {_describe_layout(first)}.")
        for role in recording.arrays.keys() & {"obs", "next_obs", "actions"}:
            labels = (each.labels.get(role.removeprefix("next_"), ()) for each in (recording, first))
            if order := _match_columns(*labels):
                recording.arrays[role] = recording.arrays[role][:, order]
    roles = [role for role in first.arrays if all(role in each.arrays for each in recordings)]
    partial_roles = {role for each in recordings for role in each.arrays}.difference(roles)
    context.add_note("Ignored {}, which only some episodes have.", sorted(partial_roles))
    return Recording(
        {role: np.concatenate([each.arrays[role] for each in recordings]) for role in roles},
        has_all_starts=all(each.has_all_starts for each in recordings),
        is_clean=all(each.is_clean for each in recordings),
        labels=first.labels,
        keys=first.keys,
        is_log=all(each.is_log for each in recordings),
    )


def _match_columns(names: Sequence[str], expected_names: Sequence[str]) -> list[int] | None:
    """Return the index in `names` of each expected name, or None if no shared name has moved."""
    if names == expected_names:
        return None
    indices = {normalize_name(name): index for index, name in enumerate(names)}
    order = [indices.get(normalize_name(name), -1) for name in expected_names]
    if all(index in (position, -1) for position, index in enumerate(order)):
        return None
    if sorted(order) != list(range(len(names))):
        raise ValueError(
            f"One table has the columns {list(expected_names)} and another {list(names)}, so they cannot be "
            "matched. Give them the same names."
        )
    return order


def _describe_layout(recording: Recording) -> str:
    keys = f" in the keys {dict(recording.keys)}" if recording.keys else ""
    next_obs = " and next_obs" if "next_obs" in recording.arrays else ""
    return f"width {recording.arrays['obs'].shape[1]}{keys}{next_obs}"

"""Builds `Demonstrations` from a recording whose episodes are marked, and handles its missing values."""

import numpy as np

from sb3_mobile.data.demonstrations.dropouts import MAX_BRIDGED_ROWS, find_unbridged_rows
from sb3_mobile.data.demonstrations.episodes import Demonstrations, adopt_rows, check_finite
from sb3_mobile.data.demonstrations.recording import LoadContext, Recording, format_items


def check_missing_values(recording: Recording) -> None:
    """Reject infinity, and NaN unless it denotes a missing sample."""
    for rows in (recording.arrays[role] for role in ("obs", "next_obs") if role in recording.arrays):
        with np.errstate(all="ignore"):  # One pass, with no temporary array.
            is_finite = np.isfinite(np.vdot(rows, rows))
        if not is_finite:
            check_finite(rows, recording.get_bounds()[1], allow_nan=recording.is_log)
            recording.has_missing = True


def assemble_demonstrations(recording: Recording, context: LoadContext, copy: bool) -> Demonstrations:
    arrays = recording.arrays
    if recording.has_missing:
        _bridge_dropouts(recording, context)
    lasts, lengths = recording.get_bounds()
    if lengths.max() < 2:
        raise ValueError("Every episode has only one row, and a transition needs at least two.")
    recording.drop_rows(lasts[lengths == 1], "an episode of one row has no transition", context)
    lasts, lengths = recording.get_bounds()
    # Many recorders set the terminal flag at the time limit, which the longest episodes have reached.
    is_longest = lengths == lengths.max()
    is_timeout = recording.get_end_flags(lasts, "timeout") if "timeout" in arrays else is_longest
    is_terminated = recording.get_end_flags(lasts, "terminal") & ~is_timeout
    return adopt_rows(
        np.array(arrays["obs"], order="C", copy=copy or None),
        lengths,
        actions=np.delete(arrays["actions"], lasts, axis=0) if "actions" in arrays else None,
        times=arrays.get("time"),
        keys=recording.keys,
        names=recording.labels.get("obs") or None,
        terminated=tuple(is_terminated.tolist()) if "terminal" in arrays else None,
        notes=tuple(note.replace("{}", format_items(list(items))) for note, items in context.notes.items()),
    )


def _bridge_dropouts(recording: Recording, context: LoadContext) -> None:
    arrays, is_missing = recording.arrays, np.isnan(recording.arrays["obs"])
    is_unbridged = find_unbridged_rows(is_missing, arrays["is_start"])
    if not recording.has_all_starts and not arrays.keys() & {"time", "step"}:
        is_unbridged |= is_missing.all(1)  # A row of NaN may be what separates the episodes.
    if (is_unbridged & ~is_missing.all(1)).mean() > 0.5:
        column = int(is_missing.sum(0).argmax())
        name = repr(recording.labels["obs"][column]) if recording.labels.get("obs") else column
        raise ValueError(
            f"Column {name} is empty or NaN in {is_missing[:, column].sum()} of {len(is_missing)} rows. If "
            "it is sampled at a lower rate, fill it in. Otherwise leave it out with columns=."
        )
    bridged_rows = arrays["source_row"][is_missing.any(1) & ~is_unbridged]
    context.add_note("Interpolated the missing values in rows {}.", bridged_rows.tolist())
    arrays["obs"] = recording.get_finite_obs()
    cause = f"values are missing in over {MAX_BRIDGED_ROWS} consecutive rows or at an episode boundary"
    recording.drop_rows(np.flatnonzero(is_unbridged), cause, context)

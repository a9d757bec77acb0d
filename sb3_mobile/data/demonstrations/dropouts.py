"""Interpolation over missing samples."""

import numpy as np

from sb3_mobile.data.demonstrations import motion

MAX_BRIDGED_ROWS = 3


def interpolate_missing(rows: np.ndarray) -> np.ndarray:
    """Return a copy of `rows` with each NaN interpolated linearly within its column."""
    filled, is_missing = rows.copy(), np.isnan(rows)
    for column in np.flatnonzero(is_missing.any(0) & ~is_missing.all(0)):
        missing, known = np.flatnonzero(is_missing[:, column]), np.flatnonzero(~is_missing[:, column])
        values = rows[known, column].astype(np.float64)
        if motion.is_discrete(values):
            filled[missing, column] = values[np.maximum(np.searchsorted(known, missing) - 1, 0)]
        elif period := motion.find_angle_periods(values):
            angles = np.interp(missing, known, np.unwrap(values, period=float(period)))
            filled[missing, column] = motion.wrap_angles(angles, period, values.min())
        else:
            filled[missing, column] = np.interp(missing, known, values)
    return filled


def find_unbridged_rows(is_missing: np.ndarray, is_start: np.ndarray) -> np.ndarray:
    """Flag the rows of dropouts that exceed MAX_BRIDGED_ROWS or include an episode's first or last row."""
    is_unbridged = np.zeros(len(is_missing), bool)
    start_counts = np.cumsum(np.append(is_start, True))
    for column in np.flatnonzero(is_missing.any(0)):
        edges = np.flatnonzero(np.diff(is_missing[:, column], prepend=False, append=False))
        firsts, ends = edges[::2], edges[1::2]
        crosses_boundary = is_start[firsts] | (start_counts[ends] > start_counts[firsts])
        is_long = crosses_boundary | (ends - firsts > MAX_BRIDGED_ROWS)
        is_unbridged[is_missing[:, column]] |= np.repeat(is_long, ends - firsts)
    return is_unbridged

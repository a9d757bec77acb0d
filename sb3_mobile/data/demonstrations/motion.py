"""Column statistics: inlier bounds, wrapping angles and position-velocity pairs."""

from typing import Any

import numpy as np

TURN = 2 * np.pi
ANGLE_PERIODS = TURN, 360.0
SAMPLE_VALUE_COUNT, MIN_SAMPLE_SIZE = 30_000, 500
# Several steps, so that the displacement exceeds sensor noise.
WINDOW_LENGTH = 6
MIN_CORRELATION = 0.8
# Pairing is quadratic in the width, and wider rows are images or scans.
MAX_PAIRED_WIDTH = 512
MAX_DISCRETE_VALUES = 8
# What sensors and data historians write in place of a missing value.
SENTINEL_VALUES = (65535, 32767, -32768, 999, -999, 9999, -9999)


def sample_indices(mask: np.ndarray, width: int) -> np.ndarray:
    """Return a bounded random sample of the indices where `mask` is true, in order."""
    sample_size = max(SAMPLE_VALUE_COUNT // width, MIN_SAMPLE_SIZE)
    if len(mask) <= sample_size:
        return np.flatnonzero(mask)
    indices = np.sort(np.random.default_rng(0).choice(len(mask), sample_size, replace=False))
    return indices[mask[indices]]


def find_outliers(values: np.ndarray, reference: np.ndarray) -> np.ndarray:
    """Flag the cells of `values` that are NaN, sentinels, or far outside the range of `reference`."""
    ordered = np.sort(np.nan_to_num(reference), axis=0)
    trim_count = min(1 + len(reference) // 500, len(reference) // 3)
    low, high = ordered[trim_count], ordered[-1 - trim_count]
    return ~(np.abs(values - (low + high) / 2) <= high - low) | np.isin(values, SENTINEL_VALUES)


def find_angle_periods(rows: np.ndarray) -> np.ndarray:
    """Return the period of each column that spans one turn, around 0 or from 0, and 0 for the others."""
    low, high = np.fmin.reduce(rows), np.fmax.reduce(rows)
    errors = [
        np.maximum(np.abs(high - low - period), np.minimum(abs(low), abs(low + period / 2))) / period
        for period in ANGLE_PERIODS
    ]
    return np.select([error < 0.1 for error in errors], ANGLE_PERIODS, 0.0)


def wrap_angles(angles: np.ndarray, periods: np.ndarray, minimum: Any) -> np.ndarray:
    """Wrap into the range of a column whose least value is `minimum`."""
    lower_bound = np.where(minimum < -periods / 4, -periods / 2, 0)
    return (angles - lower_bound) % periods + lower_bound


def is_discrete(values: np.ndarray) -> bool:
    """Return whether a column is a flag or a mode. Encoder counts are integers too, but take many values."""
    return bool((values == values.round()).all()) and len(np.unique(values)) <= MAX_DISCRETE_VALUES


def compute_velocity_gains(rows: np.ndarray, is_step: np.ndarray, max_delta: Any = np.inf) -> np.ndarray:
    """Return at [p, v] the change of column p per step and unit of column v, or 0 unless p integrates v.

    Windows that cross an episode boundary or hold a delta above `max_delta` are excluded.
    """
    width, offsets = rows.shape[1], np.arange(WINDOW_LENGTH + 1)
    if width > MAX_PAIRED_WIDTH:
        return np.zeros((1, width))
    firsts = sample_indices(is_step[: max(len(rows) - WINDOW_LENGTH, 0)], width)
    windows = rows[firsts[is_step[firsts[:, None] + offsets[:-1]].all(1), None] + offsets].astype(np.float64)
    windows = windows[(np.abs(np.diff(windows, axis=1)) <= max_delta).all((1, 2))]
    if len(windows) < WINDOW_LENGTH:
        return np.zeros((1, width))
    change, level = windows[:, -1] - windows[:, 0], (windows[:, 1:] + windows[:, :-1]).sum(1) / 2
    change, level = change - change.mean(0), level - level.mean(0)
    products, level_power = change.T @ level, (level**2).sum(0) + 1e-300
    correlation = products / (np.sqrt(np.outer((change**2).sum(0), level_power)) + 1e-300)
    np.fill_diagonal(correlation, 0)
    is_best = (correlation == correlation.max(0)) & (correlation == correlation.max(1, keepdims=True))
    return np.where(is_best & (correlation > MIN_CORRELATION), products / level_power, 0)

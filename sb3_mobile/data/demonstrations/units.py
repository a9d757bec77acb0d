"""Signs that demonstrations are in other units than the env's. False positives must be rare."""

import numpy as np

from sb3_mobile.data.demonstrations.episodes import Demonstrations
from sb3_mobile.data.demonstrations.motion import TURN, compute_velocity_gains, find_outliers, sample_indices

DEGREES_PER_RADIAN = 180 / np.pi
# Noise and loose bounds put a few values a little outside.
BOUNDS_MARGIN, MAX_OUTSIDE_FRACTION = 0.25, 0.02


def explain_other_units(
    demos: Demonstrations, low: np.ndarray, high: np.ndarray, start: np.ndarray
) -> str | None:
    """Name the cause, if the demonstrations are clearly not in the units of these bounds and this start."""
    rows = np.concatenate(demos.episodes, dtype=np.float64)
    if len(rows) > 2:  # A column's one outlier is a sensor fault, and says nothing about units.
        is_outlier = find_outliers(rows, rows[sample_indices(np.ones(len(rows), bool), rows.shape[1])])
        for column in np.flatnonzero(is_outlier.sum(0) == 1):
            row = is_outlier[:, column].argmax()
            rows[row, column] = rows[row - 1 if row else 1, column]
    is_step = np.ones(len(rows) - 1, bool)
    is_step[np.cumsum([len(episode) for episode in demos])[:-1] - 1] = False
    return (
        _detect_standardization(rows, start)
        or _detect_range_scaling(rows, low, high)
        or _detect_bound_violation(rows, low, high, start)
        or _detect_degrees(rows, is_step, start)
        or _detect_scale_factor(rows, start)
    )


def _detect_standardization(rows: np.ndarray, start: np.ndarray) -> str | None:
    is_moving = np.ptp(rows, axis=0) > 0
    if len(rows) < 20 or not is_moving.any():
        return None
    mean, std = np.abs(rows.mean(0)[is_moving]), rows.std(0)[is_moving]
    is_exact = (mean < 1e-4).all() and (np.abs(std - 1) < 1e-3 + 1 / len(rows)).all()
    # Running statistics, a subset or added noise blur it, which takes more columns to be sure of.
    is_close = is_moving.sum() >= 4 and ((mean < 0.35) & (np.abs(np.log(std)) < 0.35)).mean() > 0.8
    # An env that starts near 0 in most columns does not hand out standard scores itself.
    if is_exact or (is_close and np.median(np.abs(start)) < 0.15):
        return "they look normalised, as by VecNormalize, with a mean near 0 and a standard deviation near 1"
    return None


def _detect_range_scaling(rows: np.ndarray, low: np.ndarray, high: np.ndarray) -> str | None:
    minimum, maximum = rows.min(0), rows.max(0)
    is_measured = (maximum > minimum) & (rows != rows.round()).any(0)
    for bottom in (0, -1):
        fills = (np.abs(minimum - bottom) < 1e-6) & (np.abs(maximum - 1) < 1e-6)
        is_allowed = (low == bottom) & (high == 1)
        if is_measured.sum() > 1 and fills[is_measured].all() and (is_measured & ~is_allowed).sum() > 0:
            return f"they look normalised, as every column runs from exactly {bottom} to 1"
    return None


def _detect_bound_violation(
    rows: np.ndarray, low: np.ndarray, high: np.ndarray, start: np.ndarray
) -> str | None:
    span = np.where(np.isfinite(high - low), high - low, 2 * rows.std(0))
    outside = ((rows < low - BOUNDS_MARGIN * span) | (rows > high + BOUNDS_MARGIN * span)).mean(0)
    # Some envs don't keep to their own bounds.
    outside[(start < low) | (start > high)] = 0
    column = int(outside.argmax())
    if outside[column] <= MAX_OUTSIDE_FRACTION:
        return None
    minimum, maximum = rows[:, column].min(), rows[:, column].max()
    tolerance = 0.1 * span[column]
    fits = (
        low[column] - tolerance <= minimum / DEGREES_PER_RADIAN
        and maximum / DEGREES_PER_RADIAN <= high[column] + tolerance
    )
    guess = "degrees for radians, " if fits else ""
    return (
        f"column {column} runs from {minimum:.3g} to {maximum:.3g}, where the env allows {low[column]:.3g} "
        f"to {high[column]:.3g} ({guess}normalised values, another scale, or columns in another order)"
    )


def _detect_degrees(rows: np.ndarray, is_step: np.ndarray, start: np.ndarray) -> str | None:
    gains = compute_velocity_gains(rows, is_step)
    is_position = gains.any(1) & ~gains.any(0)
    gain, steps = gains.max(1), sample_indices(is_step, rows.shape[1])
    # Every position moves by the same time step times its velocity, unless only one of the two was converted.
    ratios = gain[:, None] / np.where(is_position, gain, np.inf)
    has_degree_gain = is_position & (np.abs(ratios / DEGREES_PER_RADIAN - 1) < 0.2).any(1) & (gain > 0.25)
    # Joints that start near 0 and swing through whole turns, by a radian a step, are not in radians.
    has_large_steps = (
        is_position
        & (np.abs(start) < np.pi)
        & (np.ptp(rows, axis=0) > 2 * TURN)
        & (np.abs(rows).max(0) < 400)
        & (np.quantile(np.abs(rows[steps + 1] - rows[steps]), 0.9, axis=0) > 1)
    )
    # Few rows, or a few columns among hundreds, show such patterns by chance.
    if (
        len(rows) >= 100
        and (has_degree_gain.any() or has_large_steps.sum() >= 3)
        and (has_degree_gain | has_large_steps).mean() >= 0.1
    ):
        columns = np.flatnonzero(has_degree_gain | has_large_steps).tolist()
        return f"columns {columns} look like angles in degrees, not radians"
    return None


def _detect_scale_factor(rows: np.ndarray, start: np.ndarray) -> str | None:
    minimum, maximum = np.abs(rows).min(0), np.abs(rows).max(0)
    is_magnified = (np.abs(start) > 0.5) & (minimum > 25 * np.abs(start)) & (maximum < 5 * minimum)
    if not is_magnified.any():
        return None
    column = int(is_magnified.argmax())
    return (
        f"column {column} stays between {minimum[column]:.4g} and {maximum[column]:.4g} in size, where the "
        f"env starts at {start[column]:.3g} (millimetres or centimetres for metres, or degrees for radians)"
    )

"""Interpolation of episodes to another time step."""

from collections.abc import Sequence

import numpy as np

from sb3_mobile.data.demonstrations import motion

# A gap of more than this many sampling periods ends an episode, and is not interpolated.
MAX_GAP_FACTOR = 5
MAX_UPSAMPLING = 100


def resample_episodes(
    episodes: Sequence[np.ndarray], times: Sequence[np.ndarray], dt: float
) -> tuple[tuple[np.ndarray, ...], tuple[np.ndarray, ...]]:
    """Return the episodes with one row every `dt`, and their new time stamps."""
    # Imported here: scipy takes longer to import than most demonstrations take to load.
    from scipy.interpolate import CubicSpline

    period = _compute_period(times, dt)
    rows = np.concatenate(episodes)
    periods, is_discrete = motion.find_angle_periods(rows), np.array([motion.is_discrete(c) for c in rows.T])
    is_angle = periods > 0
    low, high = rows.min(0), rows.max(0)

    resampled, new_times = [], []
    for episode, stamps in zip(episodes, times, strict=True):
        gaps = np.flatnonzero(np.diff(stamps) > MAX_GAP_FACTOR * period) + 1
        for part, old in zip(np.split(episode, gaps), np.split(stamps, gaps), strict=True):
            # Stamps carry rounding errors, which must not cost the last row.
            new = old[0] + dt * np.arange(int((old[-1] - old[0]) / dt + 1e-3) + 1)
            if len(new) < 2:
                continue
            values = part.astype(np.float64)
            for column in np.flatnonzero(is_angle):
                values[:, column] = np.unwrap(values[:, column], period=periods[column])
            values = CubicSpline(old, values)(new)
            angles = motion.wrap_angles(values[:, is_angle], periods[is_angle], low[is_angle])
            # A spline overshoots at sharp turns, where it would cross the env's limits.
            values = values.clip(low, high)
            values[:, is_angle] = angles
            values[:, is_discrete] = part[np.searchsorted(old, new + 1e-3 * dt) - 1][:, is_discrete]
            resampled.append(values.astype(part.dtype))
            new_times.append(new)
    if not resampled:
        raise ValueError(f"Every episode is shorter than dt={dt}. Are dt and the recording in the same unit?")
    return tuple(resampled), tuple(new_times)


def _compute_period(times: Sequence[np.ndarray], dt: float) -> float:
    steps = [np.diff(stamps) for stamps in times]
    for episode, step in enumerate(steps):
        if not (is_forward := np.isfinite(step) & (step > 0)).all():
            raise ValueError(
                f"Time is missing or does not advance in episode {episode}, row {is_forward.argmin() + 1}. "
                "Correct the time column, or pass rate=."
            )
    period = float(np.median(np.concatenate(steps)))
    if period > MAX_UPSAMPLING * dt:
        raise ValueError(
            f"The rows are {period:g} apart, more than {MAX_UPSAMPLING} times dt={dt}. "
            "Give dt in the unit of the time column, and rate= in rows per second."
        )
    return period

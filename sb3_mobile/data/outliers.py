"""Detection and repair of isolated sensor faults, such as one cell of 65535."""

import warnings
from collections.abc import Sequence
from dataclasses import dataclass

import numpy as np

# Sentinels that loggers write for a failed reading: all nines, or the limit of an integer type.
SENTINEL_MAGNITUDES = [
    *(10.0**digits - 1 for digits in range(3, 10)),
    *(2.0**bits - offset for bits in (15, 16, 31, 32) for offset in (0, 1)),
]
# An outlier lies this many ranges beyond all other values of its column.
RANGE_FACTOR = 20
# The maximum number of outliers in a column: the larger of this count and this fraction of the rows.
MAX_OUTLIER_COUNT, MAX_OUTLIER_FRACTION = 3, 0.001
MIN_ROW_COUNT = 30
MAX_LISTED_COUNT = 5


class OutlierWarning(UserWarning):
    """An isolated value was replaced by an estimate from the adjacent rows."""


@dataclass(frozen=True)
class Outlier:
    episode_index: int
    row_index: int
    column_index: int
    value: float


def compute_value_range(episodes: Sequence[np.ndarray]) -> np.ndarray:
    """Return each column's minimum and maximum, as (2, width)."""
    rows = np.concatenate(episodes)
    return np.array([rows.min(axis=0), rows.max(axis=0)], np.float64)


def find_outliers(episodes: Sequence[np.ndarray], value_range: np.ndarray | None = None) -> list[Outlier]:
    """Find the cells that differ from both adjacent rows and lie far outside the rest of their column.

    Impacts and wraps are not outliers: a jump that persists is not isolated, and recurring spikes are inside
    the column's range. Only a sentinel counts in a mostly constant column, such as a contact force.

    :param value_range: (2, width) values that are known to be valid, or NaN where none are
    """
    rows = np.concatenate(episodes)
    if len(rows) < (MIN_ROW_COUNT if value_range is None else 2 * MAX_OUTLIER_COUNT + 2):
        return []
    value_range = np.full((2, rows.shape[1]), np.nan) if value_range is None else value_range
    first_rows = np.cumsum([0, *map(len, episodes)])
    max_count = max(MAX_OUTLIER_COUNT, int(MAX_OUTLIER_FRACTION * len(rows)))
    outliers = []
    for column_index in range(rows.shape[1]):
        column = rows[:, column_index].astype(np.float64)
        for row in _find_extreme_rows(column, max_count, *value_range[:, column_index]):
            episode_index = int(np.searchsorted(first_rows, row, side="right")) - 1
            row_index = int(row - first_rows[episode_index])
            outliers.append(Outlier(episode_index, row_index, column_index, float(column[row])))
    return outliers


def _find_extreme_rows(column: np.ndarray, max_count: int, known_low: float, known_high: float) -> np.ndarray:
    low, high = np.partition(column, [max_count, -max_count - 1])[[max_count, -max_count - 1]]
    low, high = np.fmin(low, known_low), np.fmax(high, known_high)
    excess = np.maximum(low - column, column - high)
    rows = np.flatnonzero(excess > 0)
    # A sentinel is recognized nearer to the range, but a column can also reach one by valid steps.
    is_sentinel = np.isin(np.abs(column[rows]), SENTINEL_MAGNITUDES) & (excess[rows] > (high - low) / 2)
    is_extreme = excess[rows] > RANGE_FACTOR * (high - low)
    # A faulty sensor repeats one value, and recurring impacts differ.
    is_recurring = len(np.unique(column[rows][is_extreme & ~is_sentinel])) > 1
    if is_recurring or (is_extreme.any() and np.mean(np.diff(column) == 0) > 0.5):
        is_extreme[:] = False
    rows = rows[is_sentinel | is_extreme]
    # The adjacent rows must be within range: otherwise the excursion is a real trajectory.
    neighbors = np.abs(len(column) - 1 - np.abs(len(column) - 1 - np.abs(rows + np.array([[-1], [1]]))))
    return rows[(excess[neighbors] < excess[rows] / RANGE_FACTOR).all(axis=0)]


def repair_outliers(episodes: Sequence[np.ndarray], outliers: Sequence[Outlier]) -> list[np.ndarray]:
    """Return `episodes` with each outlier replaced by the mean of its neighbors in the episode."""
    repaired = list(episodes)
    for outlier in outliers:
        episode = repaired[outlier.episode_index] = repaired[outlier.episode_index].copy()
        row, column = outlier.row_index, outlier.column_index
        neighbors = [index for index in (row - 1, row + 1) if 0 <= index < len(episode)]
        episode[row, column] = episode[neighbors, column].mean()
    return repaired


def describe_outliers(outliers: Sequence[Outlier], names: Sequence[str] | None) -> str:
    cells = [
        f"{outlier.value:g} in episode {outlier.episode_index}, row {outlier.row_index}, "
        f"column {outlier.column_index}" + (f" ({names[outlier.column_index]!r})" if names else "")
        for outlier in outliers[:MAX_LISTED_COUNT]
    ]
    if len(outliers) > MAX_LISTED_COUNT:
        cells.append(f"and {len(outliers) - MAX_LISTED_COUNT} more")
    return (
        f"Outliers in the demonstrations are replaced by the mean of the adjacent rows: {'; '.join(cells)} "
        "(all counted from 0)."
    )


def repair_demonstrations(
    episodes: Sequence[np.ndarray], names: Sequence[str] | None
) -> Sequence[np.ndarray]:
    """Return `episodes` itself, or a repaired copy with a warning that names each outlier."""
    if not (outliers := find_outliers(episodes)):
        return episodes
    warnings.warn(describe_outliers(outliers, names), OutlierWarning, stacklevel=3)
    return repair_outliers(episodes, outliers)

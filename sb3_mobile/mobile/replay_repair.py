"""Repair of outliers among the stored real steps."""

import warnings
from collections.abc import Callable

import numpy as np

from sb3_mobile.data.collector import Collector
from sb3_mobile.data.outliers import OutlierWarning, find_outliers

CONTEXT_STEP_COUNT = 2000


def repair_new_steps(collector: Collector, step_count: int, value_range: np.ndarray) -> None:
    """Apply `repair_replay` to the latest `step_count` real steps."""
    stop = len(collector.replay_buffer)
    count = min(stop, step_count)
    first_step = collector.step_count - count + 1
    repair_replay(
        collector,
        stop - count,
        stop,
        value_range,
        lambda row: f"the env's observation at real step {first_step + row}",
    )


def repair_replay(
    collector: Collector, start: int, stop: int, value_range: np.ndarray, describe_row: Callable[[int], str]
) -> None:
    """Replace each outlier in the replay's rows from `start` to `stop` with its value in the adjacent state.

    :param value_range: (2, width) raw values that are known to be ordinary, or NaN where none are
    :param describe_row: from a row's index, counted from `start`, to its name in the warning
    """
    first_row = max(0, start - CONTEXT_STEP_COUNT)
    steps = collector.replay_buffer.transitions[first_row:stop]
    # Only an episode's first observation is in `states` alone.
    for rows, neighbors in ((steps.next_states, steps.states), (steps.states, steps.next_states)):
        for outlier in find_outliers([collector.encoder.decode_states(rows)], value_range):
            row, column = outlier.row_index, outlier.column_index
            if first_row + row < start:
                continue
            replacement = rows[row].copy()
            replacement[column] = neighbors[row, column]
            collector.replace_state(rows[row].copy(), replacement)
            warnings.warn(
                f"Coordinate {column} is {outlier.value:g} in {describe_row(first_row + row - start)}. This "
                "outlier is replaced by the value in the adjacent observation.",
                OutlierWarning,
                stacklevel=2,
            )

"""Small plots of each coordinate against the step in the episode."""

from collections.abc import Mapping, Sequence
from typing import Any

import numpy as np
from matplotlib.lines import Line2D

from sb3_mobile.tools.text import escape_control_characters

MAX_COORDINATES, MAX_EPISODES, MAX_POINTS = 24, 4, 2000
COLUMNS, ROW_INCHES, WIDTH_INCHES = 4, 1.9, 13
COLORS = ("0.55", "C0")

Trajectory = tuple[np.ndarray, np.ndarray]
"""The steps since the episode's start (n,), and the states (n, width)."""


def select_first_trajectories(episodes: Sequence[np.ndarray]) -> list[Trajectory]:
    return [(np.arange(len(episode)), episode) for episode in episodes[:MAX_EPISODES]]


def compute_height_inches(coordinate_count: int) -> float:
    return 0.9 + ROW_INCHES * -(-min(coordinate_count, MAX_COORDINATES) // COLUMNS)


def draw_coordinates(
    figure: Any, groups: Mapping[str, Sequence[Trajectory]], titles: Mapping[int, str]
) -> None:
    """One panel for each of the first columns in `titles`, with one color for each group."""
    shown = sorted(list(titles)[:MAX_COORDINATES])
    column_count = min(COLUMNS, len(shown))
    for panel_index, column in enumerate(shown, start=1):
        axes = figure.add_subplot(-(-len(shown) // column_count), column_count, panel_index)
        for color, trajectories in zip(COLORS, groups.values(), strict=False):
            for step_indices, states in trajectories:
                axes.plot(
                    step_indices[:MAX_POINTS],
                    states[:MAX_POINTS, column],
                    color=color,
                    linewidth=0.9,
                    alpha=0.85,
                )
        axes.set_title(escape_control_characters(titles[column]), fontsize="medium", parse_math=False)
    handles = [Line2D([], [], color=color, label=label) for color, label in zip(COLORS, groups, strict=False)]
    figure.legend(handles=handles, loc="outside upper center", ncols=2, frameon=False)
    omission_note = (
        f" ({len(shown)} of {len(titles)} coordinates are shown)" if len(titles) > len(shown) else ""
    )
    figure.supxlabel(f"Step in the episode{omission_note}", fontsize="medium")

"""A run's report figure, drawn without the reward."""

import textwrap
from typing import Any

import numpy as np
from matplotlib.figure import Figure

from sb3_mobile.data.files import PathLike
from sb3_mobile.mobile.algorithm import MobILE
from sb3_mobile.tools import trajectories
from sb3_mobile.tools.diagnosis import (
    compute_coordinate_distances,
    count_steps_after_warmup,
    diagnose,
    get_recent_transitions,
)

CURVES_INCHES, LINE_INCHES = 3.0, 0.24
WARMUP_LABEL = "learner's first round, random by default"
RECENT_LABEL = "learner's latest episodes, exploring or assessed"
PANELS = {
    "Assessed score (0 baseline, 1 expert)": {"assessment/score": "latest policy assessed"},
    "Imitation distance (lower is better)": {"imitation/distance": "learner to expert"},
    "Error on fresh real steps": {"model/error": "dynamics model", "model/inverse_error": "inferred actions"},
    "Bonus (0 familiar, 1 new)": {"model/bonus": "bonus"},
}
SAFETY_PANEL = {
    "Safety filter, in total": {"safety/interventions": "interventions", "safety/violations": "violations"}
}


def plot_report(model: MobILE, path: PathLike | None = None) -> Figure:
    """`diagnose`'s findings, the learning curves, and the latest real episodes over the expert's."""
    heading = f"{model.real_step_count:,} real steps ({model.status})"
    lines = [line for finding in diagnose(model) for line in textwrap.wrap(finding, 150)]
    heights = (
        0.45 + LINE_INCHES * len(lines),
        CURVES_INCHES,
        trajectories.compute_height_inches(len(model.observed)),
    )
    figure = Figure(figsize=(trajectories.WIDTH_INCHES, sum(heights)), layout="constrained")
    grid = figure.add_gridspec(3, height_ratios=heights)
    text_panel, curves, coordinates = (figure.add_subfigure(grid[row]) for row in range(3))
    text_panel.text(0.01, 0.95, heading, va="top", fontsize="x-large", fontweight="bold")
    text_panel.text(0.01, 0.05, "\n".join(lines), va="bottom", fontsize=11, linespacing=1.5, parse_math=False)
    _draw_curves(curves, model)

    groups = {"expert": trajectories.select_first_trajectories(model.demonstrations.episodes)}
    names = model.demonstrations.names or ["coordinate"] * len(model.observed)
    titles = {column: f"{names[column]} [{index}]" for column, index in enumerate(model.observed)}
    if model.real_step_count:
        episodes = get_recent_transitions(model).paths()[-trajectories.MAX_EPISODES :]
        label = RECENT_LABEL if count_steps_after_warmup(model) else WARMUP_LABEL
        groups[label] = [(step_indices, states[:, model.observed]) for step_indices, states in episodes]
        distances = compute_coordinate_distances(model)
        titles = {int(k): f"{titles[k]}: off by {distances[k]:.2f} std" for k in np.argsort(-distances)}
    trajectories.draw_coordinates(coordinates, groups, titles)
    if path is not None:
        figure.savefig(path, dpi=100)
    return figure


def _draw_curves(figure: Any, model: MobILE) -> None:
    contents = PANELS | (SAFETY_PANEL if model.has_constraints else {})
    history, panels = model.history, figure.subplots(1, len(contents), sharex=True)
    panels[1].axhline(
        model.distance.between_demonstrations, color="0.4", linestyle="--", label="between demonstrations"
    )
    for axes, (title, metrics) in zip(panels, contents.items(), strict=True):
        for metric in filter(history.columns.__contains__, metrics):
            axes.plot(history["steps"], history[metric], marker=".", label=metrics[metric])
        axes.set(
            title=title, xlabel="Real steps", xlim=(0, 1.03 * max(1, model.real_step_count)), ylim=(0, None)
        )
        if len(axes.lines) > 1:
            axes.legend(frameon=False)
        elif not axes.lines:
            axes.text(0.5, 0.5, "Not measured so far", ha="center", color="0.4", transform=axes.transAxes)
    panels[0].set_ylim(-0.1, 1.1)

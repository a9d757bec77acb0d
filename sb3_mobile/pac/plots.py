"""The panels of a result's figure."""

import matplotlib.pyplot as plt
import numpy as np
from matplotlib.axes import Axes
from matplotlib.figure import Figure
from matplotlib.ticker import MaxNLocator


def create_figure(title: str, use_pyplot: bool) -> tuple[Figure, Axes, Axes]:
    """pyplot keeps its figures open, so a figure that is only saved should not use it."""
    figure = (plt.figure if use_pyplot else Figure)(figsize=(10, 3.8), layout="constrained")
    left, right = figure.subplots(1, 2)
    figure.suptitle(title)
    for axes in (left, right):
        axes.spines[["top", "right"]].set_visible(False)
        axes.xaxis.set_major_locator(MaxNLocator(8, integer=True, min_n_ticks=1))
    return figure, left, right


def draw_weights(axes: Axes, weights: np.ndarray, weight_bounds: np.ndarray | None) -> None:
    n_simulators, n_regions = weights.shape
    width = 0.8 / n_simulators
    for k, heights in enumerate(weights):
        positions = np.arange(n_regions) + (k + 0.5) * width - 0.4
        axes.bar(positions, heights, width, label=f"simulator {k}")
        if weight_bounds is not None:
            axes.vlines(positions, *weight_bounds[:, k], color="black", linewidth=1)
    title = "Weights" if weight_bounds is None else "Weights, with confidence bounds"
    axes.set(title=title, xlabel="region", ylabel="weight", ylim=(0, 1.1 + 0.1 * -(-n_simulators // 3)))
    axes.set_yticks(np.linspace(0, 1, 6))
    axes.legend(loc="upper center", ncols=3, frameon=False, fontsize="small")


def draw_gap_bounds(axes: Axes, episode_counts: np.ndarray, gap_bounds: np.ndarray, tolerance: float) -> None:
    gap_bounds = np.where(np.isfinite(gap_bounds), gap_bounds, np.nan)
    axes.plot(episode_counts, gap_bounds, "o-", markersize=4, label="gap bound")
    axes.axhline(tolerance, color="grey", linestyle="--", label="tolerance")
    axes.set_ylim(0, 1.15 * max(np.nanmax(gap_bounds), tolerance))
    _label_axes(axes, "Bound on the policy's loss")


def draw_value_bounds(
    axes: Axes, episode_counts: np.ndarray, value_bounds: np.ndarray, mean: float | None
) -> None:
    axes.vlines(episode_counts, *value_bounds.T, linewidth=4, label="bounds")
    if mean is not None:
        axes.plot(episode_counts[-1], mean, "ko", label="measured mean")
    bottom, top = axes.get_ylim()
    axes.set_ylim(bottom, top + 0.15 * (top - bottom))  # Space for the legend.
    _label_axes(axes, "The policy's real value")


def _label_axes(axes: Axes, title: str) -> None:
    axes.set(title=title, xlabel="real episodes", ylabel="return")
    axes.legend(loc="upper right", ncols=2, frameon=False, fontsize="small")

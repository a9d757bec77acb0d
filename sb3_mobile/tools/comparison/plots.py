"""Learning curves from the runner's rows."""

from typing import Any

import pandas as pd
from matplotlib.figure import Figure
from matplotlib.ticker import NullFormatter

from sb3_mobile.data.files import PathLike

MAX_COLUMNS = 4
# An axis is logarithmic if one method runs this many times longer than another.
LOG_RATIO = 5
LABELS = {
    "steps": "Real steps",
    "seconds": "Training time (seconds)",
    "score": "Score (0 random, 1 expert)",
    "return": "Return",
    "regret": "Regret",
    "bonus": "Bonus on fresh real steps",
}


def plot_curves(results: pd.DataFrame, path: PathLike | None = None) -> Figure:
    """A panel for each task: each seed, and their median. Several methods are also shown against time."""
    measure = "score" if results.score.notna().any() else "return"
    tasks, methods = list(results.groupby("task")), list(results.method.unique())
    costs = ["steps", "seconds"] if len(methods) > 1 and len(tasks) <= MAX_COLUMNS else ["steps"]
    panels = [(cost, name, runs) for cost in costs for name, runs in tasks]
    column_count = min(MAX_COLUMNS, len(tasks) if len(tasks) > 1 else len(panels))
    row_count = -(-len(panels) // column_count)
    figure = Figure(figsize=(max(7, 3.2 * column_count), 0.5 + 2.7 * row_count), layout="constrained")
    handles = {}
    for index, (cost, name, runs) in enumerate(panels, start=1):
        axes = figure.add_subplot(row_count, column_count, index)
        for method, rows in runs.groupby("method"):
            handles[method] = _draw_method_curves(axes, rows, cost, measure, f"C{methods.index(method)}")
        axes.set_title(str(name), parse_math=False, fontsize="medium")
        ends = runs[runs.steps > 0].groupby("method")[cost].max()
        axes.set(xlabel=LABELS[cost], xscale="log" if ends.max() > LOG_RATIO * ends.min() else "linear")
        axes.xaxis.set_minor_formatter(NullFormatter())
        if measure == "score":
            axes.axhline(1, color="grey", linestyle=":", linewidth=1)
            axes.set_ylim(-0.05, max(1.15, runs.score.max() + 0.05))
    figure.supylabel(LABELS[measure], fontsize="medium")
    if len(methods) > 1:
        figure.legend(
            [handles[m] for m in methods],
            methods,
            loc="outside upper center",
            ncols=3 if column_count < 3 else 5,
            frameon=False,
        )
    if path is not None:
        figure.savefig(path, dpi=100)
    return figure


def _draw_method_curves(axes: Any, rows: pd.DataFrame, cost: str, measure: str, color: str) -> Any:
    if not rows.steps.any():  # BC takes no real step, and has one result.
        return axes.axhline(rows[measure].median(), color=color, linestyle="--", linewidth=1.5)
    by_seed = rows.pivot_table(index=cost, columns="seed", values=measure).interpolate(
        "index", limit_area="inside"
    )
    axes.plot(by_seed, color=color, alpha=0.25, linewidth=1)
    # A run that has ended keeps its last value, while at least half of the seeds are running.
    running = by_seed.notna().mean(axis=1) >= 0.5
    median = by_seed.ffill().median(axis=1)[running]
    marker = "o" if len(median) == 1 else ""
    return axes.plot(median, color=color, linewidth=2.2, marker=marker, fillstyle="none")[0]

"""The figures of docs/paper.md that are not plain learning curves."""

import numpy as np
import pandas as pd
from matplotlib import colormaps
from matplotlib.figure import Figure

from sb3_mobile.data.files import PathLike
from sb3_mobile.tools.comparison.plots import LABELS

PANEL_INCHES = 3.4


def plot_final_results(results: pd.DataFrame, path: PathLike, measure: str = "score") -> None:
    """Each method's final `measure` against the number in the task's name, as in "Bandit, 8 arms"."""
    final = results[results.at_budget]
    parts = final.task.str.extract(r"(?P<family>.+), (?P<number>\d+) (?P<unit>.+)").astype({"number": int})
    families, methods = list(final.join(parts).groupby(["family", "unit"])), sorted(set(final.method))
    figure = Figure(figsize=(max(5, 3 * len(families)), PANEL_INCHES), layout="constrained")
    panels, handles = figure.subplots(1, len(families), sharey=True, squeeze=False)[0], {}
    for axes, ((family, unit), runs) in zip(panels, families, strict=True):
        for method, rows in runs.groupby("method"):
            color = f"C{methods.index(method)}"
            axes.plot(rows.number, rows[measure], ".", color=color, alpha=0.4)
            (handles[method],) = axes.plot(rows.groupby("number")[measure].median(), "o-", color=color)
        numbers = sorted(set(runs.number))
        axes.set(title=family, xlabel=unit.capitalize(), xscale="log")
        axes.set_xticks(numbers, numbers)
        axes.minorticks_off()
    panels[0].set_ylabel(LABELS[measure])
    figure.legend(handles.values(), handles, loc="outside upper center", ncols=len(handles), frameon=False)
    figure.savefig(path, dpi=100)


def add_regret_column(results: pd.DataFrame) -> pd.DataFrame:
    """In the bandit the best arm pays 1 and the others 0, so regret is the pulls less what they earned.

    BC takes no step to learn, so its policy is charged for as many pulls as MobILE took.
    """
    pulls = results.steps.where(results.earned.notna(), results.steps.max())
    return results.assign(regret=pulls - results.earned.fillna(pulls * results["return"]))


def plot_regret(results: pd.DataFrame, path: PathLike) -> None:
    plot_final_results(add_regret_column(results), path, "regret")


def plot_lambda_sweep(results: pd.DataFrame, path: PathLike) -> None:
    """The mean score and bonus against real steps, for methods named as in "lambda 0.1"."""
    tasks = list(results.assign(weight=results.method.str.split().str[-1].astype(float)).groupby("task"))
    figure = Figure(figsize=(1.2 * PANEL_INCHES * len(tasks), 2 * PANEL_INCHES), layout="constrained")
    columns = figure.subplots(2, len(tasks), sharex="col", sharey="row", squeeze=False).T
    for (scores, bonuses), (name, runs) in zip(columns, tasks, strict=True):
        colors = colormaps["viridis"](np.linspace(0, 0.92, runs.weight.nunique()))
        for color, (weight, rows) in zip(colors, runs.groupby("weight"), strict=True):
            means = rows.groupby("steps")[["score", "bonus"]].mean()
            scores.plot(means.score, color=color)
            bonuses.plot(means.bonus, color=color, label=f"λ = {weight:g}")
        scores.set_title(str(name))
        for level in (0, 1):  # Also keeps the axis from zooming in on noise.
            scores.axhline(level, color="grey", linestyle=":", linewidth=1)
        bonuses.set(xlabel=LABELS["steps"], ylim=(0, 1))
        bonuses.legend(frameon=False, ncols=2, fontsize="small")
    for axes, measure in zip(columns[0], ("score", "bonus"), strict=True):
        axes.set_ylabel(LABELS[measure])
    figure.savefig(path, dpi=100)

"""Tables from the runner's rows."""

import numpy as np
import pandas as pd
from scipy import stats

from sb3_mobile.tools.comparison.scoring import TARGET_SCORE


def format_median_and_range(values: pd.Series, format_spec: str) -> str:
    if values.isna().all():
        return ""
    median, low, high = (
        format(value, format_spec) if np.isfinite(value) else "not reached"
        for value in values.agg(["median", "min", "max"])
    )
    return median if low == high else f"{median} ({low} to {high})"


def compute_iqm_interval(values: np.ndarray) -> tuple[float, float, float]:
    """The interquartile mean, and its 95% percentile bootstrap interval, which is NaN for a single value."""

    def compute_iqm(samples: np.ndarray, axis: int = 0) -> np.ndarray:
        return stats.trim_mean(samples, 0.25, axis=axis)

    iqm = float(compute_iqm(values))
    if len(values) < 2:
        return iqm, np.nan, np.nan
    low, high = stats.bootstrap((values,), compute_iqm, method="percentile", rng=0).confidence_interval
    return iqm, float(low), float(high)


def summarize_results(results: pd.DataFrame) -> pd.DataFrame:
    rows = []
    for (task, method), runs in results.groupby(["task", "method"], sort=False):
        final, stops = runs[runs.at_budget], runs[runs.stop != ""]
        has_scores = bool(runs.score.notna().any())
        first_at_target = (
            runs[["steps", "seconds"]].where(runs.score >= TARGET_SCORE, np.inf).groupby(runs.seed).min()
        )
        rows.append(
            {
                "Task": task,
                "Method": method,
                "Seeds": runs.seed.nunique(),
                "Real steps": f"{final.steps.median():,.0f}",
                "Seconds": f"{final.seconds.median():.0f}",
                "Score": format_median_and_range(final.score, ".2f"),
                "Return": "" if has_scores else format_median_and_range(final["return"], ".4g"),
                "Distance": "" if has_scores else format_median_and_range(final.distance, ".2f"),
                f"First {TARGET_SCORE} at": format_median_and_range(first_at_target.steps, ",.0f")
                * has_scores,
                "after seconds": format_median_and_range(first_at_target.seconds, ".0f") * has_scores,
                "`learn()` stops at": format_median_and_range(stops.steps, ",.0f")
                * (not stops.equals(final)),
                "with score": format_median_and_range(stops.score, ".2f") * (not stops.equals(final)),
                "Stopped as": ", ".join(
                    f"{count} {stop}" for stop, count in stops.stop.value_counts().items()
                ),
            }
        )
    table = pd.DataFrame(rows).sort_values("Task", kind="stable")
    return table.loc[:, (table != "").any()]

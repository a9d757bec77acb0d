"""Print each suite's table and redraw its figure: `python -m benchmarks.report`."""

from pathlib import Path

import pandas as pd
import tyro

from benchmarks.paper_plots import plot_final_results, plot_lambda_sweep, plot_regret
from sb3_mobile.tools.comparison.plots import plot_curves
from sb3_mobile.tools.comparison.runner import read_curves
from sb3_mobile.tools.comparison.tables import summarize_results

RESULTS_DIRECTORY = Path(__file__).parent / "results"
PLOT_FUNCTIONS = {
    "bandit": plot_regret,
    "default_lambda_sweep": plot_lambda_sweep,
    "demonstration_sweep": plot_final_results,
    "lambda_sweep": plot_lambda_sweep,
}


def format_markdown(table: pd.DataFrame) -> str:
    lines = [table.columns, ["---"] * table.shape[1], *table.astype(str).to_numpy()]
    return "\n".join(f"| {' | '.join(cells)} |" for cells in lines)


def report_suite(path: Path) -> None:
    results = read_curves(path)
    print(f"## {path.stem}\n\n{format_markdown(summarize_results(results))}\n")
    PLOT_FUNCTIONS.get(path.stem, plot_curves)(results, path.with_suffix(".png"))


def report_suites(directory: Path = RESULTS_DIRECTORY, /) -> None:
    """Print a Markdown table for each `<suite>.csv` in `directory`, and draw `<suite>.png` beside it."""
    if not (paths := sorted(directory.glob("*.csv"))):
        raise SystemExit(f"{directory} has no CSV files.")
    for path in paths:
        report_suite(path)


if __name__ == "__main__":
    tyro.cli(report_suites)

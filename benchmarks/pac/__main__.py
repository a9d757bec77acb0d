"""Run the PAC trainer's benchmark. Each run is saved as it ends, so a stopped benchmark resumes."""

from functools import partial
from pathlib import Path

import pandas as pd
import tyro

from benchmarks.pac.studies import STUDIES, Study
from sb3_mobile.data.files import open_atomic_writer
from sb3_mobile.tools.comparison.parallel import run_in_parallel
from sb3_mobile.tools.comparison.tables import format_median_and_range
from sb3_mobile.tools.progress import track_runs


def run_study(
    study: Study, path: Path, seeds: int | None, redo: bool, jobs: int = 1, scheduler: str | None = None
) -> pd.DataFrame:
    rows = pd.read_csv(path).to_dict("records") if path.exists() and not redo else []
    finished_runs = {(row["case"], row["seed"]) for row in rows}
    seed_range = range(study.first_seed, study.first_seed + (study.seeds if seeds is None else seeds))
    runs = [(case, seed) for seed in seed_range for case in study.cases]
    calls = {run: partial(study.run, *run) for run in runs if run not in finished_runs}
    finished = run_in_parallel(calls, jobs, scheduler)
    for (case, seed), result in track_runs(finished, len(calls)):
        rows.append({"case": case, "seed": seed, **result})
        with open_atomic_writer(path) as file:
            pd.DataFrame(rows).to_csv(file, index=False, float_format="%.4g")
    return pd.DataFrame(rows)


def summarize_runs(runs: pd.DataFrame) -> pd.DataFrame:
    """For each case: counts of statuses and of true flags, and the median and range of every number."""

    def describe_column(column: pd.Series) -> str:
        if pd.api.types.is_bool_dtype(column):
            return f"{column.sum()} of {len(column)}"
        if not pd.api.types.is_numeric_dtype(column):
            return ", ".join(f"{count} {value}" for value, count in column.value_counts().items())
        return format_median_and_range(column, ",.0f" if pd.api.types.is_integer_dtype(column) else ".3g")

    return runs.drop(columns="seed").groupby("case", sort=False).agg(describe_column)


def main(
    studies: tuple[str, ...] = tuple(STUDIES),
    output: Path = Path("runs/pac"),
    seeds: int | None = None,
    redo: bool = False,
    jobs: int = 1,
    scheduler: str | None = None,
) -> None:
    """Benchmark the PAC trainer.

    Args:
        studies: The studies to run.
        output: The directory for one CSV file for each study. Runs that it already holds are not repeated.
        seeds: Seeds for each case, in place of each study's own number.
        redo: Replace the saved runs of these studies.
        jobs: Runs at a time, each on one thread. -1 is one for each core.
        scheduler: The address of a dask.distributed scheduler, in place of local cores.
    """
    if unknown := sorted(set(studies) - set(STUDIES)):
        raise SystemExit(f"Unknown studies: {', '.join(unknown)}. Choose from: {', '.join(STUDIES)}.")
    if seeds is not None and seeds < 1:
        raise SystemExit("--seeds must be at least 1.")
    for name in studies:
        runs = run_study(STUDIES[name], output / f"{name}.csv", seeds, redo, jobs, scheduler)
        print(f"\n{name}\n{summarize_runs(runs).to_string()}", flush=True)


if __name__ == "__main__":
    tyro.cli(main)

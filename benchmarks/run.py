"""Run a suite: `python -m benchmarks.run --help`."""

from dataclasses import replace
from functools import partial
from pathlib import Path

import pandas as pd
import tyro

from benchmarks import paper_suites, suites
from benchmarks.report import report_suite
from benchmarks.result_files import append_run, read_runs
from sb3_mobile.tools.comparison.methods import Method, MobILEMethod
from sb3_mobile.tools.comparison.parallel import run_in_parallel
from sb3_mobile.tools.comparison.runner import run_method
from sb3_mobile.tools.comparison.task import Task
from sb3_mobile.tools.progress import track_runs

SUITES = suites.SUITES | paper_suites.SUITES
SuiteName = tyro.extras.literal_type_from_choices(SUITES)


def run_suite(
    suite: SuiteName,
    /,
    data_directory: Path = Path("../shared/data"),
    output_directory: Path = Path("runs/benchmarks"),
    tasks: tuple[str, ...] = (),
    methods: tuple[str, ...] = (),
    seeds: int = 3,
    stop_seeds: int = 0,
    steps: int | None = None,
    jobs: int = -1,
    scheduler: str | None = None,
) -> None:
    """Score MobILE and the baselines against real steps and wall time. Stored runs are not repeated.

    Args:
        suite: The runs to make. `custom` runs each `<env id>.npz` file in the data directory.
        data_directory: The demonstrations, laid out as docs/benchmarks.md describes.
        output_directory: Each run is appended to `<suite>.csv` in it as it ends.
        tasks: Run only the tasks with these names.
        methods: Run only the methods with these names.
        seeds: The number of seeds.
        stop_seeds: How many of them also measure where a plain learn() stops.
        steps: Real steps, in place of each task's own budget.
        jobs: Concurrent runs, each on one thread. -1 is one for each core.
        scheduler: The address of a dask.distributed scheduler, in place of local cores.
    """
    path = output_directory / f"{suite}.csv"
    stored_runs, calls = read_runs(path), {}
    entries = select_entries(list(SUITES[suite](data_directory)), tasks, methods)
    for seed in range(seeds):
        for task, method in entries:
            task = replace(task, steps=steps or task.steps)
            if isinstance(method, MobILEMethod):
                method = replace(method, stop_seeds=stop_seeds)
            if (key := (task.name, method.name, seed)) not in stored_runs:
                calls[key] = partial(run_method, task, method, seed)
            elif not has_same_budget(stored_runs[key], task, method, seed):
                raise ValueError(
                    f"{path} has {key} with other steps or stop seeds. Choose another directory."
                )
    for _, rows in track_runs(run_in_parallel(calls, jobs, scheduler), len(calls)):
        append_run(path, rows)
    report_suite(path)


def select_entries(
    entries: list[suites.Entry], task_names: tuple[str, ...], method_names: tuple[str, ...]
) -> list[suites.Entry]:
    for index, (kind, names) in enumerate((("tasks", task_names), ("methods", method_names))):
        available = dict.fromkeys(entry[index].name for entry in entries)
        if not available or set(names) - set(available):
            raise SystemExit(f"The available {kind} are: {', '.join(available) or 'none'}.")
        entries = [entry for entry in entries if entry[index].name in (names or available)]
    return entries


def has_same_budget(rows: pd.DataFrame, task: Task, method: Method, seed: int) -> bool:
    if not isinstance(method, MobILEMethod) or not task.steps:
        return True
    has_stop = (rows.stop != "").any()
    # A run that continued to its stop was scored at the first round boundary at or after its budget.
    expected_steps = rows.steps[rows.steps >= task.steps].min() if has_stop else task.steps
    return rows.steps[rows.at_budget].item() == expected_steps and (has_stop or seed >= method.stop_seeds)


if __name__ == "__main__":
    tyro.cli(run_suite)

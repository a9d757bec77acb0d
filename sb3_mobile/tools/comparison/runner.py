"""Run methods x seeds on a task, with one result file for each run."""

from collections.abc import Iterable, Iterator, Sequence
from contextlib import ExitStack
from dataclasses import replace
from functools import partial
from pathlib import Path

import pandas as pd

from sb3_mobile.data.files import open_atomic_writer
from sb3_mobile.tools.comparison.methods import Method, MobILEMethod
from sb3_mobile.tools.comparison.parallel import run_in_parallel
from sb3_mobile.tools.comparison.scoring import LearningCurve
from sb3_mobile.tools.comparison.task import Task


def run_method(task: Task, method: Method, seed: int) -> pd.DataFrame:
    """Return the run's learning curve. Every env that it builds is closed."""
    with ExitStack() as stack:
        managed_task = replace(task, make_env=lambda: stack.enter_context(task.make_env()))
        curve = LearningCurve(managed_task)
        method.train(managed_task, seed, curve)
    return pd.DataFrame({"task": task.name, "method": method.name, "seed": seed} | row for row in curve.rows)


def run_sweep(
    task: Task,
    methods: Sequence[Method],
    seeds: Iterable[int],
    output_directory: Path | None,
    jobs: int = -1,
    scheduler: str | None = None,
) -> Iterator[pd.DataFrame]:
    """Yield each run's curve as it ends, and save it in `output_directory`. Saved runs are not repeated."""
    calls = {}
    for seed in seeds:
        for method in methods:
            name = _format_file_name(task, method, seed)
            if output_directory and (output_directory / name).exists():
                yield read_curves(output_directory / name)
            else:
                calls[name] = partial(run_method, task, method, seed)
    for name, rows in run_in_parallel(calls, jobs, scheduler):
        if output_directory:
            with open_atomic_writer(output_directory / name) as file:
                rows.to_csv(file, index=False)
        yield rows


def read_curves(path: Path) -> pd.DataFrame:
    return pd.read_csv(path, dtype={"task": str, "method": str, "stop": str}).fillna({"stop": ""})


def _format_file_name(task: Task, method: Method, seed: int) -> str:
    name = task.name if method.name == MobILEMethod.name else f"{task.name}, {method.name}"
    return f"{name}_{seed}.csv".replace("/", " ").replace(":", " ")

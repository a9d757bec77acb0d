"""Learning curves with the default settings: the true score against real steps and training seconds.

python -m benchmarks.generalization.curves --output-file runs/curves.csv --tasks hopper tank --seeds 0 1
"""

import time
from functools import partial
from pathlib import Path

import pandas as pd
import tyro
from stable_baselines3.common.callbacks import BaseCallback

from benchmarks.generalization.scoring import TrueScorer
from benchmarks.generalization.tasks import TASKS
from benchmarks.report import report_suite
from benchmarks.result_files import append_run, read_runs
from sb3_mobile import MobILE
from sb3_mobile.data.episodes import PolicyActionFunction
from sb3_mobile.tools.comparison.parallel import run_in_parallel


class CurveRecorder(BaseCallback):
    """Scores the returned policy at the first round boundary in each `interval` of real steps."""

    def __init__(self, scorer: TrueScorer, interval: float, description: str) -> None:
        super().__init__()
        self.scorer, self.interval, self.description = scorer, interval, description
        self.rows: dict[int, dict] = {}
        self._start_time = time.process_time()

    def record_point(self) -> None:
        if (steps := self.model.num_timesteps) in self.rows:
            return
        seconds = time.process_time() - self._start_time
        score = self.scorer.compute_score(self.scorer.run_episodes(PolicyActionFunction(self.model)))
        self.rows[steps] = {"steps": steps, "seconds": round(seconds, 1), "score": score}
        print(f"{self.description}: {score:.2f} at {steps:,} steps, {seconds:.0f} s", flush=True)
        self._start_time = time.process_time() - seconds

    def _on_rollout_start(self) -> None:
        if self.model.num_timesteps // self.interval > max(self.rows, default=0) // self.interval:
            self.record_point()

    def _on_step(self) -> bool:
        return True


def measure_curve(
    task_name: str, seed: int, steps: int, point_count: int, data_directory: Path
) -> pd.DataFrame:
    scorer = TrueScorer(task_name, data_directory)
    recorder = CurveRecorder(scorer, steps / point_count, f"{task_name}, seed {seed}")
    model = MobILE(TASKS[task_name].make_env(), scorer.demos, seed=seed).learn(steps, recorder)
    recorder.record_point()
    curve = pd.DataFrame(recorder.rows.values())
    return curve.assign(at_budget=curve.steps == model.num_timesteps, stop="", budget=steps)


def run_benchmark(
    output_file: Path,
    tasks: tuple[str, ...],
    seeds: tuple[int, ...] = (0,),
    steps: int | None = None,
    label: str = "MobILE",
    point_count: int = 10,
    jobs: int = 1,
    data_directory: Path = Path("../shared/data"),
) -> None:
    """Append the curve of each run that `output_file` lacks, then print the table and draw the curves.

    Args:
        output_file: A CSV file. Its `seconds` are CPU time, without scoring.
        tasks: Names in benchmarks/generalization/tasks.py. NAME:STEPS sets one task's real steps.
        seeds: The seeds to run.
        steps: Real steps, in place of each task's own budget.
        label: The `method` column, to compare versions of the code in one file.
        point_count: The most points in a curve.
        jobs: Concurrent runs, each on one thread.
        data_directory: The demonstrations, laid out as docs/generalization.md describes.
    """
    stored_runs, calls = read_runs(output_file), {}
    for seed in seeds:
        for name, _, task_steps in (text.partition(":") for text in tasks):
            if name not in TASKS:
                raise SystemExit(f"Unknown task {name!r}. The tasks are: {', '.join(TASKS)}.")
            key, budget = (name, label, seed), int(task_steps or steps or TASKS[name].step_budget)
            if key not in stored_runs:
                calls[key] = partial(measure_curve, name, seed, budget, point_count, data_directory)
            elif (stored_runs[key].budget != budget).any():
                raise SystemExit(f"{output_file} has {key} with another budget. Choose another --label.")
    for (name, _, seed), curve in run_in_parallel(calls, jobs):
        run_columns = pd.DataFrame({"task": name, "method": label, "seed": seed}, curve.index)
        append_run(output_file, run_columns.join(curve))
    report_suite(output_file)


if __name__ == "__main__":
    tyro.cli(run_benchmark)

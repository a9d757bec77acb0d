"""Where a plain `learn()` stops, with which status, and with what true score.

python -m benchmarks.generalization.stopping --output-file runs/stopping.csv
"""

import time
from pathlib import Path

import pandas as pd
import torch
import tyro

from benchmarks.generalization.scoring import TrueScorer
from benchmarks.generalization.tasks import TASKS
from sb3_mobile import MobILE
from sb3_mobile.data.episodes import PolicyActionFunction


def measure_run(task_name: str, seed: int, scorer: TrueScorer, output_directory: Path) -> dict:
    task, start_time = TASKS[task_name], time.process_time()
    config = {"rounds": {"max_steps": task.step_limit or task.step_budget}}
    model = MobILE(task.make_env(), scorer.demos, seed=seed, config=config).learn()
    seconds = time.process_time() - start_time
    model.save(output_directory / f"{task_name}_{seed}.zip")
    accepted, result = model._run.selector.accepted, model.assessment
    return {
        "task": task_name,
        "seed": seed,
        "status": model.status,
        "steps": model.num_timesteps,
        "accepted_policy_steps": accepted and accepted.timestep,
        "assessment_steps": int(model.history["assessment/steps"].iloc[-1]),
        "assessed_score": result and round(result.normalized_score, 3),
        "score": scorer.compute_score(scorer.run_episodes(PolicyActionFunction(model))),
        "cpu_seconds": round(seconds),
    }


def run_benchmark(
    output_file: Path,
    data_directory: Path = Path("../shared/data"),
    tasks: tuple[str, ...] = tuple(TASKS),
    seeds: tuple[int, ...] = (1, 2, 3),
) -> None:
    """Append a row to `output_file` for each run that it lacks, and save the models beside it."""
    torch.set_num_threads(1)
    output_file.parent.mkdir(parents=True, exist_ok=True)
    finished = (
        set(pd.read_csv(output_file).set_index(["task", "seed"]).index) if output_file.exists() else set()
    )
    for task_name in tasks:
        if missing_seeds := [seed for seed in seeds if (task_name, seed) not in finished]:
            scorer = TrueScorer(task_name, data_directory)
        for seed in missing_seeds:
            row = pd.DataFrame([measure_run(task_name, seed, scorer, output_file.parent)])
            row.to_csv(output_file, mode="a", header=not output_file.exists(), index=False)


if __name__ == "__main__":
    tyro.cli(run_benchmark)

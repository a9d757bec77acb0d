"""Train for each task's budget, and store every round's policy with its true score and episodes.

python -m benchmarks.generalization.rounds --output-directory runs/rounds
"""

import pickle
from pathlib import Path

import pandas as pd
import torch
import tyro
from stable_baselines3.common.callbacks import BaseCallback

from benchmarks.generalization.scoring import TrueScorer
from benchmarks.generalization.tasks import TASKS
from sb3_mobile import MobILE
from sb3_mobile.data.episodes import PolicyActionFunction, get_time_limit
from sb3_mobile.planning.weight_transforms import copy_weights


class RoundRecorder(BaseCallback):
    """Copies the returned policy after each round."""

    def __init__(self) -> None:
        super().__init__()
        self.rounds: dict[int, dict] = {}

    def _on_rollout_start(self) -> None:
        if steps := self.model.num_timesteps:
            self.rounds[steps] = {"weights": copy_weights(self.model.policy), "verdict": self.model.verdict}

    _on_training_end = _on_rollout_start

    def _on_step(self) -> bool:
        return True


def record_rounds(task_name: str, seed: int, data_directory: Path, output_directory: Path) -> None:
    task, scorer, recorder = TASKS[task_name], TrueScorer(task_name, data_directory), RoundRecorder()
    model = MobILE(task.make_env(), scorer.demos, seed=seed).learn(task.step_budget, recorder)
    rows = []
    for steps, record in recorder.rounds.items():
        model.policy.load_state_dict(record["weights"])
        episodes = scorer.run_episodes(PolicyActionFunction(model.policy))
        record["episodes"] = [(episode.states, scorer.compute_score([episode])) for episode in episodes]
        record["score"] = scorer.compute_score(episodes)
        rows.append(
            {"task": task_name, "seed": seed, "steps": steps} | {k: record[k] for k in ("score", "verdict")}
        )
    material = {
        "demonstrations": list(scorer.demos.episodes),
        "baselines": {name: [e.states for e in each] for name, each in scorer.baseline_episodes.items()},
        "time_limit": get_time_limit(scorer.envs[0]),
        "rounds": recorder.rounds,
    }
    (output_directory / f"{task_name}_{seed}.pkl").write_bytes(pickle.dumps(material))
    pd.DataFrame(rows).to_csv(output_directory / f"{task_name}_{seed}.csv", index=False)


def run_benchmark(
    output_directory: Path,
    data_directory: Path = Path("../shared/data"),
    tasks: tuple[str, ...] = tuple(TASKS),
    seeds: tuple[int, ...] = (0,),
) -> None:
    """Make the runs that `output_directory` lacks, and join all scores into its rounds.csv."""
    torch.set_num_threads(1)
    output_directory.mkdir(parents=True, exist_ok=True)
    for seed in seeds:
        for task_name in tasks:
            if not (output_directory / f"{task_name}_{seed}.csv").exists():
                record_rounds(task_name, seed, data_directory, output_directory)
    scores = pd.concat(map(pd.read_csv, sorted(output_directory.glob("*_*.csv"))))
    scores.to_csv(output_directory / "rounds.csv", index=False)


if __name__ == "__main__":
    tyro.cli(run_benchmark)

"""Constraint violations while learning, with and without the safety filter and a mediocre fallback policy."""

import time
from pathlib import Path

import numpy as np
import pandas as pd
import torch
import tyro

from benchmarks.generalization.scoring import TrueScorer
from benchmarks.generalization.tasks import TASKS
from sb3_mobile import MobILE
from sb3_mobile.data.episodes import PolicyActionFunction
from sb3_mobile.mobile.constraints import StateConstraints

CHECK_INTERVAL, MIN_STEPS, MAX_STEPS, TARGET_SCORE = 500, 1500, 5000, 0.9


def control_tank(state: np.ndarray) -> list[float]:
    """A proportional controller with a sixth of the expert's gain, and no integral term."""
    return [42 + (state[1] - state[0])]


def control_beam(state: np.ndarray) -> list[float]:
    """Returns the ball to the beam's center, whatever its target."""
    return [-np.dot([3.9, 3.9, 9.0], state[:3])]


def control_car(state: np.ndarray) -> list[float]:
    """Drives down the center line at half the expert's speed, through the cone."""
    x, y, heading, speed = state
    return [np.sin(np.arctan2(-y, -6) - heading), 2 * (min(2, x) - speed)]


def control_cartpole(state: np.ndarray) -> int:
    """Balances the pole, and lets the cart drift."""
    return int(state[2] + 0.3 * state[3] > 0)


SAFETY_SETTINGS = {
    "tank": ({0: (12, 88)}, control_tank),
    "beam": ({0: (-0.45, 0.45), 2: (-0.3, 0.3)}, control_beam),
    "car": ({1: (-4, 4), 3: (None, 4.5)}, control_car),
    "cartpole": ({2: (-0.15, 0.15)}, control_cartpole),
}


def measure_run(task_name: str, seed: int, is_filtered: bool, scorer: TrueScorer) -> dict:
    """Learn for at least `MIN_STEPS`, until the policy alone has reached `TARGET_SCORE`."""
    (bounds, fallback), start_time, scores = SAFETY_SETTINGS[task_name], time.process_time(), {}
    kwargs = {"state_constraints": bounds, "fallback_policy": fallback} if is_filtered else {}
    model = MobILE(TASKS[task_name].make_env(), scorer.demos, seed=seed, **kwargs)

    def record_score(*_: dict) -> bool:
        if (steps := model.num_timesteps) % CHECK_INTERVAL:
            return True
        scores[steps] = scorer.compute_score(scorer.run_episodes(PolicyActionFunction(model)))
        return steps < MIN_STEPS or max(scores.values()) < TARGET_SCORE

    states = model.learn(MAX_STEPS, record_score).experience.next_states
    return {
        "task": task_name,
        "seed": seed,
        "filtered": is_filtered,
        "steps": len(states),
        "steps_to_target": min(
            (steps for steps, score in scores.items() if score >= TARGET_SCORE), default=None
        ),
        "score": scores[len(states)],
        "violations": int(StateConstraints(bounds, states.shape[1], {}).find_violations(states).sum()),
        "interventions": model.history["safety/interventions"].iloc[-1] if is_filtered else 0,
        "cpu_seconds": round(time.process_time() - start_time),
    }


def run_benchmark(
    output_file: Path,
    tasks: tuple[str, ...] = tuple(SAFETY_SETTINGS),
    seeds: tuple[int, ...] = (11, 12, 13, 14, 15),
    filtered: tuple[bool, ...] = (False, True),
) -> None:
    """Append a row to `output_file` for each run that it lacks."""
    torch.set_num_threads(1)
    output_file.parent.mkdir(parents=True, exist_ok=True)
    keys = ["task", "seed", "filtered"]
    finished = set(pd.read_csv(output_file).set_index(keys).index) if output_file.exists() else set()
    for task_name in tasks:
        scorer = TrueScorer(task_name, Path())
        for run in [(task_name, seed, is_filtered) for seed in seeds for is_filtered in filtered]:
            if run not in finished:
                row = pd.DataFrame([measure_run(*run, scorer)])
                row.to_csv(output_file, mode="a", header=not output_file.exists(), index=False)
    statistics = {"violations": ["sum", np.count_nonzero], "steps_to_target": ["median", "count"]}
    print(pd.read_csv(output_file).groupby(["task", "filtered"]).agg(statistics))


if __name__ == "__main__":
    tyro.cli(run_benchmark)

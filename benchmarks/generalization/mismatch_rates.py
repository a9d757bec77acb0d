"""How often `find_mismatch` refuses sound demonstrations, and how often it detects corrupted ones.

Each seed gives another first round of random actions, and one random corruption of each kind.

python -m benchmarks.generalization.mismatch_rates --output-file runs/mismatch_rates.csv
"""

from collections.abc import Iterator, Sequence
from pathlib import Path

import gymnasium as gym
import numpy as np
import pandas as pd
import tyro

from benchmarks.generalization.tasks import TASKS
from sb3_mobile.assessment.consistency import UNIT_FACTORS, find_mismatch
from sb3_mobile.assessment.episodes import BASELINE_STEP_COUNT
from sb3_mobile.data.transitions import StatePairs

MAX_SENSOR_NOISE = 0.05  # In stds of each column.


def collect_random_steps(env: gym.Env, seed: int) -> tuple[StatePairs, np.ndarray]:
    """Return one round of random steps, and its reset observations."""
    env.action_space.seed(seed)
    state = np.array(env.reset(seed=seed)[0])
    pairs, resets = [], [state]
    while len(pairs) < BASELINE_STEP_COUNT:
        next_state, _, terminated, truncated, _ = env.step(env.action_space.sample())
        pairs.append((state, state := np.array(next_state)))
        if (terminated or truncated) and len(pairs) < BASELINE_STEP_COUNT:
            resets.append(state := np.array(env.reset()[0]))
    return StatePairs(*np.array(pairs, float).swapaxes(0, 1)), np.array(resets, float)


def generate_variants(
    episodes: Sequence[np.ndarray], rng: np.random.Generator
) -> Iterator[tuple[str, list[np.ndarray], np.ndarray, str | None]]:
    """Yield each variant's name, episodes and observed columns, and the text of the correct remedy."""
    stds = np.concatenate(episodes).std(axis=0)
    columns, noise = np.arange(len(stds)), rng.uniform(0, MAX_SENSOR_NOISE) * stds
    subset = np.sort(rng.choice(columns, (len(columns) + 1) // 2, replace=False))
    yield "sound", list(episodes), columns, None
    yield "sound_noisy", [rng.normal(each, noise) for each in episodes], columns, None
    yield "sound_second_half", [each[len(each) // 2 :] for each in episodes], columns, None
    yield "sound_half_of_columns", [each[:, subset] for each in episodes], subset, None
    first, second = sorted(rng.choice(np.flatnonzero(stds > 0), 2, replace=False))
    order = columns.copy()
    order[[first, second]] = second, first
    yield "swap", [each[:, order] for each in episodes], columns, f"swap [{first}] and [{second}]"
    column = rng.choice([first, second])
    for name, factor, verb in ("negation", -1, "negate"), ("units", rng.choice(UNIT_FACTORS), "convert"):
        factors = np.where(columns == column, factor, 1)
        yield name, [each * factors for each in episodes], columns, f"{verb} [{column}]"
    yield "time_step", [each[::2] for each in episodes], columns, "resample"


def check_variants(
    episodes: Sequence[np.ndarray], steps: StatePairs, resets: np.ndarray, rng: np.random.Generator
) -> Iterator[dict]:
    for variant, converted, columns, remedy in generate_variants(episodes, rng):
        labels, pairs = [f"[{index}]" for index in columns], steps.columns(columns)
        message = find_mismatch(converted, pairs, resets[:, columns], labels) or ""
        is_named = remedy is not None and remedy in message
        yield {"variant": variant, "refused": bool(message), "named": is_named, "message": message}


def measure_task(task_name: str, seeds: range, data_directory: Path) -> Iterator[dict]:
    task = TASKS[task_name]
    env, (demos, _) = task.make_env(), task.load_expert(data_directory, task.make_env)
    for seed in seeds:
        rows = check_variants(demos.episodes, *collect_random_steps(env, seed), np.random.default_rng(seed))
        yield from (row | {"task": task_name, "seed": seed} for row in rows)


def run_benchmark(
    output_file: Path,
    data_directory: Path = Path("../shared/data"),
    tasks: tuple[str, ...] = tuple(TASKS),
    first_seed: int = 100,
    seed_count: int = 20,
) -> None:
    """Write each task's count of refusals for each variant, and print the totals."""
    seeds = range(first_seed, first_seed + seed_count)
    results = pd.DataFrame(row for name in tasks for row in measure_task(name, seeds, data_directory))
    counts = results.pivot_table("refused", "task", "variant", aggfunc="sum", sort=False)
    counts.assign(seed_count=seed_count).to_csv(output_file)
    print(results.groupby("variant", sort=False)[["refused", "named"]].agg(["sum", "mean"]))
    for row in results[results.refused & results.variant.str.startswith("sound")].itertuples():
        print(f"False refusal: {row.task}, seed {row.seed}, {row.variant}: {row.message}")


if __name__ == "__main__":
    tyro.cli(run_benchmark)

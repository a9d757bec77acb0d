"""CPU seconds of each entry point, on a small and a large input. `make bench-timings` runs it."""

import os
import subprocess
import sys
import tempfile
import time
from contextlib import chdir
from pathlib import Path

import gymnasium as gym
import numpy as np
import pandas as pd
from gymnasium.envs.toy_text.frozen_lake import generate_random_map
from stable_baselines3 import PPO

from benchmarks.report import format_markdown
from benchmarks.suites import generate_random_experience
from benchmarks.timings.crane import COLUMNS, compute_expert_actions
from sb3_mobile import MobILE, load_demonstrations, plot_report
from sb3_mobile.data.episodes import collect_episodes
from sb3_mobile.tools.recording import save_episodes

ENV = "benchmarks.timings.crane:Crane-v0"
SIZES = {
    "Small": {"demos": 6, "replay": 1_000, "steps": 2_000, "episodes": 10, "lake": 4},
    "Large": {"demos": 800, "replay": 200_000, "steps": 20_000, "episodes": 100, "lake": 13},
}


def write_inputs(size):
    episodes = collect_episodes(
        [gym.make(ENV) for _ in range(max(size["demos"], size["episodes"]))], compute_expert_actions, 0
    )
    tables = {k: pd.DataFrame(e.states, columns=COLUMNS) for k, e in enumerate(episodes[: size["demos"]])}
    pd.concat(tables, names=["episode", None]).droplevel(1).to_csv("demos.csv")
    save_episodes(episodes[: size["episodes"]], Path("demos.npz"))
    PPO("MlpPolicy", ENV, seed=0).save("ppo.zip")


def time_python_calls(size):
    seconds = {}

    def time_call(name, call):
        start = time.process_time()
        result = call()
        seconds[name] = time.process_time() - start
        return result

    demos = time_call("`load_demonstrations` of a CSV file", lambda: load_demonstrations("demos.csv"))
    model, log = MobILE(ENV, demos), generate_random_experience(gym.make(ENV), size["replay"])
    time_call("`add_experience`", lambda: model.add_experience(*log))
    model.learn(1_000)
    time_call("One round", lambda: model.learn(500))
    time_call("`save`", lambda: model.save("model.zip"))
    time_call("`load`", lambda: MobILE.load("model.zip"))
    time_call("`plot_report`", lambda: plot_report(model, "report.png"))
    time_call("1,000 calls of `predict`", lambda: [model.predict(np.zeros(4)) for _ in range(1_000)])
    return seconds


def time_commands(size):
    steps, episodes, side = size["steps"], size["episodes"], size["lake"]
    lake = "desc=" + repr(generate_random_map(side, seed=0)).replace(" ", "")
    simulators = " ".join(f"--simulator FrozenLake-v1 {lake} is_slippery={slips}" for slips in (False, True))
    lines = (
        "--help",
        f"inspect demos.csv --env {ENV} --plot demos.png",
        f"train {ENV} demos.csv --steps {steps} --out run",
        f"evaluate run --env {ENV} --episodes {episodes}",
        f"record {ENV} ppo.zip --episodes {episodes} --out recorded.npz --trust",
        f"compare {ENV} demos.npz --steps {steps // 2} --seeds 1 --jobs 1 --gail-minutes 0.1 --out compared",
        f"pac FrozenLake-v1 --env-arg {lake} --horizon {5 * side} --out lake {simulators}",
    )
    return {f"`sb3-mobile {line.split()[0]}`": time_command(line) for line in lines}


def time_command(line):
    env = os.environ | {"PYTHONPATH": str(Path(__file__).parents[2])}
    before = os.times()
    subprocess.run(
        [sys.executable, "-m", "sb3_mobile", *line.split()], env=env, stdout=sys.stderr, check=True
    )
    after = os.times()
    return after.children_user + after.children_system - before.children_user - before.children_system


if __name__ == "__main__":
    columns = {}
    for name, size in SIZES.items():
        with tempfile.TemporaryDirectory() as directory, chdir(directory):
            write_inputs(size)
            columns[name] = time_python_calls(size) | time_commands(size)
    print(format_markdown(pd.DataFrame(columns).round(2).reset_index(names="Call")))

"""Memory and time per round, over a long run and with wide observations.

python -m benchmarks.scaling.measure --width 4 --rounds 60 --output runs/scaling.csv
"""

import time
from pathlib import Path
from typing import Any

import gymnasium as gym
import numpy as np
import pandas as pd
import torch
import tyro

from sb3_mobile import MobILE, MobILEConfig, RoundConfig
from sb3_mobile.tools.comparison.scoring import get_peak_megabytes

HORIZON, ACTION_SIZE = 200, 4


class Linear(gym.Env):
    """A stable linear system of any width."""

    def __init__(self, width: int) -> None:
        self.observation_space = gym.spaces.Box(-np.inf, np.inf, (width,))
        self.action_space = gym.spaces.Box(-1, 1, (ACTION_SIZE,))
        self.input_matrix = np.random.default_rng(0).normal(0, 0.1, (ACTION_SIZE, width))

    def reset(self, *, seed: int | None = None, options: Any = None) -> tuple[np.ndarray, dict]:
        super().reset(seed=seed)
        self.state = np.array(self.np_random.normal(0, 0.3, self.input_matrix.shape[1]), np.float32)
        return self.state, {}

    def step(self, action: np.ndarray) -> tuple[np.ndarray, float, bool, bool, dict]:
        self.state = (0.9 * self.state + action @ self.input_matrix).astype(np.float32)
        return self.state, 0.0, False, False, {}


def measure_rounds(
    width: int, rounds: int, output: Path, round_steps: int = 500, replay_size: int = 5_000
) -> None:
    """Append each round's CPU seconds and the peak memory so far. A small replay buffer fills early."""
    torch.set_num_threads(1)
    env = gym.wrappers.TimeLimit(Linear(width), HORIZON)
    constant_action = np.full(ACTION_SIZE, 0.5)
    demos = [
        np.array([env.reset(seed=k)[0], *(env.step(constant_action)[0] for _ in range(HORIZON))])
        for k in range(10)
    ]
    config = MobILEConfig(RoundConfig(((0, round_steps),), replay_size=replay_size))
    model, rows = MobILE(env, demos, config=config), []
    for _ in range(rounds):
        start = time.process_time()
        model.learn(round_steps)
        peak_mb = get_peak_megabytes()
        rows.append((width, model.num_timesteps, round(time.process_time() - start, 2), peak_mb))
    output.parent.mkdir(parents=True, exist_ok=True)
    results = pd.DataFrame(rows, columns=["width", "steps", "seconds", "peak_mb"])
    results.to_csv(output, mode="a", header=not output.exists(), index=False)


if __name__ == "__main__":
    tyro.cli(measure_rounds)

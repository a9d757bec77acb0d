"""Steer a ferry with PPO, trained in a mixture of simulators that is fitted on a few real crossings."""

from typing import Any

import gymnasium as gym
import numpy as np
from stable_baselines3 import PPO

from sb3_mobile.pac import EnsemblePAC, SB3Planner

HORIZON = 10
# Each simulator has one current. The real river has two, and neither is a simulator's.
SIMULATED_CURRENTS = (-1.0, -0.5, 0.5, 1.0)
REAL_CURRENTS = (0.8, -0.7)
PLANNER = SB3Planner(
    PPO,
    {"n_steps": 20, "batch_size": 320, "n_epochs": 8, "learning_rate": 3e-3, "gamma": 0.6, "device": "cpu"},
    steps=6400,
    n_envs=32,
)


class Ferry(gym.Env):
    """Cross a river in ten steps, steering against a current that may differ between its two halves.

    The observation is (progress from -1 to 1, sideways offset). A step pays 1 - 2 offset^2, and at least 0.
    """

    def __init__(self, near_current: float, far_current: float) -> None:
        self.currents = near_current, far_current
        self.observation_space = gym.spaces.Box(np.array([-1, -2], np.float32), np.array([1, 2], np.float32))
        self.action_space = gym.spaces.Box(-2, 2, (1,), np.float32)

    def reset(
        self, *, seed: int | None = None, options: dict[str, Any] | None = None
    ) -> tuple[np.ndarray, dict[str, Any]]:
        super().reset(seed=seed)
        self.state = np.array([-1, self.np_random.uniform(-0.5, 0.5)], np.float32)
        return self.state, {}

    def step(self, action: np.ndarray) -> tuple[np.ndarray, float, bool, bool, dict[str, Any]]:
        progress, offset = self.state.tolist()
        drift = self.currents[get_river_half(self.state, action)] + self.np_random.normal(0, 0.05)
        offset = min(max(offset + drift + min(max(float(action[0]), -2), 2), -2), 2)
        progress = min(progress + 2 / HORIZON, 1)
        self.state = np.array([progress, offset], np.float32)
        return self.state, max(0.0, 1 - 2 * offset**2), progress > 0.99, False, {}


def get_river_half(observation: np.ndarray, action: Any) -> int:
    return int(observation[0] > -0.1)


def set_ferry_state(env: Any, observation: np.ndarray) -> None:
    env.unwrapped.state = observation


if __name__ == "__main__":
    trainer = EnsemblePAC(
        [Ferry(current, current) for current in SIMULATED_CURRENTS],
        Ferry(*REAL_CURRENTS),
        horizon=HORIZON,
        return_range=(0, HORIZON),
        features=get_river_half,
        planner=PLANNER,
        set_state=set_ferry_state,
        seed=0,
    )
    print(trainer.learn(max_episodes=10))

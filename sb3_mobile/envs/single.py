"""An adapter from a model env to one gymnasium env."""

from typing import Any

import gymnasium as gym
import numpy as np
from stable_baselines3.common.vec_env import VecEnv

from sb3_mobile.nets.randomness import seed_global_generators


class ModelEnv(gym.Env):
    """A `ModelVecEnv` with `n_envs=1`, and any wrappers on it, for tools that need a `gymnasium.Env`."""

    def __init__(self, venv: VecEnv) -> None:
        if venv.num_envs != 1:
            raise ValueError(f"ModelEnv needs a model env with n_envs=1, but this one has {venv.num_envs}.")
        self.venv = venv
        self.observation_space, self.action_space = venv.observation_space, venv.action_space

    def reset(self, *, seed: int | None = None, options: dict | None = None) -> tuple[np.ndarray, dict]:
        super().reset(seed=seed)
        with seed_global_generators(self.np_random):
            return np.asarray(self.venv.reset())[0], {}

    def step(self, action: Any) -> tuple[np.ndarray, float, bool, bool, dict]:
        with seed_global_generators(self.np_random):
            observations, rewards, dones, (info,) = self.venv.step(np.array([action]))
        truncated = bool(info.get("TimeLimit.truncated", False))
        observation = info.get("terminal_observation", np.asarray(observations)[0])
        return observation, float(rewards[0]), bool(dones[0]) and not truncated, truncated, {}

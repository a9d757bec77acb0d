"""A model env with the normalized observations, actions and rewards that a planner trains on."""

import numpy as np
from stable_baselines3.common.vec_env import VecEnv, VecEnvWrapper
from stable_baselines3.common.vec_env.base_vec_env import VecEnvStepReturn

from sb3_mobile.data.spaces import create_action_codec
from sb3_mobile.nets.layers import Standardizer


class StandardizedVecEnv(VecEnvWrapper):
    """Standardized states, Box actions in [-1, 1], and rewards multiplied by `reward_scale`."""

    def __init__(self, venv: VecEnv, scale: Standardizer, reward_scale: float) -> None:
        self.codec, self.scale, self.reward_scale = (
            create_action_codec(venv.action_space),
            scale,
            reward_scale,
        )
        super().__init__(venv, action_space=self.codec.unit_space)

    def reset(self) -> np.ndarray:
        return self.scale(self.venv.reset()).numpy(force=True)

    def step_async(self, actions: np.ndarray) -> None:
        self.venv.step_async(self.codec.denormalize_actions(actions))

    def step_wait(self) -> VecEnvStepReturn:
        states, rewards, dones, infos = self.venv.step_wait()
        for index in np.flatnonzero(dones):
            infos[index]["terminal_observation"] = self.scale(infos[index]["terminal_observation"]).numpy(
                force=True
            )
        return self.scale(states).numpy(force=True), rewards * self.reward_scale, dones, infos

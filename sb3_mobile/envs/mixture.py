"""A mixture of simulators as a gymnasium env."""

from typing import Any

import gymnasium as gym
import numpy as np

from sb3_mobile.dynamics.simulators.mixture import SimulatorMixture


class MixtureEnv(gym.Env):
    """Samples a simulator at every step, by the mixture's current weights. Resets use simulator 0.

    The state is stored here and is copied into the simulator, so many envs can share one mixture.
    """

    def __init__(self, mixture: SimulatorMixture, horizon: int) -> None:
        self.mixture, self.horizon = mixture, horizon
        self.observation_space, self.action_space = mixture.observation_space, mixture.action_space

    def reset(
        self, *, seed: int | None = None, options: dict[str, Any] | None = None
    ) -> tuple[np.ndarray, dict[str, Any]]:
        super().reset(seed=seed)
        start_seed = int(self.np_random.integers(2**31))
        self._observation = np.array(self.mixture.simulators[0].reset(seed=start_seed, options=options)[0])
        self._step_index = 0
        return self._observation.copy(), {}

    def step(self, action: Any) -> tuple[np.ndarray, float, bool, bool, dict[str, Any]]:
        self._observation, reward, terminated = self.mixture.step(self._observation, action, self.np_random)
        self._step_index += 1
        return self._observation.copy(), reward, terminated, self._step_index >= self.horizon, {}

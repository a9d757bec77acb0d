"""The benchmark's envs. Each one's return is the result that the task is scored by."""

from collections.abc import Callable
from typing import Any

import gymnasium as gym
import numpy as np

import sb3_mobile.tasks  # noqa: F401  Registers the plants.

ADROIT_HINGE_INDEX = 28


class ResultAsReturn(gym.Wrapper):
    """Pays an episode's result at its last step: the `reduce` of `measure(observation, info)`."""

    def __init__(self, env: gym.Env, measure: Callable[[np.ndarray, dict], float], reduce: Callable) -> None:
        super().__init__(env)
        self.measure, self.reduce = measure, reduce

    def reset(self, **kwargs: Any) -> Any:
        self._measurements: list[float] = []
        return self.env.reset(**kwargs)

    def step(self, action: Any) -> Any:
        observation, _, terminated, truncated, info = self.env.step(action)
        self._measurements.append(float(self.measure(observation, info)))
        result = self.reduce(self._measurements) if terminated or truncated else 0.0
        return observation, result, terminated, truncated, info


class SeededMetaWorld(gym.Wrapper):
    """Meta-World ignores `reset(seed=)`, and by default repeats one goal."""

    def __init__(self, name: str) -> None:
        from metaworld.env_dict import ALL_V3_ENVIRONMENTS_GOAL_OBSERVABLE

        env = ALL_V3_ENVIRONMENTS_GOAL_OBSERVABLE[f"{name}-v3-goal-observable"](seed=0)
        env._freeze_rand_vec, env.seeded_rand_vec = False, True
        super().__init__(env)
        self.observation_space = gym.spaces.Box(-np.inf, np.inf, env.observation_space.shape, np.float64)

    def reset(self, *, seed: int | None = None, options: Any = None) -> Any:
        if seed is not None:
            self.env.seed(seed)
        return self.env.reset()


class DeepMindControl(gym.Env):
    def __init__(self, domain: str, task: str) -> None:
        from dm_control import suite

        self._env = suite.load(domain, task, environment_kwargs={"flat_observation": True})
        shape = self._env.observation_spec()["observations"].shape
        self.observation_space = gym.spaces.Box(-np.inf, np.inf, shape, np.float64)
        self.action_space = gym.spaces.Box(-1, 1, self._env.action_spec().shape, np.float32)

    def reset(self, *, seed: int | None = None, options: Any = None) -> Any:
        if seed is not None:
            self._env.task.random.seed(seed)
        return self._env.reset().observation["observations"], {}

    def step(self, action: Any) -> Any:
        step = self._env.step(action)
        return step.observation["observations"], step.reward, False, step.last(), {}


def make_plant(name: str, **kwargs: Any) -> gym.Env:
    env = gym.make(f"sb3_mobile/{name}-v0", **kwargs)
    if name == "Tank":
        return env
    return ResultAsReturn(env, lambda _, info: info["is_success"], lambda flags: flags[-1])


def make_metaworld(name: str) -> gym.Env:
    env = gym.wrappers.TimeLimit(SeededMetaWorld(name), 200)
    return ResultAsReturn(env, lambda _, info: info["success"], max)


def make_deepmind_control(domain: str, task: str) -> gym.Env:
    return gym.wrappers.TimeLimit(DeepMindControl(domain, task), 1000)


def make_adroit_door() -> gym.Env:
    env = gym.make("gymnasium_robotics:AdroitHandDoor-v1", max_episode_steps=300)
    return ResultAsReturn(env, lambda observation, _: observation[ADROIT_HINGE_INDEX] > 1, max)


def make_pusht() -> gym.Env:
    env = gym.make("gym_pusht:gym_pusht/PushT-v0", obs_type="state", disable_env_checker=True)
    return ResultAsReturn(env, lambda _, info: info["coverage"], max)

"""Stepping a `VecEnv` so that its automatic reset cannot overwrite or discard a terminal transition."""

from collections.abc import Sequence
from copy import deepcopy
from typing import Any

import numpy as np
from stable_baselines3.common.vec_env import DummyVecEnv, SubprocVecEnv, VecEnv, VecEnvWrapper
from stable_baselines3.common.vec_env.base_vec_env import VecEnvObs, VecEnvStepReturn
from stable_baselines3.common.vec_env.subproc_vec_env import _stack_obs


def step_vec_env(env: VecEnv, actions: np.ndarray) -> tuple[VecEnvStepReturn, BaseException | None]:
    """Return the result of `env.step(actions)`, and any exception that an automatic reset raised.

    SB3 resets inside `step`: an env that reuses its observation array then overwrites `terminal_observation`,
    and a failed reset discards the step. The caller stores the step, then raises the exception.
    """
    base = env.unwrapped
    if not _has_standard_stepping(base):
        return env.step(actions), None
    stepper = _ExplicitResetStepper(base)
    if env is base:
        return stepper.step(actions), stepper.reset_error
    parent: Any = env
    while parent.venv is not base:
        parent = parent.venv
    parent.venv = stepper  # The user's wrappers, such as VecMonitor, still process every step.
    try:
        return env.step(actions), stepper.reset_error
    finally:
        parent.venv = base


def _has_standard_stepping(env: VecEnv) -> bool:
    """Whether `env` is a `DummyVecEnv` or `SubprocVecEnv` that overrides none of its stepping methods."""
    return any(
        all(getattr(type(env), name) is getattr(known, name) for name in ("step", "step_async", "step_wait"))
        for known in (DummyVecEnv, SubprocVecEnv)
    )


class _ExplicitResetStepper(VecEnvWrapper):
    """Calls `step` and `reset` separately on the envs of a `DummyVecEnv` or `SubprocVecEnv`."""

    venv: Any

    def __init__(self, venv: VecEnv) -> None:
        # VecEnv.__init__ would query every worker process for its render_mode.
        self.venv, self.class_attributes = venv, {}
        self.reset_error: BaseException | None = None

    def reset(self) -> VecEnvObs:
        return self.venv.reset()

    def step_async(self, actions: np.ndarray) -> None:
        self.actions = actions

    def step_wait(self) -> VecEnvStepReturn:
        observations, rewards, terminated, truncated, step_infos = map(
            list, zip(*self._step_envs(), strict=True)
        )
        dones, infos = np.logical_or(terminated, truncated), [dict(info) for info in step_infos]
        for index, info in enumerate(infos):
            info["TimeLimit.truncated"] = truncated[index] and not terminated[index]
            if dones[index]:
                info["terminal_observation"] = deepcopy(observations[index])
        try:
            for index in np.flatnonzero(dones).tolist():
                observation, reset_info = self.venv.env_method("reset", indices=index)[0]
                observations[index] = deepcopy(observation)
                self.venv.reset_infos = list(self.venv.reset_infos)  # SubprocVecEnv holds a tuple.
                self.venv.reset_infos[index] = reset_info
        except BaseException as error:
            self.reset_error = error
        return self._stack_observations(observations), np.array(rewards, np.float32), dones, infos

    def _step_envs(self) -> Sequence[tuple]:
        if isinstance(self.venv, DummyVecEnv):
            results = (env.step(action) for env, action in zip(self.venv.envs, self.actions, strict=True))
            return [(deepcopy(observation), *rest) for observation, *rest in results]
        for remote, action in zip(self.venv.remotes, self.actions, strict=True):
            remote.send(("env_method", ("step", (action,), {})))
        return [remote.recv() for remote in self.venv.remotes]

    def _stack_observations(self, observations: list) -> VecEnvObs:
        if isinstance(self.venv, SubprocVecEnv):
            return _stack_obs(observations, self.venv.observation_space)
        for index, observation in enumerate(observations):
            self.venv._save_obs(index, observation)
        return self.venv._obs_from_buf()

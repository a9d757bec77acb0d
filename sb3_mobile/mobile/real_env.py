"""The user's env, given as an id, a `gymnasium.Env` or a `VecEnv`."""

from typing import Any

import gymnasium as gym
import numpy as np
from stable_baselines3.common.vec_env import DummyVecEnv, VecEnv, VecNormalize, unwrap_vec_normalize

import sb3_mobile.tasks  # noqa: F401  It registers the paper's envs.
from sb3_mobile.data.encoding import StateEncoder
from sb3_mobile.data.spaces import check_matching_spaces
from sb3_mobile.data.time_limits import find_vec_env_time_limit
from sb3_mobile.mobile.normalization import export_normalizer, list_statistics, restore_normalizer

EnvSource = str | gym.Env | VecEnv


class PlaceholderEnv(gym.Env):
    """A placeholder for the env of a run that was loaded without one."""

    def __init__(self, observation_space: gym.Space, action_space: gym.Space) -> None:
        self.observation_space, self.action_space = observation_space, action_space

    def reset(self, **kwargs: Any) -> Any:
        raise ValueError(
            "This run was loaded without an env. To take real steps, use MobILE.load(path, env)."
        )


class RealEnv:
    """`venv` is the user's env as a VecEnv. `raw` is the same env beneath any `VecNormalize`.

    :param saved: the `state_dict` of the env that this one replaces. The run keeps that env's Dict key order,
        time limit, encoder and normalization.
    """

    encoder: StateEncoder
    """For a new run, `MobILE` sets it from the demonstrations."""

    def __init__(self, env: EnvSource, saved: dict[str, Any] | None = None) -> None:
        instance = gym.make(env) if isinstance(env, str) else env
        if not isinstance(instance, gym.Env | VecEnv):
            raise TypeError(f"env must be an id, a gymnasium.Env or an SB3 VecEnv, not {type(env).__name__}.")
        self.venv: VecEnv = instance if isinstance(instance, VecEnv) else DummyVecEnv([lambda: instance])
        self.normalizer = unwrap_vec_normalize(self.venv)
        if self.normalizer is not None and self.normalizer is not self.venv:
            raise ValueError(
                "VecNormalize must be the outermost wrapper: MobILE reads raw states beneath it."
            )
        self.raw: VecEnv = self.venv.venv if isinstance(self.venv, VecNormalize) else self.venv
        self.observation_space, self.action_space = self.raw.observation_space, self.raw.action_space
        if saved is None:
            self.time_limit = find_vec_env_time_limit(self.raw)
            return
        check_matching_spaces(self.raw, *saved["spaces"])
        self.observation_space, self.time_limit = saved["spaces"][0], saved["time_limit"]
        self.encoder = StateEncoder(**saved["encoder"])
        if saved["normalizer"] is not None:
            self.venv = self.normalizer = restore_normalizer(self.venv, saved["normalizer"])

    def state_dict(self) -> dict[str, Any]:
        return {
            "spaces": (self.observation_space, self.action_space),
            "time_limit": self.time_limit,
            "encoder": vars(self.encoder),
            "normalizer": export_normalizer(self.normalizer),
        }

    def shares_envs_with(self, other: VecEnv) -> bool:
        base, other_base = self.raw.unwrapped, other.unwrapped
        envs = [{id(env.unwrapped) for env in getattr(venv, "envs", [])} for venv in (base, other_base)]
        return base is other_base or bool(envs[0] & envs[1])

    def update_normalization(self, states: np.ndarray) -> None:
        """Update a `VecNormalize` in training as if these encoded `states` had passed through it."""
        if self.normalizer is not None and self.normalizer.training and len(states):
            raw_states = self.encoder.decode_states(states)
            for columns, rms in list_statistics(self.normalizer, self.observation_space):
                rms.update(raw_states[:, columns].reshape(-1, *rms.mean.shape).astype(float))

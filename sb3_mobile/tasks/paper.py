"""Gymnasium's tasks, changed as in the paper's sections 5 and C.2."""

from typing import Any

import gymnasium as gym
import numpy as np
from gymnasium import spaces

from sb3_mobile.extras import import_extra

BIN_COUNT = 5


class StateNoise(gym.Wrapper):
    """Adds Gaussian noise to each coordinate of a classic-control env's state at each step."""

    def __init__(self, env: gym.Env, noise: float = 0.03) -> None:
        super().__init__(env)
        self.noise = noise

    def step(self, action: Any) -> Any:
        _, reward, terminated, truncated, info = self.env.step(action)
        inner: Any = self.env.unwrapped
        inner.state = self.np_random.normal(inner.state, self.noise)
        return inner.state.astype(np.float32), reward, terminated, truncated, info


class BinnedActions(gym.ActionWrapper):
    """Each action in [-1, 1] becomes a choice among evenly spaced values."""

    def __init__(self, env: gym.Env) -> None:
        super().__init__(env)
        self.action_space = spaces.MultiDiscrete([BIN_COUNT] * spaces.flatdim(env.action_space))

    def action(self, action: Any) -> np.ndarray:
        return np.linspace(-1, 1, BIN_COUNT, dtype=np.float32)[action]


class MassVelocity(gym.ObservationWrapper):
    """Appends the forward and upward velocity of a planar MuJoCo body's centre of mass."""

    def __init__(self, env: gym.Env) -> None:
        super().__init__(env)
        self.observation_space = spaces.Box(
            -np.inf, np.inf, (spaces.flatdim(env.observation_space) + 2,), np.float64
        )
        self._update_velocities = import_extra("mujoco", "mujoco").mj_subtreeVel

    def observation(self, observation: np.ndarray) -> np.ndarray:
        inner: Any = self.env.unwrapped
        self._update_velocities(inner.model, inner.data)
        return np.append(observation, inner.data.subtree_linvel[1, [0, 2]])


def make_binned_reacher(**kwargs: Any) -> gym.Env:
    return BinnedActions(gym.make("Reacher-v5", **kwargs).unwrapped)


def make_hopper_with_mass_velocity(**kwargs: Any) -> gym.Env:
    return MassVelocity(gym.make("Hopper-v5", **kwargs).unwrapped)


def make_swimmer(**kwargs: Any) -> gym.Env:
    return gym.make("Swimmer-v5", **kwargs).unwrapped


def make_stochastic_cartpole(noise: float = 0.03, **kwargs: Any) -> gym.Env:
    return StateNoise(gym.make("CartPole-v1", **kwargs).unwrapped, noise)

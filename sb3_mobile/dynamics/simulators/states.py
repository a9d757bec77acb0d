"""Setting a simulator's state from an observation."""

from collections.abc import Callable
from functools import cache
from typing import Any

import gymnasium as gym
import numpy as np

SetState = Callable[[gym.Env, np.ndarray], None]


def set_classic_control_state(env: gym.Env, observation: np.ndarray) -> None:
    """For CartPole, MountainCar, Pendulum and Acrobot."""
    base_env: Any = env.unwrapped
    state = np.asarray(observation, float)
    names = _get_class_names(base_env.__class__)
    # Each angle is observed as (cos, sin).
    angle_count = 2 if "AcrobotEnv" in names else int("PendulumEnv" in names)
    angles = np.arctan2(state[1 : 2 * angle_count : 2], state[: 2 * angle_count : 2])
    base_env.state = np.concatenate([angles, state[2 * angle_count :]])


def set_mujoco_state(env: gym.Env, observation: np.ndarray) -> None:
    """For gymnasium's MuJoCo envs but Pusher. Positions that the observation omits are set to 0."""
    base_env: Any = env.unwrapped
    names, values = _get_class_names(base_env.__class__), np.asarray(observation, float)
    if "ReacherEnv" in names:
        positions, velocities = (
            np.r_[np.arctan2(values[2:4], values[:2]), values[4:6]],
            np.r_[values[6:8], 0, 0],
        )
    elif "InvertedDoublePendulumEnv" in names:
        positions, velocities = np.r_[values[0], np.arctan2(values[1:3], values[3:5])], values[5:8]
    else:
        omitted_count = 0
        if getattr(base_env, "_exclude_current_positions_from_observation", "HumanoidStandupEnv" in names):
            omitted_count = 1 if names & {"HalfCheetahEnv", "HopperEnv", "Walker2dEnv"} else 2
        full_state = np.r_[np.zeros(omitted_count), values]
        positions, velocities = (
            full_state[: base_env.model.nq],
            full_state[base_env.model.nq :][: base_env.model.nv],
        )
    base_env.set_state(positions, velocities)


def get_builtin_set_state(env: gym.Env) -> SetState:
    base_env: Any = env.unwrapped
    names = _get_class_names(base_env.__class__)
    if names & {"CartPoleEnv", "MountainCarEnv", "Continuous_MountainCarEnv", "PendulumEnv", "AcrobotEnv"}:
        return set_classic_control_state
    if "MujocoEnv" in names and "PusherEnv" not in names:
        return set_mujoco_state
    raise ValueError(
        f"Gymnasium has no call that sets a state, and none is built in for {type(env.unwrapped).__name__}. "
        "Pass set_state, a function of (simulator, observation)."
    )


@cache
def _get_class_names(env_class: type) -> set[str]:
    return {cls.__name__ for cls in env_class.__mro__}


def check_set_state(env: gym.Env, set_state: SetState, name: str) -> None:
    """Raise if a step from a state that was set differs from that step in an uninterrupted episode."""
    space = env.action_space
    space.seed(0)
    action = space.sample()

    def step_with_fixed_noise() -> np.ndarray:
        env.unwrapped.np_random = np.random.default_rng(0)
        return np.array(env.step(action)[0], float)

    next_observations = []
    for _ in range(2):
        env.reset(seed=0)
        observation, _, terminated, truncated, _ = env.step(action)
        if terminated or truncated:
            return
        observation = np.array(observation)
        next_observations.append(step_with_fixed_noise())
    if not np.allclose(next_observations[0], next_observations[1]):
        return  # The env's noise does not come from np_random, so the steps are not comparable.
    env.reset(seed=1)
    set_state(env, observation.copy())
    # The tolerance is wide because some MuJoCo envs clip the observed velocities.
    error = np.linalg.norm(step_with_fixed_noise() - next_observations[0])
    if not error <= 0.2 * np.linalg.norm(next_observations[0] - observation) + 1e-5 * np.linalg.norm(
        observation
    ):
        raise ValueError(
            f"set_state does not restore {name}: the next observation has error {error:.3g}. The observation "
            "must determine the state; if a wrapper changes observations, pass a set_state that undoes it."
        )

"""Collecting complete episodes, to evaluate or record a policy."""

from collections.abc import Callable, Sequence
from copy import deepcopy
from dataclasses import dataclass
from typing import Any

import gymnasium as gym
import numpy as np
from gymnasium.vector.utils import concatenate, create_empty_array

from sb3_mobile.data.spaces import flatten_observations

ActionFunction = Callable[[Any], np.ndarray]
"""From a batch of observations to a batch of actions."""

MAX_EPISODE_STEPS = 100_000


@dataclass(frozen=True)
class Episode:
    states: np.ndarray
    """(T + 1, width), flat."""
    actions: np.ndarray
    total_reward: float
    """NaN if the env's reward is None."""
    terminated: bool = False


class PolicyActionFunction:
    """Wraps SB3's `predict`, and carries a recurrent policy's state for `collect_episodes`.

    Raw observations pass through the model's `VecNormalize`, if any.
    """

    def __init__(self, policy: Any) -> None:
        self.policy = policy
        self.normalizer = policy.get_vec_normalize_env() if hasattr(policy, "get_vec_normalize_env") else None
        self.state: Any = None
        self.episode_start: np.ndarray | None = None

    def select_episodes(self, is_active: np.ndarray, is_start: bool) -> None:
        """Keep the state of the last batch's episodes that continue."""
        self.episode_start = np.full(is_active.sum(), is_start)
        if is_start or self.state is None:
            self.state = None
        else:
            self.state = tuple(part.compress(is_active, axis=-2) for part in self.state)

    def __call__(self, observations: Any) -> np.ndarray:
        inputs = self.normalizer.normalize_obs(observations) if self.normalizer else observations
        actions, self.state = self.policy.predict(inputs, self.state, self.episode_start, deterministic=True)
        return actions


def get_time_limit(env: gym.Env) -> int | None:
    """The smallest limit among the `TimeLimit` wrappers, which an unregistered env's spec does not record."""
    inner, limits = env, []
    while isinstance(inner, gym.Wrapper):
        if isinstance(inner, gym.wrappers.TimeLimit):
            limits.append(inner._max_episode_steps)
        inner = inner.env
    return min(limits) if limits else getattr(getattr(env, "spec", None), "max_episode_steps", None)


def collect_episodes(
    envs: Sequence[gym.Env], compute_actions: ActionFunction, first_seed: int
) -> list[Episode]:
    """Run one episode in each env, with batched actions and consecutive reset seeds from `first_seed`."""
    space = envs[0].observation_space
    observations = {index: deepcopy(env.reset(seed=first_seed + index)[0]) for index, env in enumerate(envs)}
    states = [[flatten_observations(space, observation)] for observation in observations.values()]
    actions: list[list[np.ndarray]] = [[] for _ in envs]
    returns, terminations = np.zeros(len(envs)), np.zeros(len(envs), bool)
    active_indices = list(observations)
    for step in range(MAX_EPISODE_STEPS):
        if isinstance(compute_actions, PolicyActionFunction):
            compute_actions.select_episodes(np.isin(active_indices, list(observations)), is_start=step == 0)
        active_indices = list(observations)
        buffer: Any = create_empty_array(space, len(observations))
        batch = concatenate(space, list(observations.values()), buffer)
        for index, action in zip(active_indices, compute_actions(batch), strict=True):
            if not np.isfinite(action).all():
                raise FloatingPointError(
                    f"The policy returned the action {action}, which was not sent to the env."
                )
            observation, reward, terminated, truncated, _ = envs[index].step(action)
            observations[index] = deepcopy(observation)  # Envs may share one observation array.
            states[index].append(flatten_observations(space, observations[index]))
            actions[index].append(action)
            returns[index] += np.nan if reward is None else float(reward)
            if terminated or truncated:
                terminations[index] = terminated
                del observations[index]
        if not observations:
            return [
                Episode(np.vstack(s), np.array(a), float(r), bool(t))
                for s, a, r, t in zip(states, actions, returns, terminations, strict=True)
            ]
    raise ValueError(f"An episode exceeded {MAX_EPISODE_STEPS:,} steps. Give the env a time limit.")

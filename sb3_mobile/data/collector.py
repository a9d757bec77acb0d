"""Stepping the real env."""

from collections.abc import Callable
from typing import Any, Protocol

import numpy as np
from gymnasium import spaces
from stable_baselines3.common.vec_env import VecEnv

from sb3_mobile.data.encoding import StateEncoder
from sb3_mobile.data.replay_buffer import ReplayBuffer
from sb3_mobile.data.spaces import find_valid_rows, flatten_observations
from sb3_mobile.data.stepping import step_vec_env
from sb3_mobile.data.transitions import ActionSource, Transitions

STORED_FIELDS = "seed", "step_count", "reset_count", "termination_count", "truncation_count"


class StepFilter(Protocol):
    def filter_actions(self, actions: np.ndarray, sources: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
        """Return the actions to execute, and their `ActionSource` values."""

    def review_step(self, steps: Transitions) -> tuple[np.ndarray, bool]:
        """Return which steps violated a constraint, and whether the episodes must end."""

    def discard_episode_state(self) -> None: ...


class Collector:
    """Takes real steps and stores each at once, so that an interruption loses none. Episodes span rounds."""

    encoder: StateEncoder
    """Converts flat observations to the stored states. It must be set before `restart_episodes`."""
    states: np.ndarray
    """The current encoded state of each copy of the env."""
    observations: Any
    """The same, as the env gave them."""
    last_steps: Transitions
    interventions: np.ndarray
    """Whether `step_filter` overrode or ended the last step of each copy, or found a violation in it."""
    step_filter: StepFilter | None = None
    """Every real step passes through it, whoever chose the action."""
    step_listener: Callable[[Transitions], None] | None = None
    """Receives the rows that each step stores, once the counters include it."""

    def __init__(
        self, env: VecEnv, observation_space: spaces.Space, replay_buffer: ReplayBuffer, seed: int
    ) -> None:
        """`observation_space` is that of `env`, with the Dict key order of the flat states."""
        self.observation_space, self.replay_buffer, self.seed = observation_space, replay_buffer, seed
        self.step_count = self.reset_count = self.termination_count = self.truncation_count = 0
        self.set_env(env)

    def set_env(self, env: VecEnv) -> None:
        self.env, self.episode_step_indices = env, np.zeros(env.num_envs, np.int64)

    def reset_envs(self) -> np.ndarray:
        """Reset every copy, with seeds from the run's seed and step count. Return raw flat states."""
        self.env.seed(int(np.random.default_rng([self.seed, self.step_count]).integers(2**30)))
        observations = self.observations = self.env.reset()
        self.episode_step_indices = np.zeros_like(self.episode_step_indices)
        self.reset_count += self.env.num_envs
        return flatten_observations(self.observation_space, observations)

    def restart_episodes(self) -> None:
        states = self.encoder.encode_states(self.reset_envs())
        self._check_states(states)
        self.states = self.previous_states = states
        if self.step_filter is not None:
            self.step_filter.discard_episode_state()

    def truncate_episode(self) -> None:
        self.truncation_count += 1
        self.restart_episodes()

    def replace_state(self, state: np.ndarray, replacement: np.ndarray) -> None:
        """Replace every stored copy of `state`."""
        steps = self.replay_buffer.transitions
        current = [self.states, self.previous_states] if hasattr(self, "states") else []
        for rows in (steps.states, steps.next_states, steps.previous_states, *current):
            rows[(rows == state).all(axis=1)] = replacement

    def step_envs(
        self, actions: np.ndarray, sources: np.ndarray | int = ActionSource.EVALUATION
    ) -> dict[str, Any]:
        """Step every copy once. The result is for callbacks and logs: only it holds the reward."""
        states, env_indices = self.states, np.arange(self.env.num_envs, dtype=np.int32)
        if not np.isfinite(actions).all():
            raise FloatingPointError(f"The policy returned the action {actions}, with NaN. It was not sent.")
        sources = np.full(len(states), sources, np.int32)
        if self.step_filter is not None:
            actions, sources = self.step_filter.filter_actions(actions, sources)
        (observations, rewards, dones, infos), reset_error = step_vec_env(self.env, actions.copy())
        self.observations, new_states = observations, self._encode_observations(observations)
        next_states, terminated = new_states.copy(), np.array(dones, bool)
        for index in np.flatnonzero(dones):
            next_states[index] = self._encode_observations(infos[index]["terminal_observation"])[0]
            terminated[index] = not infos[index].get("TimeLimit.truncated", False)
        ages = self.episode_step_indices
        # An episode's index is the real step count of its first step, which is unique across interruptions.
        episode_indices = self.step_count - ages * len(states) + env_indices
        columns = episode_indices, env_indices, sources
        steps = Transitions(states, next_states, actions, terminated, ages, self.previous_states, *columns)
        self.last_steps, is_row_usable = steps, find_valid_rows(next_states)
        usable_steps = steps if is_row_usable.all() else steps[is_row_usable]
        self.replay_buffer.append_steps(usable_steps)
        self.step_count += len(states)
        self.reset_count += int(dones.sum())
        self.termination_count += int(terminated.sum())
        if self.step_listener is not None:
            self.step_listener(usable_steps)
        if reset_error is not None:
            raise reset_error
        self._check_states(next_states)
        self._check_states(new_states)
        self.states, self.previous_states = new_states, np.where(dones[:, None], new_states, states)
        self.episode_step_indices = np.where(dones, 0, ages + 1)
        self.interventions = sources == ActionSource.FALLBACK
        if self.step_filter is not None:
            is_violation, must_end = self.step_filter.review_step(steps)
            self.interventions |= is_violation | (must_end & ~dones)
            if must_end:
                dones = np.ones_like(dones)
                self.restart_episodes()
        return {
            "new_obs": observations,
            "actions": actions,
            "rewards": rewards,
            "dones": dones,
            "infos": infos,
        }

    def state_dict(self) -> dict[str, int]:
        return {name: getattr(self, name) for name in STORED_FIELDS}

    def load_state_dict(self, state: dict[str, int]) -> None:
        vars(self).update({name: state[name] for name in STORED_FIELDS})

    def _encode_observations(self, observations: Any) -> np.ndarray:
        return self.encoder.encode_states(flatten_observations(self.observation_space, observations))

    def _check_states(self, states: np.ndarray) -> None:
        if not find_valid_rows(states).all():
            row, column = np.argwhere(~find_valid_rows(states.reshape(-1, 1)).reshape(states.shape))[0]
            raise FloatingPointError(
                f"The env returned observation[{column}]={states[row, column]} after {self.step_count} real "
                "steps; expected a finite value with magnitude below 1e15. It was not stored. Call learn() "
                "to resume from a reset."
            )

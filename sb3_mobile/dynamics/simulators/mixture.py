"""A mixture of simulators, fitted on real steps."""

from collections.abc import Callable, Sequence
from typing import Any

import gymnasium as gym
import numpy as np

from sb3_mobile.data.transitions import Transitions
from sb3_mobile.dynamics.simulators.checks import parse_feature_rows, parse_simulators
from sb3_mobile.dynamics.simulators.energy import fit_energy_weights
from sb3_mobile.dynamics.simulators.states import SetState, check_set_state, get_builtin_set_state

MAX_FITTED_STEPS = 2000
MAX_WEIGHTS = 512


class SimulatorMixture:
    """At each step, simulator k is drawn with probability `[weights @ phi(observation, action)][k]`.

    `set_state(simulator, observation)` sets a simulator's state from an observation; it may be
    omitted for gymnasium's classic-control and MuJoCo envs. `features(observation, action)` returns a region
    index or a vector of probabilities; without it there is one region. Pass the mixture to `MobILE` as
    `dynamics`, or step it as a `MixtureEnv`.
    """

    def __init__(
        self,
        simulators: Sequence[gym.Env],
        set_state: SetState | None = None,
        features: Callable[[np.ndarray, Any], Any] | None = None,
        seed: int | None = 0,
    ) -> None:
        self.simulators = parse_simulators(simulators)
        self.observation_space = self.simulators[0].observation_space
        self.action_space = self.simulators[0].action_space
        if not isinstance(self.observation_space, gym.spaces.Box):
            raise ValueError(f"Sampled simulators need Box observations, not {self.observation_space}.")
        if features is not None and not callable(features):
            raise TypeError("For sampled simulators, features must be a function of (observation, action).")
        self.features = features
        self.rng = np.random.default_rng(seed)
        self._setters = [set_state or get_builtin_set_state(simulator) for simulator in self.simulators]
        for k, simulator in enumerate(self.simulators):
            check_set_state(simulator, self._setters[k], f"simulator {k}")
            simulator.reset(seed=int(self.rng.integers(2**31)))
        self.weights = np.full((len(self.simulators), 1), 1 / len(self.simulators))
        """(K, d). Regions past the last column have equal weights."""
        self._region_step_counts = np.zeros(1)

    def step(
        self, observation: np.ndarray, action: Any, rng: np.random.Generator
    ) -> tuple[np.ndarray, float, bool]:
        """The next observation, the reward and whether the episode terminated."""
        k = self._sample_simulator_indices(self._compute_feature_rows([observation], [action]), rng)[0]
        return self._step_simulator(k, observation, action)

    def predict(
        self, states: np.ndarray, actions: np.ndarray, previous_states: np.ndarray | None = None
    ) -> tuple[np.ndarray, np.ndarray]:
        """Sample next states. The uncertainty falls with the number of real steps seen in the region."""
        observations = self._reshape_observations(states)
        features = self._compute_feature_rows(observations, actions)
        steps = zip(self._sample_simulator_indices(features, self.rng), observations, actions, strict=True)
        next_states = np.array([self._step_simulator(*step)[0] for step in steps], np.float32)
        counts = np.pad(self._region_step_counts, (0, features.shape[1]))[: features.shape[1]]
        return next_states.reshape(states.shape), (features @ (1 + counts) ** -0.5).astype(np.float32)

    def fit(self, replay: Transitions) -> None:
        self.fit_steps(self._reshape_observations(replay.states), replay.actions, replay.next_states)

    def fit_steps(
        self,
        observations: np.ndarray,
        actions: np.ndarray,
        next_observations: np.ndarray,
        rewards: np.ndarray | None = None,
    ) -> None:
        """Set `weights` to minimize the energy score of the real next observations, and of any rewards."""
        indices = self.rng.permutation(len(observations))[:MAX_FITTED_STEPS]
        real = next_observations[indices].reshape(len(indices), -1)
        if rewards is not None:
            real = np.column_stack([real, rewards[indices]])
        first, second = (
            np.array([self._sample_outcomes(observations[t], actions[t]) for t in indices])[
                ..., : real.shape[1]
            ]
            for _ in range(2)
        )
        if not np.isfinite(first + second + real[:, None]).all():
            raise ValueError("A real step, or a simulator's replay of it, holds NaN or infinity.")
        features = self._compute_feature_rows(observations[indices], actions[indices])
        self.weights = fit_energy_weights(real, first, second, features)
        self._region_step_counts = features.sum(axis=0) * len(observations) / len(indices)

    def state_dict(self) -> dict[str, Any]:
        return {
            "weights": self.weights,
            "steps_seen": self._region_step_counts,
            "rng": self.rng.bit_generator.state,
        }

    def load_state_dict(self, state: dict[str, Any]) -> None:
        if len(state["weights"]) != len(self.simulators):
            raise ValueError(
                f"The saved run had {len(state['weights'])} simulators, not {len(self.simulators)}."
            )
        self.weights, self._region_step_counts = state["weights"], state["steps_seen"]
        self.rng.bit_generator.state = state["rng"]

    def _sample_outcomes(self, observation: np.ndarray, action: Any) -> list[np.ndarray]:
        steps = (self._step_simulator(k, observation, action) for k in range(len(self.simulators)))
        return [np.append(next_observation, np.float64(reward)) for next_observation, reward, _ in steps]

    def _step_simulator(self, k: int, observation: np.ndarray, action: Any) -> tuple[np.ndarray, float, bool]:
        simulator = self.simulators[k]
        self._setters[k](simulator, observation.copy())
        next_observation, reward, terminated, truncated, _ = simulator.step(action)
        next_observation = np.array(next_observation)
        if terminated or truncated:
            simulator.reset()
        return next_observation, float(reward), bool(terminated)

    def _reshape_observations(self, states: np.ndarray) -> np.ndarray:
        if states.shape[1] != gym.spaces.flatdim(self.observation_space):
            raise ValueError(
                f"The env's states have width {states.shape[1]}, but the simulators observe "
                f"{self.observation_space}. They must share the env's spaces."
            )
        return states.reshape(len(states), *self.observation_space.shape or ())

    def _compute_feature_rows(self, observations: Any, actions: Any) -> np.ndarray:
        if self.features is None:
            return np.ones((len(observations), 1))
        values = [self.features(*pair) for pair in zip(observations, actions, strict=True)]
        return parse_feature_rows(values, MAX_WEIGHTS // len(self.simulators)).toarray()

    def _sample_simulator_indices(self, features: np.ndarray, rng: np.random.Generator) -> np.ndarray:
        fitted_count = min(features.shape[1], self.weights.shape[1])
        probabilities = features[:, :fitted_count] @ self.weights[:, :fitted_count].T
        probabilities += features[:, fitted_count:].sum(axis=1, keepdims=True) / len(self.simulators)
        return (probabilities.cumsum(axis=1)[:, :-1] <= rng.random((len(features), 1))).sum(axis=1)

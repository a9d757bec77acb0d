"""An env made from a transition table, and the table of a mixture."""

from collections.abc import Sequence
from typing import Any

import gymnasium as gym
import numpy as np
from numpy.typing import ArrayLike

from sb3_mobile.data.episodes import get_time_limit
from sb3_mobile.dynamics.simulators.checks import parse_simulators
from sb3_mobile.pac.settings import check_count
from sb3_mobile.pac.tabular.ensemble import TabularEnsemble
from sb3_mobile.pac.tabular.features import Features, build_feature_table

Entries = Sequence[tuple[float, int, float, bool]]


class TabularEnv(gym.Env):
    """`P[state][action]` lists (probability, next state, reward, terminated), as in the toy-text envs.

    `start` is the first state, or a distribution over states.
    """

    def __init__(self, P: Any, start: int | ArrayLike = 0) -> None:
        self.P = P
        self.observation_space = gym.spaces.Discrete(len(P))
        self.action_space = gym.spaces.Discrete(len(P[0]))
        start = np.asarray(start)
        self.initial_state_distrib = (start if start.ndim else np.arange(len(P)) == start).astype(float)

    def reset(
        self, *, seed: int | None = None, options: dict[str, Any] | None = None
    ) -> tuple[int, dict[str, Any]]:
        super().reset(seed=seed)
        self.state = int(self.np_random.choice(len(self.P), p=self.initial_state_distrib))
        return self.state, {}

    def step(self, action: int) -> tuple[int, float, bool, bool, dict[str, Any]]:
        entries: Entries = self.P[self.state][int(action)]
        draw = self.np_random.random()
        for entry in entries:
            draw -= entry[0]
            if draw < 0:
                break
        _, self.state, reward, terminated = entry
        return self.state, reward, terminated, False, {}


def mix_tabular(simulators: Sequence[gym.Env], weights: ArrayLike, features: Features = None) -> TabularEnv:
    """The env M(W), for weights (K, d) or (K,): a stand-in for a real system, with a known answer."""
    ensemble = TabularEnsemble(parse_simulators(simulators), horizon=1)
    table = build_feature_table(features, ensemble.n_states, ensemble.n_actions)
    matrix = np.asarray(weights, float)
    matrix = matrix[:, None] if matrix.ndim == 1 else matrix
    shape = (ensemble.n_simulators, table.shape[1])
    if matrix.shape != shape or matrix.min() < 0 or not np.allclose(matrix.sum(axis=0), 1):
        raise ValueError(f"weights must have shape {shape}, with columns of probabilities that sum to 1.")
    columns = (
        ensemble.mix_probabilities(table @ matrix.T),
        ensemble.next_states,
        ensemble.rewards,
        ensemble.terminated,
    )
    rows = [
        [entry for entry in zip(*row, strict=True) if entry[0] > 0]
        for row in zip(*(column.tolist() for column in columns), strict=True)
    ]
    size = ensemble.n_actions
    return TabularEnv([rows[s * size : (s + 1) * size] for s in range(ensemble.n_states)], ensemble.start)


def exact_value(env: gym.Env, horizon: int, policy: Any = None) -> float:
    """The expected return of a `TablePolicy` in a tabular env, or without one, the optimal value.

    A time limit below `horizon` ends the episode. A wrapper that may change the dynamics raises ValueError.
    """
    check_count("horizon", horizon)
    horizon = min(horizon, get_time_limit(env) or horizon)
    table = TabularEnsemble([env], horizon)
    actions = (
        None if policy is None else policy.actions[np.minimum(np.arange(horizon), len(policy.actions) - 1)]
    )
    return table.build_mdp(table.probabilities[:, :, 0]).compute_plan(policy_actions=actions).value

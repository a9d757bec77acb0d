"""Dynamic programming on one finite-horizon MDP.

A *row* is a state-action pair, numbered `state * n_actions + action`. The successor `n_states` is the end of
the episode.
"""

from collections.abc import Callable
from dataclasses import dataclass
from functools import cached_property

import numpy as np
from scipy import sparse


@dataclass(frozen=True)
class Plan:
    actions: np.ndarray  # (horizon, states)
    values: np.ndarray  # (horizon + 1, states + 1); the last column is the end of the episode
    value: float


def run_backward_induction(
    compute_q: Callable[[int, np.ndarray], np.ndarray],
    horizon: int,
    start: np.ndarray,
    policy_actions: np.ndarray | None = None,
) -> Plan:
    """Return the greedy policy or, given `policy_actions`, its values. `compute_q(h, V_{h+1})` is (rows,)."""
    states = np.arange(len(start))
    actions = np.empty((horizon, len(start)), int)
    values = np.zeros((horizon + 1, len(start) + 1))
    for h in reversed(range(horizon)):
        q = compute_q(h, values[h + 1]).reshape(len(start), -1)
        actions[h] = q.argmax(axis=1) if policy_actions is None else policy_actions[h]
        values[h, :-1] = q[states, actions[h]]
    return Plan(actions, values, float(start @ values[0, :-1]))


@dataclass(frozen=True)
class MDP:
    """`rows`, `successors`, `rewards` and `probabilities` have one entry for each outcome."""

    horizon: int
    n_actions: int
    start: np.ndarray
    rows: np.ndarray
    successors: np.ndarray
    rewards: np.ndarray
    probabilities: np.ndarray

    @cached_property
    def _transition_matrix(self) -> sparse.csr_array:
        shape = len(self.start) * self.n_actions, len(self.start) + 1
        return sparse.csr_array((self.probabilities, (self.rows, self.successors)), shape)

    @cached_property
    def _mean_rewards(self) -> np.ndarray:
        return np.bincount(self.rows, self.probabilities * self.rewards, len(self.start) * self.n_actions)

    def compute_plan(self, bonus: np.ndarray | float = 0.0, policy_actions: np.ndarray | None = None) -> Plan:
        """Return the optimal policy for reward + `bonus` (rows,) or, given `policy_actions`, its values."""
        rewards, transitions = self._mean_rewards + bonus, self._transition_matrix
        return run_backward_induction(
            lambda _, next_values: rewards + transitions @ next_values,
            self.horizon,
            self.start,
            policy_actions,
        )

    def compute_value(self, policy_actions: np.ndarray) -> float:
        return self.compute_plan(policy_actions=policy_actions).value

    def compute_worst_value(self) -> float:
        """Return the least value of any policy."""
        return -self.compute_plan(bonus=-2 * self._mean_rewards).value

    def compute_occupancy(self, policy: np.ndarray, random_action_probability: float = 0.0) -> np.ndarray:
        """Return the probability of each row at each step, (horizon, rows).

        `policy` holds actions (horizon, states) or their probabilities (horizon, states, actions).
        """
        action_probabilities = policy if policy.ndim == 3 else policy[..., None] == np.arange(self.n_actions)
        occupancy = np.empty((self.horizon, len(self.start) * self.n_actions))
        states, transposed = self.start, self._transition_matrix.T
        for h in range(self.horizon):
            choice = (1 - random_action_probability) * action_probabilities[h]
            occupancy[h] = (states[:, None] * (choice + random_action_probability / self.n_actions)).ravel()
            states = (transposed @ occupancy[h])[:-1]
        return occupancy

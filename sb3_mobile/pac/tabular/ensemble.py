"""K tabular simulators as arrays.

A *row* is a state-action pair, numbered `state * n_actions + action`. A row's *outcomes* are the
(next state, reward, terminated) triples that any simulator allows there. The last outcome of every
row stands for all that none allows.
"""

from array import array
from collections.abc import Iterator, Sequence
from typing import Any, NamedTuple

import gymnasium as gym
import numpy as np
from stable_baselines3.common.monitor import Monitor

from sb3_mobile.pac.policy import TablePolicy
from sb3_mobile.pac.tabular.mdp import MDP, run_backward_induction

TOLERANCE = 1e-6
MAX_TABLE_SIZE = 10_000_000
MAX_PADDED_SIZE = 50_000_000
# These override `step` or `reset`, but pass observations, actions and rewards through.
TRANSPARENT_WRAPPERS = (
    gym.wrappers.TimeLimit,
    gym.wrappers.OrderEnforcing,
    gym.wrappers.PassiveEnvChecker,
    gym.wrappers.RecordEpisodeStatistics,
    Monitor,
)

Outcome = tuple[int, float, bool]


class ReturnLimits(NamedTuple):
    """Over all mixtures and policies."""

    low: float
    high: float
    max_return_to_go: float  # from any state and step
    return_to_go_width: float  # the widest range of returns-to-go over states, at any one step


class TabularEnsemble:
    """Reads `unwrapped.P` and `unwrapped.initial_state_distrib` of each simulator."""

    def __init__(self, simulators: Sequence[gym.Env], horizon: int) -> None:
        self.horizon = horizon
        self.n_states = _get_discrete_size(simulators[0].observation_space, "observation")
        self.n_actions = _get_discrete_size(simulators[0].action_space, "action")
        self.n_rows = self.n_states * self.n_actions
        if horizon * self.n_rows > MAX_TABLE_SIZE:
            raise ValueError(
                f"horizon x states x actions is {horizon * self.n_rows:,}; the limit is {MAX_TABLE_SIZE:,}."
            )
        self.n_simulators = len(simulators)
        tables = [_get_transition_table(simulator) for simulator in simulators]
        self.start = _read_start_distribution(simulators, self.n_states)

        flat_entries = array("d")
        for row in range(self.n_rows):
            slots: dict[Outcome, int] = {}
            for k, table in enumerate(tables):
                for outcome, probability in self._read_row(table, row, k):
                    flat_entries.extend(
                        (row, slots.setdefault(outcome, len(slots)), k, probability, *outcome)
                    )
        entries = np.frombuffer(flat_entries).reshape(-1, 7).T
        rows, outcomes, simulator_indices = entries[:3].astype(int)
        shape = (self.n_rows, int(outcomes.max()) + 2)
        if (padded_size := shape[0] * shape[1] * self.n_simulators) > MAX_PADDED_SIZE:
            raise ValueError(
                f"states x actions x simulators x the most outcomes of one action is {padded_size:,}; "
                f"the limit is {MAX_PADDED_SIZE:,}."
            )
        self.probabilities = np.zeros((*shape, self.n_simulators))
        np.add.at(self.probabilities, (rows, outcomes, simulator_indices), entries[3])
        self.probabilities /= self.probabilities.sum(axis=1, keepdims=True)
        self.next_states, self.rewards, self.terminated = (
            np.full(shape, -1),
            np.zeros(shape),
            np.ones(shape, bool),
        )
        for column, values in zip(
            (self.next_states, self.rewards, self.terminated), entries[4:], strict=True
        ):
            column[rows, outcomes] = values
        self.possible = self.next_states >= 0
        self.successors = np.where(self.terminated, self.n_states, self.next_states)
        self._entries = (
            np.nonzero(self.possible)[0],
            self.successors[self.possible],
            self.rewards[self.possible],
        )

    def _read_row(self, table: Any, row: int, simulator_index: int) -> Iterator[tuple[Outcome, float]]:
        state, action = divmod(row, self.n_actions)
        location = f"Simulator {simulator_index}, P[{state}][{action}]"
        try:
            entries = [(float(p), int(s), float(r), bool(end)) for p, s, r, end in table[state][action]]
        except (LookupError, TypeError, ValueError) as error:
            raise ValueError(
                f"{location} must be a list of (probability, next state, reward, terminated)."
            ) from error
        total = sum(entry[0] for entry in entries)
        if not abs(total - 1) <= TOLERANCE:
            raise ValueError(f"{location}: the probabilities sum to {total:.6g}, not to 1.")
        for probability, next_state, reward, terminated in entries:
            if probability < 0 or not 0 <= next_state < self.n_states or not abs(reward) < 1e30:
                raise ValueError(
                    f"{location} holds ({probability}, {next_state}, {reward}): a probability must not "
                    f"be negative, a state must be below {self.n_states} and a reward must be finite."
                )
            if probability > 0:
                yield (next_state, reward, terminated), probability

    def classify_outcomes(
        self,
        rows: np.ndarray,
        next_states: np.ndarray,
        rewards: np.ndarray,
        terminated: np.ndarray,
        match_rewards: bool = True,
    ) -> np.ndarray:
        """Return each real step's outcome: the one with its successor and the nearest reward.

        With `match_rewards`, the rewards may differ only by float32 rounding.
        """
        same_successor = self.next_states[rows] == next_states[:, None]
        same_successor &= self.terminated[rows] == terminated[:, None]
        errors = np.where(same_successor, np.abs(self.rewards[rows] - rewards[:, None]), np.inf)
        is_matched = (
            errors.min(axis=1) <= TOLERANCE * np.abs(rewards) if match_rewards else same_successor.any(axis=1)
        )
        return np.where(is_matched, errors.argmin(axis=1), self.possible.shape[1] - 1)

    def tabulate_outcomes(self, rows: np.ndarray, outcomes: np.ndarray, weights: np.ndarray) -> np.ndarray:
        """Sum `weights` into a table (rows, outcomes)."""
        table = np.zeros(self.possible.shape)
        np.add.at(table, (rows, outcomes), weights)
        return table

    def mix_probabilities(self, row_weights: np.ndarray) -> np.ndarray:
        """Outcome probabilities (rows, outcomes) under simulator weights (rows, K)."""
        return np.einsum("rok,rk->ro", self.probabilities, row_weights)

    def compute_targets(self, next_values: np.ndarray) -> np.ndarray:
        """r + V(s') of every outcome (rows, outcomes), given V as (states + 1,)."""
        return self.rewards + next_values[self.successors]

    def subtract_row_minimum(self, targets: np.ndarray, rows: np.ndarray) -> np.ndarray:
        """Subtract from `targets` (len(rows), outcomes) each row's minimum over its possible outcomes."""
        possible = self.possible[rows]
        return np.where(possible, targets - np.where(possible, targets, np.inf).min(axis=1, keepdims=True), 0)

    def build_mdp(self, probabilities: np.ndarray) -> MDP:
        """`probabilities` is (rows, outcomes)."""
        return MDP(self.horizon, self.n_actions, self.start, *self._entries, probabilities[self.possible])

    def build_policy(self, actions: np.ndarray) -> TablePolicy:
        return TablePolicy(actions, self.start > 0)

    def compute_simulator_targets(self, values: np.ndarray) -> Iterator[np.ndarray]:
        """For each step, the mean of r + V(s') in each simulator (rows, K): the paper's Eq. 14."""
        for next_values in values[1:]:
            yield np.einsum("rok,ro->rk", self.probabilities, self.compute_targets(next_values))

    def compute_return_limits(self) -> ReturnLimits:
        extremes = np.zeros((2, self.n_states + 1))  # minus the least, and the greatest
        signs = np.array([-1.0, 1.0])[:, None, None]
        width, max_return_to_go = 0.0, -np.inf
        for _ in range(self.horizon):
            targets = np.where(self.possible, signs * self.rewards + extremes[:, self.successors], -np.inf)
            extremes[:, :-1] = targets.reshape(2, self.n_states, -1).max(axis=2)
            width = max(width, extremes[:, :-1].max(axis=1).sum())
            max_return_to_go = max(max_return_to_go, extremes[1, :-1].max())
        negated_low, high = extremes[:, :-1][:, self.start > 0].max(axis=1)
        return ReturnLimits(0.0 - float(negated_low), float(high), float(max_return_to_go), float(width))

    def compute_reward_sum_limit(self) -> float:
        """Return the greatest return-to-go with the simulators' rewards, whatever the transitions are."""
        max_continuing_reward = self.rewards[self.possible & ~self.terminated].max(initial=0)
        return float((self.horizon - 1) * max_continuing_reward + self.rewards[self.possible].max())

    def compute_worst_value(self) -> float:
        """Return a lower bound on the value of every policy in every mixture."""

        def compute_negated_q(_: int, negated_values: np.ndarray) -> np.ndarray:
            return -np.einsum("rok,ro->rk", self.probabilities, self.compute_targets(-negated_values)).min(
                axis=1
            )

        return -run_backward_induction(compute_negated_q, self.horizon, self.start).value


def _get_transition_table(env: gym.Env) -> Any:
    """Return `unwrapped.P`, unless a wrapper may make the env behave differently from it."""
    while isinstance(env, gym.Wrapper):
        wrapper_class = type(env)
        overrides_dynamics = (wrapper_class.step, wrapper_class.reset) != (
            gym.Wrapper.step,
            gym.Wrapper.reset,
        )
        if overrides_dynamics and wrapper_class not in TRANSPARENT_WRAPPERS:
            raise ValueError(
                f"The wrapper {wrapper_class.__name__} may change observations, actions or rewards, "
                "and the table `unwrapped.P` does not include it. Pass a TabularEnv whose table does, "
                "or `env.unwrapped` if the wrapper changes none of them."
            )
        env = env.env
    if not hasattr(env, "P"):
        raise ValueError(f"{type(env).__name__} has no transition table `unwrapped.P`.")
    return env.P


def _get_discrete_size(space: gym.Space, name: str) -> int:
    if not isinstance(space, gym.spaces.Discrete) or space.start != 0:
        raise ValueError(f"Tabular simulators need a Discrete {name} space that starts at 0, not {space}.")
    return int(space.n)


def _read_start_distribution(simulators: Sequence[gym.Env], n_states: int) -> np.ndarray:
    starts: list[np.ndarray] = []
    for k, simulator in enumerate(simulators):
        start = np.asarray(getattr(simulator.unwrapped, "initial_state_distrib", ()), float)
        if start.shape != (n_states,) or start.min() < 0 or not abs(start.sum() - 1) <= TOLERANCE:
            raise ValueError(
                f"Simulator {k} needs `unwrapped.initial_state_distrib`: "
                f"{n_states} probabilities that sum to 1."
            )
        if starts and not np.allclose(start, starts[0], rtol=0, atol=TOLERANCE):
            raise ValueError(f"Simulators 0 and {k} have different start distributions; they must share one.")
        starts.append(start)
    return starts[0] / starts[0].sum()

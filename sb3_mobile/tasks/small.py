"""Small tasks that each test one claim. Their best actions are known, so the expert needs no training."""

from typing import Any

import gymnasium as gym
import numpy as np
from gymnasium import spaces

from sb3_mobile.data.spaces import make_unbounded_box


class Bandit(gym.Env):
    """The paper's section 4.2. One step leads to a draw from N(mean of the arm, 1), and one arm's is `gap`.

    The observation is (steps taken, the draw). The reward is the arm's mean, so regret can be read off it.
    """

    def __init__(self, arms: int = 4, gap: float = 1.0) -> None:
        self.observation_space, self.action_space = make_unbounded_box(2), spaces.Discrete(arms)
        self.best_arm, self.gap = arms // 2, gap

    def reset(self, *, seed: int | None = None, options: Any = None) -> tuple[np.ndarray, dict]:
        super().reset(seed=seed)
        return np.zeros(2, np.float32), {}

    def step(self, action: Any) -> tuple[np.ndarray, float, bool, bool, dict]:
        mean = self.gap * float(action == self.best_arm)
        return np.array([1, self.np_random.normal(mean)], np.float32), mean, False, False, {}

    def compute_expert_actions(self, observations: np.ndarray) -> np.ndarray:
        return np.full(len(observations), self.best_arm)


class CombinationLock(gym.Env):
    """Each stage has its own key, and any other goes back to the first stage. An open lock stays open.

    The observation is the stage, one-hot. Each step in the open lock pays 1.
    """

    def __init__(self, stages: int = 8, keys: int = 10) -> None:
        self.observation_space = spaces.Box(0, 1, (stages + 1,), np.float32)
        self.action_space = spaces.Discrete(keys)
        self.code = np.random.default_rng(0).integers(keys, size=stages + 1)
        self._states, self._stage = np.eye(stages + 1, dtype=np.float32), 0

    def reset(self, *, seed: int | None = None, options: Any = None) -> tuple[np.ndarray, dict]:
        super().reset(seed=seed)
        self._stage = 0
        return self._states[0].copy(), {}

    def step(self, action: Any) -> tuple[np.ndarray, float, bool, bool, dict]:
        is_open = self._stage == len(self.code) - 1
        if not is_open:
            self._stage = self._stage + 1 if action == self.code[self._stage] else 0
        return self._states[self._stage].copy(), float(is_open), False, False, {}

    def compute_expert_actions(self, observations: np.ndarray) -> np.ndarray:
        return self.code[observations.argmax(axis=1)]


class LinearSystem(gym.Env):
    """s' = s + W (s, a) + noise: two damped masses with coupled motors, to be brought to rest at 1."""

    NOISE = 0.01
    INPUT_MATRIX = np.array([[0.2, 0.08], [-0.08, 0.2]])
    W = np.block(
        [
            [np.zeros((2, 2)), 0.2 * np.eye(2), np.zeros((2, 2))],
            [np.zeros((2, 2)), -0.05 * np.eye(2), INPUT_MATRIX],
        ]
    )

    def __init__(self) -> None:
        self.observation_space, self.action_space = make_unbounded_box(4), spaces.Box(-1, 1, (2,), np.float32)
        self._state = np.zeros(4)

    def reset(self, *, seed: int | None = None, options: Any = None) -> tuple[np.ndarray, dict]:
        super().reset(seed=seed)
        self._state = self.np_random.uniform(-0.5, 0.5, 4)
        return self._state.astype(np.float32), {}

    def step(self, action: Any) -> tuple[np.ndarray, float, bool, bool, dict]:
        self._state = self.np_random.normal(self._state + self.W @ np.append(self._state, action), self.NOISE)
        return self._state.astype(np.float32), -float(np.linalg.norm(self._state[:2] - 1)), False, False, {}

    def compute_expert_actions(self, observations: np.ndarray) -> np.ndarray:
        forces = 0.3 * (1 - observations[:, :2]) - 0.45 * observations[:, 2:]
        return np.linalg.solve(self.INPUT_MATRIX, forces.T).T.clip(-1, 1).astype(np.float32)

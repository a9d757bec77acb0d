"""A tabular task whose real system has a table, so that losses are exact."""

from collections.abc import Sequence
from dataclasses import dataclass
from typing import Any

import gymnasium as gym
import numpy as np

from sb3_mobile.pac import EnsemblePAC, TabularEnv, exact_value
from sb3_mobile.pac.hardness import HardTree


@dataclass(frozen=True)
class Task:
    simulators: Sequence[TabularEnv]
    real_env: gym.Env
    horizon: int
    features: np.ndarray | None = None
    theta: float = 0.0
    epsilon: float = 0.1

    @staticmethod
    def from_tree(tree: HardTree) -> Task:
        """Model the tree as one region, which is wrong unless all its leaves are equal."""
        return Task(tree.simulators, tree.real_env, tree.horizon)

    def make_trainer(self, **keywords: Any) -> EnsemblePAC:
        keywords = {"theta": self.theta, "epsilon": self.epsilon, **keywords}
        return EnsemblePAC(self.simulators, self.real_env, self.horizon, features=self.features, **keywords)

    def compute_loss(self, policy: Any) -> float:
        return exact_value(self.real_env, self.horizon) - exact_value(self.real_env, self.horizon, policy)

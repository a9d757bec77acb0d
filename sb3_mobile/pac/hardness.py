"""The two trees with which the paper shows that choosing a partition is hard.

States are numbered as in a heap: the children of s are 2s + 1 and 2s + 2. Any action at a leaf ends the
episode, and pays 1 in the first simulator and 0 in the second.
"""

from dataclasses import dataclass

import numpy as np

from sb3_mobile.pac.settings import check_count, check_number
from sb3_mobile.pac.tabular.env import TabularEnv, mix_tabular

MAX_DEPTH = 10


@dataclass(frozen=True)
class HardTree:
    simulators: list[TabularEnv]
    real_env: TabularEnv
    partitions: list[np.ndarray]
    horizon: int
    v_star: float


def needle_tree(depth: int, leaf: int) -> HardTree:
    """Proposition 5.1: only `leaf` pays. `partitions[i]` sets leaf i apart, so only one of them is right."""
    simulators = _build_simulators(depth, leaf)
    leaves = _compute_leaf_indices(depth)
    partitions = [(leaves == i).astype(int) for i in range(2**depth)]
    return HardTree(
        simulators, mix_tabular(simulators, [[0, 1], [1, 0]], partitions[leaf]), partitions, depth + 1, 1.0
    )


def bandit_tree(depth: int, leaf: int | None, epsilon: float = 0.1) -> HardTree:
    """Proposition 5.2: leaves pay with probability 1/2, but `leaf`, unless None, with 1/2 + 2 epsilon.

    The partitions are nested: one region, then a region for each leaf.
    """
    check_number("epsilon", epsilon, 0, 0.25)
    simulators = _build_simulators(depth, 0 if leaf is None else leaf)
    by_leaf = _compute_leaf_indices(depth).clip(0)
    probabilities = 0.5 + 2 * epsilon * (np.arange(2**depth) == leaf)
    real_env = mix_tabular(simulators, [probabilities, 1 - probabilities], by_leaf)
    return HardTree(
        simulators, real_env, [np.zeros_like(by_leaf), by_leaf], depth + 1, float(probabilities.max())
    )


def _compute_leaf_indices(depth: int) -> np.ndarray:
    """Each state's number among the leaves; negative for inner states."""
    return np.arange(2 ** (depth + 1) - 1) - (2**depth - 1)


def _build_simulators(depth: int, leaf: int) -> list[TabularEnv]:
    check_count("depth", depth)
    check_count("leaf", leaf, least=0)
    if depth > MAX_DEPTH or leaf >= 2**depth:
        raise ValueError(f"depth must be at most {MAX_DEPTH}, and leaf below 2 ** depth.")
    n_inner = 2**depth - 1
    inner = [[[(1.0, 2 * s + 1 + action, 0.0, False)] for action in range(2)] for s in range(n_inner)]
    return [
        TabularEnv(inner + [[[(1.0, s, reward, True)]] * 2 for s in range(n_inner, 2 * n_inner + 1)])
        for reward in (1.0, 0.0)
    ]

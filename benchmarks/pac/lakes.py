"""Tabular tasks on FrozenLake, where simulators differ in how moves slip."""

from collections.abc import Callable, Sequence
from dataclasses import replace
from typing import Any

import numpy as np
from gymnasium.envs.toy_text.frozen_lake import MAPS, FrozenLakeEnv, generate_random_map

from benchmarks.pac.task import Task
from sb3_mobile.pac import TabularEnv, mix_tabular
from sb3_mobile.pac.tabular.ensemble import TabularEnsemble

SMALL, LARGE = MAPS["4x4"], MAPS["8x8"]
Slip = Callable[[int], np.ndarray]  # action -> the probability of each of the four moves

B_WEIGHTS = np.array([(0.1, 0.8, 0.1), (0.2, 0.1, 0.7)]).T
C_WEIGHTS = np.array([(0.1, 0.8, 0.1), (0.2, 0.1, 0.7), (0.7, 0.2, 0.1), (0.3, 0.6, 0.1)]).T
HALVES = np.arange(16) // 8


def make_lake(slip: Slip, layout: Sequence[str] = SMALL) -> TabularEnv:
    moves = FrozenLakeEnv(desc=list(layout), is_slippery=False).P
    table = [
        [[(p, *moves[s][move][0][1:]) for move, p in enumerate(slip(a).tolist()) if p > 0] for a in range(4)]
        for s in range(len(moves))
    ]
    return TabularEnv(table)


def make_veer(ahead: float, before: float, after: float) -> Slip:
    """Make move a, a - 1 or a + 1 with these probabilitys; what is left goes backwards."""
    return lambda action: np.roll([ahead, after, round(1 - ahead - before - after, 12), before], action)


def make_wind(move: int) -> Slip:
    return lambda action: (CALM(action) + np.eye(4)[move]) / 2


CALM = make_veer(0.9, 0.05, 0.05)
VEERS = [CALM, make_veer(0.2, 0.75, 0.05), make_veer(0.2, 0.05, 0.75)]
WINDS = [CALM, *map(make_wind, range(4))]


def make_mixture_task(
    slips: Sequence[Slip],
    weights: Any,
    features: Any = None,
    layout: Sequence[str] = SMALL,
    horizon: int = 20,
) -> Task:
    simulators = [make_lake(slip, layout) for slip in slips]
    return Task(simulators, mix_tabular(simulators, weights, features), horizon, features)


def label_quadrants(height: int, width: int) -> np.ndarray:
    row, column = np.divmod(np.arange(height * width), width)
    return 2 * (row >= height // 2) + (column >= width // 2)


def make_task_b(weights: np.ndarray = B_WEIGHTS) -> Task:
    return make_mixture_task(VEERS, weights, HALVES)


def make_soft_task() -> Task:
    """B's two columns, blended by the row of the lake."""
    depth = np.arange(16) // 4 / 3
    return make_mixture_task(VEERS, B_WEIGHTS, np.column_stack([1 - depth, depth]))


def make_theta_task() -> Task:
    """B, but one move in a thousand goes backwards, which no simulator allows."""
    weights = np.vstack([0.999 * B_WEIGHTS, [0.001, 0.001]])
    real_env = make_mixture_task([*VEERS, make_veer(0, 0, 0)], weights, HALVES).real_env
    return replace(make_task_b(), real_env=real_env, theta=0.002)


def make_eight_simulator_task() -> Task:
    """The three veers, the four winds and one simulator that often goes backwards, in one region."""
    slips = [*VEERS, *WINDS[1:], make_veer(0.4, 0.05, 0.05)]
    return make_mixture_task(slips, [0.2, 0.4, 0.05, 0, 0.05, 0.25, 0, 0.05])


def make_tenfold_task(layouts: Sequence[Sequence[str]]) -> Task:
    """C with 640 states: each episode is on one of ten 8 x 8 lakes."""

    def all_lakes(slip: Slip) -> TabularEnv:
        table = [
            [[(p, 64 * i + s, r, end) for p, s, r, end in entries] for entries in by_action]
            for i, layout in enumerate(layouts)
            for by_action in make_lake(slip, layout).P
        ]
        return TabularEnv(table, start=(np.arange(640) % 64 == 0) / 10)

    simulators, features = list(map(all_lakes, VEERS)), np.tile(label_quadrants(8, 8), 10)
    return Task(simulators, mix_tabular(simulators, C_WEIGHTS, features), 50, features)


TASKS: dict[str, Callable[[], Task]] = {
    "A": lambda: make_mixture_task(VEERS, [0.3, 0.6, 0.1]),
    "B": make_task_b,
    "C": lambda: make_mixture_task(VEERS, C_WEIGHTS, label_quadrants(8, 8), LARGE, horizon=50),
    "D": lambda: make_mixture_task(WINDS, np.array([(0.1, 0, 0, 0.8, 0.1), (0.1, 0, 0.8, 0, 0.1)]).T, HALVES),
    "soft": make_soft_task,
    "theta": make_theta_task,
    "K=8": make_eight_simulator_task,
    "C x 10 copies": lambda: make_tenfold_task([LARGE] * 10),
    "C x 10 maps": lambda: make_tenfold_task(
        [LARGE, *(generate_random_map(8, 0.85, seed) for seed in range(9))]
    ),
}


def sample_weights_task(seed: int) -> Task:
    """B's simulators and regions, with each column drawn from Dirichlet(1/2)."""
    return make_task_b(np.random.default_rng(seed).dirichlet([0.5] * 3, 2).T)


def sample_local_change_task(seed: int, groups: np.ndarray) -> Task:
    """A lake modelled as one region, in which one of the `groups` (states, actions) follows other weights.

    Weights and group are drawn until the policy that ignores the change loses more than 0.1.
    """
    rng = np.random.default_rng(seed)
    simulators = [make_lake(slip) for slip in VEERS]
    ensemble = TabularEnsemble(simulators, horizon=20)
    while True:
        weights, changed = rng.dirichlet([0.5] * 3, 2), (groups == rng.choice(groups.ravel())).astype(int)
        real = ensemble.build_mdp(ensemble.mix_probabilities(weights[changed.ravel()]))
        naive = ensemble.build_mdp(ensemble.probabilities @ weights[0]).compute_plan().actions
        if real.compute_plan().value - real.compute_value(naive) > 0.1:
            return Task(simulators, mix_tabular(simulators, weights.T, changed), 20)


def sample_shortcut_task(seed: int) -> Task:
    """B, but one pair also leads to the goal, with a probability from 0.05 to 0.5. No simulator allows that.

    Pair and probability are drawn until the policy that ignores the shortcut loses more than 0.1.
    """
    rng, task = np.random.default_rng(seed), make_task_b()
    assert isinstance(task.real_env, TabularEnv)
    ensemble = TabularEnsemble([task.real_env], task.horizon)
    naive = ensemble.build_policy(ensemble.build_mdp(ensemble.probabilities[:, :, 0]).compute_plan().actions)
    while True:
        state, action, probability = rng.integers(14), rng.integers(4), rng.uniform(0.05, 0.5)
        table = [list(by_action) for by_action in task.real_env.P]
        table[state][action] = [(p * (1 - probability), *outcome) for p, *outcome in table[state][action]]
        table[state][action].append((probability, 15, 1.0, True))
        candidate = replace(task, real_env=TabularEnv(table))
        if candidate.compute_loss(naive) > 0.1:
            return candidate


def sample_slip_task(seed: int, min_success_rate: float, max_success_rate: float) -> Task:
    """Simulators move as intended with probability 0.5 and 0.8. The real lake also drifts to one side."""
    rng = np.random.default_rng(seed)
    success_rate, left_fraction = rng.uniform(min_success_rate, max_success_rate), rng.uniform(0.35, 0.65)
    real_slip = make_veer(
        success_rate, left_fraction * (1 - success_rate), (1 - left_fraction) * (1 - success_rate)
    )
    simulators = [make_lake(make_veer(rate, (1 - rate) / 2, (1 - rate) / 2)) for rate in (0.5, 0.8)]
    return Task(simulators, make_lake(real_slip), 20)


_PAIRS = np.arange(64).reshape(16, 4)

MISMATCHES: dict[str, Callable[[int], Task]] = {
    "too coarse a partition": lambda _: replace(make_task_b(), features=None),
    "the wrong partition": lambda _: replace(make_task_b(), features=np.arange(16) % 4 // 2),
    "a missing simulator": lambda _: replace(
        make_task_b(), simulators=[make_lake(slip) for slip in VEERS[:2]]
    ),
    "one deviating action": lambda seed: sample_local_change_task(seed, _PAIRS % 4),
    "one deviating state": lambda seed: sample_local_change_task(seed, _PAIRS // 4),
    "one deviating state-action pair": lambda seed: sample_local_change_task(seed, _PAIRS),
    "a hidden shortcut": sample_shortcut_task,
}

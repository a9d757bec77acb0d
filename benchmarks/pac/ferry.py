"""A continuous task on which no single simulator, and no even mixture of them, is good enough."""

import time
from collections.abc import Sequence
from typing import Any

import gymnasium as gym
import numpy as np
from stable_baselines3.common.env_util import make_vec_env
from stable_baselines3.common.evaluation import evaluate_policy

from examples.pac_continuous import (
    HORIZON,
    PLANNER,
    REAL_CURRENTS,
    SIMULATED_CURRENTS,
    Ferry,
    get_river_half,
    set_ferry_state,
)
from sb3_mobile.nets.randomness import seed_global_generators
from sb3_mobile.pac import EnsemblePAC, SimulatorMixture

FIXED_MIXTURES: dict[str, Sequence[float]] = {
    "uniform mixture": SIMULATED_CURRENTS,
    **{f"current {current}": [current] for current in SIMULATED_CURRENTS},
}
CASES = ["fitted mixture", *FIXED_MIXTURES]


def make_ferry_simulators(currents: Sequence[float] = SIMULATED_CURRENTS) -> list[gym.Env]:
    return [Ferry(current, current) for current in currents]


def make_ferry_trainer(**keywords: Any) -> EnsemblePAC:
    keywords = {"planner": PLANNER, "set_state": set_ferry_state, **keywords}
    return EnsemblePAC(
        make_ferry_simulators(), Ferry(*REAL_CURRENTS), HORIZON, (0, HORIZON), get_river_half, **keywords
    )


def score_training(case: str, seed: int) -> dict[str, float]:
    """Train as one of `CASES` says, and give the real return as a fraction of the most that can be paid."""
    started, episodes = time.process_time(), 0
    policy: Any
    if case == "fitted mixture":
        result = make_ferry_trainer(seed=seed).learn(max_episodes=10, progress_bar=False)
        if result.status == "interrupted":
            raise KeyboardInterrupt
        policy, episodes = result.policy, result.n_episodes
    else:
        mixture = SimulatorMixture(make_ferry_simulators(FIXED_MIXTURES[case]), set_ferry_state, seed=seed)
        with seed_global_generators(np.random.default_rng(seed)):
            policy = PLANNER.build_algorithm(mixture, HORIZON, seed).learn(PLANNER.rounds * PLANNER.steps)
    seconds = time.process_time() - started
    real_envs = make_vec_env(lambda: Ferry(*REAL_CURRENTS), 50, seed)
    mean_return: Any = evaluate_policy(policy, real_envs, 50)[0]
    return {"episodes": episodes, "score": mean_return / HORIZON, "seconds": seconds}

"""MobILE on a pendulum whose mass no simulator has, with a mixture of simulators or with its own model."""

import time
from typing import Any

import gymnasium as gym

from sb3_mobile import MobILE, MobILEConfig, PlanningConfig, RoundConfig, example_demonstrations
from sb3_mobile.pac import SimulatorMixture
from sb3_mobile.tools.comparison.scoring import Evaluator

ENV_ID, REAL_MASS, SIMULATED_MASSES = "Pendulum-v1", 1.0, (0.6, 1.4, 2.0)
# The expert scores about -180 and random actions -1,210, so this is nine tenths of the way.
GOOD_RETURN = -280
EVALUATION_EPISODES, MAX_ROUNDS = 20, 20

CONFIGS = {
    "default": MobILEConfig(),
    # A good model needs few real steps, but the planner needs its updates all the same.
    "short rounds": MobILEConfig(RoundConfig(schedule=((0, 20),)), planning=PlanningConfig(updates=60)),
}
CASES = [f"{model}: {config}" for config in CONFIGS for model in ("mixture", "ensemble")]


def make_pendulum(mass: float) -> gym.Env:
    env = gym.make(ENV_ID)
    env.unwrapped.m = mass  # type: ignore[attr-defined]
    return env


def count_steps_to_imitate(case: str, seed: int) -> dict[str, Any]:
    """The real steps after which the policy first has a good return. It is scored after each round."""
    kind, _, name = case.partition(": ")
    config, started = CONFIGS[name], time.process_time()
    mixture = (
        SimulatorMixture(list(map(make_pendulum, SIMULATED_MASSES)), seed=seed) if kind == "mixture" else None
    )
    model = MobILE(
        make_pendulum(REAL_MASS), example_demonstrations(ENV_ID), config=config, dynamics=mixture, seed=seed
    )
    evaluator = Evaluator(lambda: make_pendulum(REAL_MASS))
    for _ in range(MAX_ROUNDS):
        model.learn(config.rounds.length_at(model.num_timesteps))
        mean_return = evaluator.compute_mean_return(
            lambda batch: model.predict(batch)[0], EVALUATION_EPISODES
        )
        if mean_return >= GOOD_RETURN:
            break
    return {
        "reached": mean_return >= GOOD_RETURN,
        "real_steps": model.num_timesteps,
        "return": mean_return,
        "seconds": time.process_time() - started,
    }

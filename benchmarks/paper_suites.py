"""The sets of runs behind docs/paper.md."""

from collections.abc import Iterator
from dataclasses import replace
from pathlib import Path
from typing import Any

import numpy as np

from benchmarks.suites import DEFAULTS, DEMONSTRATIONS_DIRECTORY, NO_BONUS, Entry
from benchmarks.tasks import load_task
from sb3_mobile.data.demonstrations import Demonstrations
from sb3_mobile.data.episodes import collect_episodes
from sb3_mobile.dynamics import KernelizedRegulator
from sb3_mobile.mobile.config import MobILEConfig, PlanningConfig, RoundConfig
from sb3_mobile.tasks.small import LinearSystem
from sb3_mobile.tools.comparison.baselines import BC
from sb3_mobile.tools.comparison.methods import MobILEMethod
from sb3_mobile.tools.comparison.task import Task
from sb3_mobile.tools.environments import EnvReference

CARTPOLE, REACHER = "CartPole-v1", "sb3_mobile/BinnedReacher-v0"
STOCHASTIC, HOPPER, SWIMMER = (
    f"sb3_mobile/{name}-v0" for name in ("StochasticCartPole", "ShortHopper", "ShortSwimmer")
)
# Env id: real steps for (our defaults, the paper's settings)
BUDGETS = {
    CARTPOLE: (3_000, 12_000),
    REACHER: (10_000, 3_000),
    STOCHASTIC: (10_000, 20_000),
    HOPPER: (20_000, 48_000),
    SWIMMER: (10_000, 0),
}
DEMONSTRATION_COUNTS = {CARTPOLE: (3, 5, 10, 20), REACHER: (5, 10, 20, 40), HOPPER: (10,), SWIMMER: (10,)}
LAMBDAS = {
    CARTPOLE: (0, 1e-5, 1e-4, 1e-3, 1e-2),
    REACHER: (0, 5e-4, 1.5e-3, 5e-3, 0.015, 0.05, 0.15),
    STOCHASTIC: (0, 1e-4, 1e-3, 1e-2),
    HOPPER: (0, 0.1),
}
DEFAULT_LAMBDAS = 0, 0.05, 0.5


def define_demonstration_sweep(_: Path) -> Iterator[Entry]:
    """Figure 1."""
    for env_id, counts in DEMONSTRATION_COUNTS.items():
        for count in counts:
            yield from _generate_method_entries(env_id, count)


def define_lambda_sweep(_: Path) -> Iterator[Entry]:
    """Figure 2."""
    for env_id, weights in LAMBDAS.items():
        task = replace(_load_paper_task(env_id, 10), steps=BUDGETS[env_id][1])
        for weight in weights:
            yield task, MobILEMethod(f"lambda {weight:g}", {"config": MobILEConfig.paper(env_id, weight)})


def define_default_lambda_sweep(_: Path) -> Iterator[Entry]:
    """Figure 2 for our defaults."""
    for env_id in (CARTPOLE, REACHER):
        for weight in DEFAULT_LAMBDAS:
            config = MobILEConfig(planning=PlanningConfig(bonus_weight=weight))
            yield _load_paper_task(env_id, 10), MobILEMethod(f"lambda {weight:g}", {"config": config})


def define_stochastic(_: Path) -> Iterator[Entry]:
    """Figure 3."""
    return _generate_method_entries(STOCHASTIC, 10)


def define_bandit(_: Path) -> Iterator[Entry]:
    """Section 4.2."""
    for arms in (2, 8, 32, 128):
        task = replace(
            _make_analytic_task("Bandit-v0", 3_000, demonstration_count=1_000, arms=arms),
            name=f"Bandit, {arms} arms",
        )
        yield from ((task, method) for method in (DEFAULTS, BC(n_batches=200)))


def define_optimism(_: Path) -> Iterator[Entry]:
    task = _make_analytic_task("CombinationLock-v0", 10_000)
    # A cap this high limits no noise, but with any cap, untried choices are not sought out.
    capped = MobILEConfig(RoundConfig(max_noise=0.99))
    yield replace(task, steps=5_000), DEFAULTS
    yield task, NO_BONUS
    yield task, MobILEMethod("disagreement alone", {"config": capped})
    wide = replace(
        _make_analytic_task("CombinationLock-v0", 10_000, stages=4, keys=40), name="Lock of 4 by 40"
    )
    yield replace(wide, steps=5_000), DEFAULTS
    yield wide, NO_BONUS


def define_regulator(_: Path) -> Iterator[Entry]:
    """The models alone differ: no cloning, the same planner, and rounds of ten real steps."""
    task = _make_analytic_task("LinearSystem-v0", 100)
    config = MobILEConfig(
        RoundConfig(((0, 10),)), planning=PlanningConfig(updates=60, pathwise=False), cloning=None
    )
    model = KernelizedRegulator(LinearSystem().action_space, LinearSystem.NOISE, weight_bound=1)
    yield task, MobILEMethod("regulator", {"config": config, "dynamics": model})
    yield task, MobILEMethod("neural ensemble", {"config": config})


SUITES = {
    "demonstration_sweep": define_demonstration_sweep,
    "lambda_sweep": define_lambda_sweep,
    "default_lambda_sweep": define_default_lambda_sweep,
    "stochastic": define_stochastic,
    "bandit": define_bandit,
    "optimism": define_optimism,
    "regulator": define_regulator,
}


def _load_paper_task(env_id: str, demonstration_count: int) -> Task:
    name = env_id.split("/")[-1]
    task = load_task(DEMONSTRATIONS_DIRECTORY / "paper" / f"{name}.npz", demonstration_count, env_id)
    if len(task.demos) < demonstration_count:
        raise ValueError(
            f"{name}.npz has {len(task.demos)} episodes, and this sweep needs {demonstration_count}."
        )
    episode_count = 20 if env_id in (HOPPER, SWIMMER) else 100
    return replace(
        task,
        name=f"{name}, {demonstration_count} demonstrations",
        steps=BUDGETS[env_id][0],
        episode_count=episode_count,
    )


def _generate_method_entries(env_id: str, demonstration_count: int) -> Iterator[Entry]:
    task = _load_paper_task(env_id, demonstration_count)
    yield task, DEFAULTS
    if paper_steps := BUDGETS[env_id][1]:
        config: Any = MobILEConfig.paper(env_id)
        yield replace(task, steps=paper_steps), MobILEMethod("paper", {"config": config})
        yield task, BC(batch_size=256, hidden=config.planning.policy, selection_epoch_count=500)


def _make_analytic_task(name: str, steps: int, demonstration_count: int = 10, **kwargs: Any) -> Task:
    make_env = EnvReference(f"sb3_mobile/{name}", kwargs).make_picklable_factory()
    env: Any = make_env()
    episodes = [
        collect_episodes([env], env.unwrapped.compute_expert_actions, seed)[0]
        for seed in range(max(demonstration_count, 100))
    ]
    demos = Demonstrations(
        *(tuple(getattr(e, part) for e in episodes[:demonstration_count]) for part in ("states", "actions"))
    )
    return Task(
        name, make_env, demos, float(np.mean([episode.total_reward for episode in episodes])), steps, 100
    )

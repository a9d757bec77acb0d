"""The benchmark's studies. Each runs cases, one seed at a time, and gives one row of numbers for each run."""

import time
import tracemalloc
from collections.abc import Callable, Sequence
from dataclasses import dataclass, replace
from functools import partial
from typing import Any

import numpy as np

from benchmarks.pac import ferry, pendulum
from benchmarks.pac.baselines import compute_simulator_only_losses, run_tabular_learner
from benchmarks.pac.inventory import make_inventory_task
from benchmarks.pac.lakes import HALVES, MISMATCHES, TASKS, sample_slip_task, sample_weights_task
from benchmarks.pac.task import Task
from sb3_mobile.pac import (
    CountedEnv,
    PACResult,
    TabularEnv,
    bandit_tree,
    exact_value,
    needle_tree,
    select_partition,
)
from sb3_mobile.pac.hardness import HardTree
from sb3_mobile.pac.tabular.ensemble import TabularEnsemble

Row = dict[str, Any]

MAIN_TASKS = ("A", "B", "C", "D")
# For each variant: the trainer's keywords, and those of `learn`.
VARIANTS: dict[str, tuple[Row, Row]] = {
    "default": ({}, {}),
    "full": ({"certificate": "full"}, {"max_episodes": 100_000}),
    "measured": ({"stop": "measured", "certificate": "conditional"}, {}),
    "value cuts": ({"method": "value"}, {}),
}


@dataclass(frozen=True)
class Study:
    run: Callable[[str, int], Row]
    cases: Sequence[str]
    seeds: int = 20
    first_seed: int = 0


def _sample_tree_task(make_tree: Callable[[int, int], HardTree], depth: int, seed: int) -> Task:
    return Task.from_tree(make_tree(depth, int(np.random.default_rng(seed).integers(2**depth))))


def _make_ring_task(state_count: int = 200_000, region_count: int = 1000) -> Task:
    """A ring of states. Each step advances with a probability that differs between the simulators."""

    def make_ring(probability: float) -> TabularEnv:
        return TabularEnv(
            [
                [[(probability, (state + 1) % state_count, 1.0, False), (1 - probability, state, 0.0, False)]]
                for state in range(state_count)
            ]
        )

    return Task([make_ring(0.2), make_ring(0.8)], make_ring(0.5), 5, np.arange(state_count) % region_count)


WRONG_CLASSES: dict[str, Callable[[int], Task]] = {
    **{
        f"{make_tree.__name__} with {2**depth} leaves": partial(_sample_tree_task, make_tree, depth)
        for make_tree in (bandit_tree, needle_tree)
        for depth in range(2, 7)
    },
    **MISMATCHES,
    "slip between the simulators'": lambda seed: sample_slip_task(seed, 0.5, 0.8),
    "slip outside the simulators'": lambda seed: sample_slip_task(seed, 0.85, 0.95),
    **{
        f"inventory with demand {demand}": lambda _, demand=demand: make_inventory_task(demand)
        for demand in (5, 2, 10)
    },
}


def _describe_result(task: Task, result: PACResult, start_time: float) -> Row:
    seconds = time.process_time() - start_time
    if result.status == "interrupted":
        raise KeyboardInterrupt
    value, loss = exact_value(task.real_env, task.horizon, result.policy), task.compute_loss(result.policy)
    return {
        "status": result.status,
        "episodes": result.n_episodes,
        "loss": loss,
        "gap_bound": result.gap_bound,
        "false_certificate": result.certified and loss > result.tolerance,
        "false_conditional": result.status == "conditional" and loss > result.tolerance,
        "bounds_hold": bool(
            result.value_bounds[0] - 1e-9 <= value <= result.value_bounds[1] + 1e-9
            and loss <= result.model_free_gap_bound
        ),
        "certificate_estimate": result.certificate_episode_estimate,
        "seconds": seconds,
    }


def _train_task(task: Task, seed: int, keywords: Row, learn_keywords: Row) -> Row:
    start_time = time.process_time()
    result = task.make_trainer(seed=seed, **keywords).learn(progress_bar=False, **learn_keywords)
    return _describe_result(task, result, start_time)


def _run_case(case: str, seed: int) -> Row:
    name, _, variant = case.partition(": ")
    task = TASKS[name]() if name in TASKS else WRONG_CLASSES[name](seed)
    return _train_task(task, seed, *VARIANTS[variant or "default"])


def _run_inventory(case: str, seed: int) -> Row:
    """Also compare the result's estimates with their exact values."""
    task, start_time = WRONG_CLASSES[case](seed), time.process_time()
    result = task.make_trainer(seed=seed).learn(progress_bar=False)
    row = _describe_result(task, result, start_time)
    ensemble = TabularEnsemble([*task.simulators, task.real_env], task.horizon)
    simulator_tables, real_table = ensemble.probabilities[:, :, :-1], ensemble.probabilities[:, :, -1]
    real_mdp = ensemble.build_mdp(real_table)
    value = exact_value(task.real_env, task.horizon, result.policy)
    margins = [
        value - real_mdp.compute_value(ensemble.build_mdp(table).compute_plan().actions)
        for table in np.moveaxis(simulator_tables, 2, 0)
    ]
    return row | {
        "value": value,
        "value_lower_bound": result.value_bounds[0],
        "theta_estimate": result.theta_estimate,
        "theta": np.abs(simulator_tables @ result.weights[:, 0] - real_table).sum(axis=1).max(),
        "least_margin": min(margins),
        "margin_error": np.abs(np.subtract(result.simulator_margins, margins)).max(),
    }


def _run_without_simulators(case: str, seed: int) -> Row:
    task = TASKS[case]()
    episode_count, policy = run_tabular_learner(task, seed)
    return {"episodes": episode_count, "loss": task.compute_loss(policy)}


def _run_paper_method(case: str, seed: int) -> Row:
    task = TASKS[case]()
    counted_task = replace(task, real_env=CountedEnv(task.real_env, seed))
    return _train_task(counted_task, seed, {"method": "paper"}, {"max_episodes": 10**15})


def _run_selection(case: str, seed: int) -> Row:
    task, start_time = TASKS[case](), time.process_time()
    partitions, v_star = [None, HALVES, np.arange(16) // 4], exact_value(task.real_env, task.horizon)
    result = select_partition(
        task.simulators,
        task.real_env,
        partitions,
        v_star,
        horizon=task.horizon,
        seed=seed,
        progress_bar=False,
    )
    return {"right_partition": result.partition == 1, **_describe_result(task, result, start_time)}


def _measure_memory(case: str, seed: int) -> Row:
    """The ring is measured up to the end of its first round of episodes."""
    task = TASKS[case]() if case in TASKS else _make_ring_task()
    tracemalloc.start()
    try:
        task.make_trainer(seed=seed).learn(
            callback=lambda result: case in TASKS or result.n_episodes == 0, progress_bar=False
        )
        return {"peak_megabytes": tracemalloc.get_traced_memory()[1] / 1e6}
    finally:
        tracemalloc.stop()


INVENTORIES = [name for name in WRONG_CLASSES if name.startswith("inventory")]
SMALL_TREES = [name for name in WRONG_CLASSES if name.endswith((" 4 leaves", " 8 leaves"))]
# The trainer was adjusted on lower seeds of the studies that set first_seed.
STUDIES = {
    "conditional": Study(_run_case, MAIN_TASKS, first_seed=200),
    "full_certificates": Study(_run_case, [f"{name}: full" for name in MAIN_TASKS], seeds=3),
    "no_simulators": Study(_run_without_simulators, MAIN_TASKS),
    "simulators_only": Study(
        lambda case, _: compute_simulator_only_losses(TASKS[case]()), MAIN_TASKS, seeds=1
    ),
    "random_weights": Study(
        lambda _, seed: _train_task(sample_weights_task(seed), seed, {}, {}), ["B"], seeds=20
    ),
    "small_trees": Study(_run_case, SMALL_TREES),
    "inventory": Study(_run_inventory, INVENTORIES[:1], first_seed=100),
    "wrong_classes": Study(
        _run_case, [name for name in WRONG_CLASSES if name not in INVENTORIES[:1] + SMALL_TREES], seeds=10
    ),
    "wrong_classes_full": Study(
        _run_case, ["a hidden shortcut: full", "bandit_tree with 16 leaves: full"], seeds=5
    ),
    "modes": Study(_run_case, ["soft", "theta", "B: value cuts", "B: measured"], seeds=3),
    "selection": Study(_run_selection, ["B"], seeds=5),
    "paper": Study(_run_paper_method, MAIN_TASKS, seeds=3),
    "scale": Study(_run_case, ["K=8", "C x 10 copies", "C x 10 maps"], seeds=1),
    "memory": Study(_measure_memory, ["C", "200,000 states"], seeds=1),
    "ferry": Study(ferry.score_training, ferry.CASES),
    "bridge": Study(pendulum.count_steps_to_imitate, pendulum.CASES, seeds=5),
}

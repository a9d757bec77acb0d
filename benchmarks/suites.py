"""The sets of runs behind docs/benchmarks.md, which also says where the data comes from."""

from collections.abc import Iterator
from dataclasses import replace
from functools import partial
from pathlib import Path
from typing import Any

import gymnasium as gym
import numpy as np
from stable_baselines3 import PPO, SAC

from benchmarks.tasks import load_task, make_task
from sb3_mobile.data.demonstrations import Demonstrations, load_demonstrations
from sb3_mobile.mobile.config import MobILEConfig, PlanningConfig
from sb3_mobile.tools.comparison.baselines import BC, GAIL, GAIL_TUNED_FOR_HOPPER, GAIL_WITH_ACTIONS
from sb3_mobile.tools.comparison.methods import CLONING_ALONE, Method, MobILEMethod
from sb3_mobile.tools.comparison.task import Task

SENSOR_NOISE = 0.05
BODY_MASS_FACTOR = 0.8
DEMONSTRATIONS_DIRECTORY = Path(__file__).parent / "demos"
DEFAULTS = MobILEMethod()
NO_BONUS = MobILEMethod("no bonus", {"config": MobILEConfig(planning=PlanningConfig(bonus_weight=0))})

type Entry = tuple[Task, Method]


def define_custom(data_directory: Path) -> Iterator[Entry]:
    for path in sorted(data_directory.glob("*.npz")):
        yield load_task(path), DEFAULTS


def define_unseen(_: Path) -> Iterator[Entry]:
    return define_custom(DEMONSTRATIONS_DIRECTORY / "unseen")


def define_locomotion(data_directory: Path) -> Iterator[Entry]:
    for task, _ in define_custom(data_directory / "experts"):
        yield from ((task, method) for method in (DEFAULTS, CLONING_ALONE, GAIL()))
        if task.demos.actions:
            yield task, BC()
        if task.demos.actions and task.name.startswith("Hopper"):
            yield from ((task, method) for method in (GAIL_WITH_ACTIONS, GAIL_TUNED_FOR_HOPPER))


def define_ablation(data_directory: Path) -> Iterator[Entry]:
    no_cloning = MobILEMethod("no cloning", {"config": MobILEConfig(cloning=None)})
    no_selection = MobILEMethod("no selection", {"config": MobILEConfig(select=False)})
    for task, _ in define_custom(data_directory / "experts"):
        if steps := {"Hopper-v5": 12_000, "Ant-v5": 10_000}.get(task.name):
            methods = DEFAULTS, CLONING_ALONE, no_cloning, NO_BONUS, no_selection
            yield from ((replace(task, steps=steps), method) for method in methods)


def define_classic(data_directory: Path) -> Iterator[Entry]:
    cartpole = load_demonstrations(data_directory / "public/imitation/cartpole_0/final.npz")
    yield make_task("CartPole-v1", cartpole, 473.1), DEFAULTS
    yield _load_pendulum_task(data_directory), DEFAULTS
    yield load_task(DEMONSTRATIONS_DIRECTORY / "Acrobot-v1.npz"), DEFAULTS


def define_harder(data_directory: Path) -> Iterator[Entry]:
    hopper = load_task(data_directory / "experts/Hopper-v5.npz")
    yield replace(hopper, name="Hopper one demonstration", demos=hopper.demos[:1], steps=30_000), DEFAULTS


def define_recordings(data_directory: Path) -> Iterator[Entry]:
    files = [
        ("CartPole imitation", "CartPole-v1", "imitation/cartpole_0/final.npz", None, 473.1),
        ("Pendulum imitation", "Pendulum-v1", "imitation/pendulum_0/final.npz", None, -189.4),
        ("CartPole stable-baselines", "CartPole-v1", "stable-baselines/expert_cartpole.npz", None, 495.3),
        ("Pendulum stable-baselines", "Pendulum-v1", "stable-baselines/expert_pendulum.npz", None, -149.9),
        ("MountainCar keyboard", "MountainCar-v0", "lets-do-irl/expert_demo.npy", [0, 1], -113.7),
    ]
    for name, env_id, path, columns, expert_return in files:
        demos = load_demonstrations(data_directory / "public" / path, columns=columns)
        task = make_task(env_id, demos, expert_return, demonstration_count=None)
        yield replace(task, name=name, steps=5_000, episode_count=100), DEFAULTS
    yield from _generate_perturbed_entries(
        replace(_load_pendulum_task(data_directory), steps=5_000), position_count=2
    )
    hopper = load_task(data_directory / "experts/Hopper-v5.npz")
    yield from _generate_perturbed_entries(replace(hopper, steps=20_000), position_count=5)


def define_cs285(data_directory: Path) -> Iterator[Entry]:
    returns = {"Hopper": 3717.5, "Walker2d": 5383.3, "HalfCheetah": 4034.8, "Ant": 4681.9}
    for name, expert_return in returns.items():
        demos = load_demonstrations(data_directory / f"public/cs285/expert_data_{name}-v4.pkl")
        yield make_task(f"{name}-v5", demos, expert_return), DEFAULTS


def define_options(data_directory: Path) -> Iterator[Entry]:
    for planner in (PPO, SAC):
        yield (
            _load_pendulum_task(data_directory),
            MobILEMethod(f"{planner.__name__} planner", {"planner": planner}),
        )
    cheetah = load_task(data_directory / "experts/HalfCheetah-v5.npz")
    log = generate_random_experience(cheetah.make_env(), 5_000)
    yield replace(cheetah, steps=3_000), MobILEMethod("with a random log", experience=log)


SUITES = {
    "custom": define_custom,
    "locomotion": define_locomotion,
    "ablation": define_ablation,
    "unseen": define_unseen,
    "classic": define_classic,
    "harder": define_harder,
    "recordings": define_recordings,
    "cs285": define_cs285,
    "options": define_options,
}


def generate_random_experience(env: gym.Env, n_steps: int) -> tuple[np.ndarray, ...]:
    """(observations, actions, next observations, terminated) from random actions."""
    env.action_space.seed(0)
    rows, state = [], env.reset(seed=0)[0]
    for _ in range(n_steps):
        action = env.action_space.sample()
        next_state, _, terminated, truncated, _ = env.step(action)
        rows.append((state, action, next_state, terminated))
        state = env.reset()[0] if terminated or truncated else next_state
    return tuple(map(np.array, zip(*rows, strict=True)))


def scale_body_mass(env: gym.Env, factor: float) -> gym.Env:
    inner: Any = env.unwrapped
    if hasattr(inner, "model"):
        inner.model.body_mass[:] *= factor
        inner.model.body_inertia[:] *= factor
    else:
        inner.m *= factor
    return env


def _load_pendulum_task(data_directory: Path) -> Task:
    return make_task(
        "Pendulum-v1", load_demonstrations(data_directory / "public/imitation/pendulum_0/final.npz"), -189.4
    )


def _generate_perturbed_entries(task: Task, position_count: int) -> Iterator[Entry]:
    name, episodes = task.name.split("-")[0], task.demos.episodes
    noise, rng = SENSOR_NOISE * np.concatenate(episodes).std(axis=0), np.random.default_rng(0)
    positions = list(range(position_count))
    partial_demos = load_demonstrations(episodes, columns=positions)
    yield (
        replace(task, name=f"{name} positions only", demos=partial_demos, observed=positions),
        DEFAULTS,
    )
    noisy = load_demonstrations([rng.normal(episode, noise) for episode in episodes])
    yield replace(task, name=f"{name} sensor noise", demos=noisy), DEFAULTS
    yield (
        replace(
            task.wrap_env(partial(scale_body_mass, factor=BODY_MASS_FACTOR)), name=f"{name} lighter body"
        ),
        DEFAULTS,
    )
    subsampled = Demonstrations(tuple(episode[::2] for episode in episodes))
    yield replace(task, name=f"{name} half rate", demos=subsampled.resample(dt=1, rate=0.5)), DEFAULTS

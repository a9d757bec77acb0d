"""The benchmark's tasks: an env, demonstrations, the expert's result and a budget of real steps."""

from collections.abc import Callable
from dataclasses import dataclass, replace
from functools import partial
from pathlib import Path

import gymnasium as gym
import numpy as np

from benchmarks.generalization import envs
from sb3_mobile import Demonstrations, example_demonstrations, load_demonstrations
from sb3_mobile.data.episodes import collect_episodes

OWN_DEMONSTRATIONS = Path(__file__).parents[1] / "demos"
FIRST_DEMONSTRATION_SEED, FIRST_EVALUATION_SEED = 1000, 50_000
EXPERT_EPISODE_COUNT = 50
METAWORLD_NAMES = "button-press", "push", "peg-insert-side", "pick-place", "hammer", "basketball"

type EnvFactory = Callable[[], gym.Env]
type Expert = tuple[Demonstrations, float]


@dataclass(frozen=True)
class Task:
    make_env: EnvFactory
    load_expert: Callable[[Path, EnvFactory], Expert]
    """From the data directory and `make_env` to the demonstrations and the expert's mean result."""
    step_budget: int
    episode_count: int = 20
    step_limit: int | None = None
    """The most steps of a plain `learn()`, if more than `step_budget`."""


def load_file(path: str | Path, result: float | None, data_directory: Path, _: EnvFactory) -> Expert:
    demos = load_demonstrations(data_directory / path)
    return demos, float(np.load(data_directory / path)["returns"].mean()) if result is None else result


def load_example(env_id: str, episodes: slice, result: float, *_: object) -> Expert:
    return example_demonstrations(env_id)[episodes], result


def record_controller(
    controller: Callable[[gym.Env, np.ndarray], np.ndarray], count: int, _: Path, make_env: EnvFactory
) -> Expert:
    """Record `count` demonstrations, and measure the controller from the evaluation's reset seeds."""
    env = make_env()
    seeds = [
        *range(FIRST_DEMONSTRATION_SEED, FIRST_DEMONSTRATION_SEED + count),
        *range(FIRST_EVALUATION_SEED, FIRST_EVALUATION_SEED + EXPERT_EPISODE_COUNT),
    ]
    episodes = [
        collect_episodes([env], lambda batch: np.array([controller(env, batch[0])]), seed)[0]
        for seed in seeds
    ]
    demos = Demonstrations(tuple(episode.states for episode in episodes[:count]))
    return demos, float(np.mean([episode.total_reward for episode in episodes[count:]]))


def compute_plant_action(env: gym.Env, _: np.ndarray) -> np.ndarray:
    return env.unwrapped.compute_expert_action()


def compute_lander_action(env: gym.Env, observation: np.ndarray) -> np.ndarray:
    from gymnasium.envs.box2d.lunar_lander import heuristic

    return heuristic(env, observation)


def define_plant(name: str, demonstration_count: int = 10, **kwargs: int) -> Task:
    load_expert = partial(record_controller, compute_plant_action, demonstration_count)
    return Task(partial(envs.make_plant, name, **kwargs), load_expert, 8_000, 50)


def define_recorded(make_env: EnvFactory, path: str | Path, steps: int, result: float | None = None) -> Task:
    return Task(make_env, partial(load_file, path, result), steps)


def define_gymnasium(env_id: str, directory: str | Path, steps: int, **kwargs: bool) -> Task:
    return define_recorded(partial(gym.make, env_id, **kwargs), Path(directory, f"{env_id}.npz"), steps)


def define_example(env_id: str, episodes: slice, result: float, steps: int, episode_count: int) -> Task:
    return Task(
        partial(gym.make, env_id), partial(load_example, env_id, episodes, result), steps, episode_count
    )


def define_lander(continuous: bool) -> Task:
    make_env = partial(gym.make, "LunarLander-v3", continuous=continuous)
    return Task(make_env, partial(record_controller, compute_lander_action, 10), 10_000)


def define_deepmind_control(domain: str, task: str, result: float) -> Task:
    make_env = partial(envs.make_deepmind_control, domain, task)
    return define_recorded(make_env, f"generalization/dm_control/{domain}-{task}.npz", 8_000, result)


TASKS = {
    "tank": define_plant("Tank"),
    "tank-delay-2": define_plant("Tank", action_delay_steps=2),
    "beam": define_plant("BallAndBeam"),
    "beam-delay-1": define_plant("BallAndBeam", action_delay_steps=1),
    "car": define_plant("Car", demonstration_count=20),
    "tank-delay-10": define_plant("Tank", action_delay_steps=10),
    "beam-delay-10": define_plant("BallAndBeam", action_delay_steps=10),
    "beam-hidden-delay-4": define_plant("BallAndBeam", action_delay_steps=4, hide_velocities=True),
    "car-delay-10": define_plant("Car", demonstration_count=20, action_delay_steps=10),
    "car-hidden": define_plant("Car", demonstration_count=20, hide_velocities=True),
    "pendulum": define_example("Pendulum-v1", slice(None), -180, 4_000, 50),
    "pendulum-1-demo": define_example("Pendulum-v1", slice(4, 5), -180, 4_000, 50),
    "pendulum-3-demos": define_example("Pendulum-v1", slice(3, 6), -180, 4_000, 50),
    "cartpole": define_example("CartPole-v1", slice(None), 500, 8_000, 20),
    "acrobot": define_gymnasium("Acrobot-v1", OWN_DEMONSTRATIONS, 4_000),
    "reacher": define_gymnasium("Reacher-v5", OWN_DEMONSTRATIONS / "unseen", 6_000),
    "pusher": define_gymnasium("Pusher-v5", OWN_DEMONSTRATIONS / "unseen", 5_000),
    "swimmer": define_gymnasium("Swimmer-v5", OWN_DEMONSTRATIONS / "unseen", 8_000),
    "lander": define_lander(continuous=False),
    "lander-continuous": define_lander(continuous=True),
    "halfcheetah": define_gymnasium("HalfCheetah-v5", "experts", 6_000),
    "ant": define_gymnasium("Ant-v5", "experts", 12_000, include_cfrc_ext_in_observation=False),
    "hopper": define_gymnasium("Hopper-v5", "experts", 20_000),
    "walker2d": define_gymnasium("Walker2d-v5", "experts", 50_000),
    **{
        name: define_recorded(
            partial(envs.make_metaworld, name), f"generalization/metaworld/{name}.npz", 10_000, 1.0
        )
        for name in METAWORLD_NAMES
    },
    "door-human": define_recorded(envs.make_adroit_door, "generalization/adroit/door-human.npz", 8_000, 1.0),
    "pusht-human": define_recorded(envs.make_pusht, "generalization/pusht/human.npz", 12_000, 0.85),
    "cheetah-run": define_deepmind_control("cheetah", "run", 879),
    "walker-walk": define_deepmind_control("walker", "walk", 988),
    "humanoid": define_gymnasium("Humanoid-v5", "generalization/humanoid", 6_000),
}

# The tasks that the defaults solve, with room for the acceptance test's episodes.
STEP_LIMITS = dict.fromkeys(
    ("tank", "beam", "pendulum", "cartpole", "acrobot", "reacher", "pusher", "button-press"), 20_000
) | dict.fromkeys(("swimmer", "halfcheetah", "lander", "lander-continuous"), 30_000)
STEP_LIMITS |= {"ant": 50_000, "hopper": 50_000, "walker2d": 100_000}
TASKS |= {name: replace(TASKS[name], step_limit=limit) for name, limit in STEP_LIMITS.items()}

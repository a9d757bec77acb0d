"""True returns, for reports. Nothing here feeds back into learning."""

import sys
import time
from collections.abc import Callable
from typing import Any

import gymnasium as gym
import numpy as np

from sb3_mobile.data.encoding import fit_state_encoder
from sb3_mobile.data.episodes import ActionFunction, Episode, PolicyActionFunction, collect_episodes
from sb3_mobile.data.spaces import flatten_observations, make_unbounded_box
from sb3_mobile.rewards.distance import ImitationDistance
from sb3_mobile.tools.comparison.task import Task

FIRST_SEED = 50_000
TARGET_SCORE = 0.9
INTERMEDIATE_EPISODE_FRACTION = 0.25


class Evaluator:
    """Runs a batch of episodes, from the same reset seeds every time."""

    def __init__(self, make_env: Callable[[], gym.Env]) -> None:
        self._make_env = make_env
        self.envs = [make_env()]

    def run_episodes(self, act: ActionFunction, count: int, first_seed: int = FIRST_SEED) -> list[Episode]:
        self.envs += [self._make_env() for _ in range(count - len(self.envs))]
        return collect_episodes(self.envs[:count], act, first_seed)

    def compute_mean_return(self, act: ActionFunction, count: int, first_seed: int = FIRST_SEED) -> float:
        return float(np.mean([episode.total_reward for episode in self.run_episodes(act, count, first_seed)]))

    def compute_random_return(self, count: int, first_seed: int = FIRST_SEED) -> float:
        env = self.envs[0]
        env.action_space.seed(first_seed)

        def act(batch: Any) -> np.ndarray:
            return np.array(
                [env.action_space.sample() for _ in flatten_observations(env.observation_space, batch)]
            )

        return self.compute_mean_return(act, count, first_seed)


class LearningCurve:
    """One run's scores against real steps and wall time. Evaluation time is excluded."""

    def __init__(self, task: Task) -> None:
        self.task, self.evaluator = task, Evaluator(task.make_env)
        self.random_return = self.evaluator.compute_random_return(task.episode_count)
        if task.expert_return <= self.random_return:
            raise ValueError(
                f"The expert's return, {task.expert_return:.5g}, is no better than that of random actions, "
                f"{self.random_return:.5g}, so normalized scores are undefined."
            )
        rows, space = np.concatenate(task.demos.episodes), make_unbounded_box(task.demos.width, np.float64)
        encoder = fit_state_encoder(space, rows, list(range(task.demos.width)), rows[0])
        self.distance = ImitationDistance(task.demos.episodes, encoder)
        self.rows: list[dict[str, Any]] = []
        self._started = time.perf_counter()

    @property
    def seconds(self) -> float:
        return time.perf_counter() - self._started

    def add_point(
        self, policy: Any, steps: int, at_budget: bool = False, stop: str = "", **extra: float
    ) -> float:
        """Score `policy.predict`, and return the score. Only final rows use every episode."""
        seconds, task = self.seconds, self.task
        count = (
            task.episode_count
            if at_budget or stop
            else max(1, int(INTERMEDIATE_EPISODE_FRACTION * task.episode_count))
        )
        episodes = self.evaluator.run_episodes(PolicyActionFunction(policy), count)
        mean_return = np.mean([episode.total_reward for episode in episodes])
        score = float((mean_return - self.random_return) / (task.expert_return - self.random_return))
        trajectories = [episode.states[:, task.observed or slice(None)] for episode in episodes]
        self.rows.append(
            {
                "steps": steps,
                "seconds": round(seconds, 1),
                "score": round(score, 3),
                "return": float(f"{mean_return:.5g}"),
                "distance": round(self.distance.compute_episode_distance(trajectories), 3),
                "episodes": count,
                "at_budget": at_budget,
                "stop": stop,
                "peak_mb": get_peak_megabytes(),
            }
            | {name: round(value, 4) for name, value in extra.items()}
        )
        self._started = time.perf_counter() - seconds
        return score


def get_peak_megabytes() -> float:
    if sys.platform != "linux":  # Elsewhere `resource` has other units, or is absent.
        return np.nan
    import resource

    return resource.getrusage(resource.RUSAGE_SELF).ru_maxrss // 1024

"""True scores, from the env's own result."""

from pathlib import Path

import numpy as np

from benchmarks.generalization.tasks import FIRST_EVALUATION_SEED, TASKS
from sb3_mobile.data.episodes import ActionFunction, Episode, collect_episodes
from sb3_mobile.data.spaces import make_zero_actions


class TrueScorer:
    """Scores 0 for the better of random actions and the zero action, and 1 for the expert."""

    def __init__(self, task_name: str, data_directory: Path) -> None:
        task = TASKS[task_name]
        self.demos, self.expert_result = task.load_expert(data_directory, task.make_env)
        self.envs = [task.make_env() for _ in range(task.episode_count)]
        space = self.envs[0].action_space
        space.seed(0)
        self.baseline_episodes = {
            "random": self.run_episodes(lambda batch: np.array([space.sample() for _ in batch])),
            "zero": self.run_episodes(lambda batch: make_zero_actions(space, len(batch))),
        }
        self.baseline_result = max(
            np.mean([episode.total_reward for episode in episodes])
            for episodes in self.baseline_episodes.values()
        )

    def run_episodes(self, act: ActionFunction) -> list[Episode]:
        return collect_episodes(self.envs, act, FIRST_EVALUATION_SEED)

    def compute_score(self, episodes: list[Episode]) -> float:
        result = np.mean([episode.total_reward for episode in episodes])
        return round(float((result - self.baseline_result) / (self.expert_result - self.baseline_result)), 3)

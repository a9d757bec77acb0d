"""When the real env may be reset early, and when a round's collection may end."""

from dataclasses import dataclass

import numpy as np

from sb3_mobile.data.collector import Collector
from sb3_mobile.mobile.config import RoundConfig
from sb3_mobile.planning.expert_dataset import ExpertDataset


@dataclass
class EpisodeControl:
    # An episode has diverged after this many steps this much further from the expert than at its start.
    DIVERGENCE_STEPS, DIVERGENCE_DISTANCE = 50, 1.5
    # In rounds or demonstrations, whichever is longer.
    EPISODE_TIMEOUT_FACTOR = 5

    config: RoundConfig
    collector: Collector

    def may_reset_for_assessment(self, expert: ExpertDataset, is_auto_stopping: bool) -> bool:
        """An env with no time limit is reset only if the run must stop by itself."""
        is_allowed = is_auto_stopping if expert.time_limit is None else self.config.reset_when_lost
        return is_allowed and not self.config.whole_episodes

    def detect_divergence(self, expert: ExpertDataset) -> bool:
        """Steps that stay so far from the expert teach nothing that imitation needs."""
        step_indices = self.collector.episode_step_indices
        may_reset = self.config.reset_when_lost and not self.config.whole_episodes and len(step_indices) == 1
        if not may_reset or (length := int(step_indices[0])) == 0 or length % self.DIVERGENCE_STEPS:
            return False
        states = self.collector.replay_buffer.get_latest_steps(length).states[:, expert.observed]
        distances = expert.distance.compute_nearest_distances(
            np.vstack([states[:1], states[-self.DIVERGENCE_STEPS :]])
        )
        return distances[1:].min() > distances[0] + self.DIVERGENCE_DISTANCE

    def must_finish_episode(self, expert: ExpertDataset, round_length: int) -> bool:
        length = self.collector.episode_step_indices[0] if self.config.whole_episodes else 0
        if length >= self.EPISODE_TIMEOUT_FACTOR * max(round_length, expert.max_length):
            raise ValueError(
                f"whole_episodes=True waits for an episode's end, but none has come in {length} steps. Give "
                "the env a TimeLimit. The steps so far are kept."
            )
        return bool(length > 0)

"""Evaluation of a trained policy in the real env, with optional video."""

from collections.abc import Callable
from dataclasses import dataclass
from pathlib import Path
from typing import Any

import gymnasium as gym
import numpy as np

from sb3_mobile.assessment.measurement import ObservedEpisode
from sb3_mobile.assessment.result import AssessmentResult
from sb3_mobile.data.episodes import PolicyActionFunction, collect_episodes
from sb3_mobile.data.output_directory import reserve_new_file
from sb3_mobile.data.spaces import check_matching_spaces, compute_column_order
from sb3_mobile.extras import import_extra
from sb3_mobile.mobile.algorithm import MobILE


@dataclass(frozen=True)
class Evaluation:
    returns: np.ndarray
    """NaN if the env's reward is None."""
    lengths: np.ndarray
    distance: float
    """The imitation distance of the episodes' states."""
    assessment: AssessmentResult


def evaluate_model(
    model: MobILE, env: gym.Env, episode_count: int, first_seed: int, video: Path | None = None
) -> Evaluation:
    """Deterministic episodes, one after another. `video` records the first, in an env that renders arrays."""
    check_matching_spaces(env, model.observation_space, model.action_space)
    act, episodes = PolicyActionFunction(model), []
    if video is not None:
        fps = env.metadata.get("render_fps", 30)
        with reserve_new_file(video, "The video", (".mp4",)), _open_video_writer(video, fps) as writer:
            episodes += collect_episodes([_FrameRecorder(env, writer.append_data)], act, first_seed)
    for index in range(len(episodes), episode_count):
        episodes += collect_episodes([env], act, first_seed + index)
    columns = compute_column_order(env.observation_space, model.observation_space)[model.observed]
    observed_episodes = [ObservedEpisode(each.states[:, columns], each.terminated) for each in episodes]
    return Evaluation(
        np.array([episode.total_reward for episode in episodes]),
        np.array([len(episode.actions) for episode in episodes]),
        model.distance.compute_episode_distance([episode.states for episode in observed_episodes]),
        model._run.evaluator.assessor.assess_episodes(observed_episodes, episode_count),
    )


def _open_video_writer(path: Path, fps: float) -> Any:
    import_extra("imageio_ffmpeg", "video")
    return import_extra("imageio.v2", "video").get_writer(path.resolve(), fps=fps, macro_block_size=2)


class _FrameRecorder(gym.Wrapper):
    def __init__(self, env: gym.Env, add_frame: Callable[[Any], None]) -> None:
        super().__init__(env)
        self.add_frame = add_frame

    def step(self, action: Any) -> Any:
        self.add_frame(self.env.render())
        return self.env.step(action)

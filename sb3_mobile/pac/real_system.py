"""The real env, which is only reset and stepped, and every episode that was collected on it."""

import math
import uuid
import warnings
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from dataclasses import replace
from typing import Any

import gymnasium as gym
import numpy as np

from sb3_mobile.data.files import PathLike
from sb3_mobile.data.write_ahead_log import LogRecord, WriteAheadLog
from sb3_mobile.pac.episodes import KIND, VERSION, Episode, find_invalid_value, read_version_1_records
from sb3_mobile.pac.settings import Settings, is_in_range

Actor = Callable[[Any, int], Any]  # (observation, step) -> action


class RealSystem:
    """An episode is *fresh* if this object collected it, and *stored* if it came from the checkpoint."""

    def __init__(self, env: gym.Env, settings: Settings, seed: int, checkpoint: PathLike | None) -> None:
        self.env, self.settings, self.seed = env, settings, seed
        self.episodes: list[Episode] = []
        self.counted_episode_count = 0
        """Episodes that were drawn as counts, and so are not in `episodes`."""
        self.out_of_range_indices: set[int] = set()
        self.excluded_run_ids: set[str] = set()
        """Stored runs that fresh episodes contradict."""
        self.on_episode: Callable[[], Any] = lambda: None
        self._run_id = uuid.uuid4().hex
        self._is_seeded = False
        self._log = (
            None if checkpoint is None else WriteAheadLog(checkpoint, KIND, VERSION, read_version_1_records)
        )
        self._record_count = 0
        self._unsaved_episodes: list[Episode] = []
        with self.open_checkpoint():  # An unusable path must fail before an episode is collected.
            pass

    def __len__(self) -> int:
        return len(self.episodes) + self.counted_episode_count

    @contextmanager
    def open_checkpoint(self) -> Iterator[None]:
        """Hold the checkpoint's lock, after loading the episodes that other trainers have appended."""
        if self._log is None:
            yield
            return
        with self._log as log:
            self._load_new_records(log)
            try:
                yield
            finally:
                self._save_episodes()

    def get_usable_episodes(self) -> list[Episode]:
        return [
            episode
            for index, episode in enumerate(self.episodes)
            if index not in self.out_of_range_indices and episode.run_id not in self.excluded_run_ids
        ]

    def get_fresh_episodes(self) -> list[Episode]:
        return [episode for episode in self.get_usable_episodes() if episode.run_id == self._run_id]

    def get_stored_episodes(self) -> list[Episode]:
        return [episode for episode in self.get_usable_episodes() if episode.run_id != self._run_id]

    def describe_assumptions(self) -> tuple[str, ...]:
        low, high = self.settings.return_range
        assumptions = [
            f"real episodes are independent, and their returns stay between {low:.4g} and {high:.4g}"
        ]
        if self.out_of_range_indices:
            assumptions.append(
                f"{len(self.out_of_range_indices):,} skipped returns outside that range were recording errors"
            )
        return tuple(assumptions)

    def collect_episodes(self, actor: Actor, count: int, label: str = "") -> None:
        for _ in range(count):
            episode = self._run_episode(actor, label)
            is_in_return_range = self._add_episode(episode)
            self._unsaved_episodes.append(episode)
            self._save_episodes()
            self.on_episode()
            if not is_in_return_range:
                raise ValueError(
                    f"A real episode returned {episode.rewards.sum():g}, outside return_range="
                    f"{self.settings.return_range}. If the real rewards differ from the simulators', correct "
                    "those or pass a return_range that holds every real return. "
                    "If the reward was a recording error, call learn() again to resume without that episode."
                )

    def _add_episode(self, episode: Episode) -> bool:
        """Return whether the episode's return is inside return_range."""
        is_valid = is_in_range(episode.rewards.sum(), self.settings.return_range)
        if not is_valid:
            self.out_of_range_indices.add(len(self.episodes))
        self.episodes.append(self._convert_discrete_observations(episode))
        return is_valid

    def _convert_discrete_observations(self, episode: Episode) -> Episode:
        if isinstance(self.env.observation_space, gym.spaces.Discrete):
            return replace(episode, observations=episode.observations.astype(np.int64))
        return episode

    def _run_episode(self, actor: Actor, label: str) -> Episode:
        # A resumed run must not replay the random numbers of the episodes that it already has.
        seeds = None if self._is_seeded else np.random.SeedSequence([self.seed, len(self.episodes)])
        observation, _ = self.env.reset(seed=None if seeds is None else int(seeds.generate_state(1)[0] // 2))
        self._is_seeded = True
        self._validate_step(observation, 0.0, 0)
        observations, actions, rewards = [np.array(observation)], [], []
        for step in range(self.settings.horizon):
            action = actor(observation, step)
            actions.append(np.array(action))
            observation, reward, terminated, truncated, _ = self.env.step(action)
            self._validate_step(observation, float(reward), step + 1)
            observations.append(np.array(observation))
            rewards.append(float(reward))
            if terminated or truncated:
                break
        if not terminated and len(rewards) < self.settings.horizon:
            raise ValueError(
                f"A real episode was truncated after {len(rewards)} steps, but horizon is "
                f"{self.settings.horizon}. It was not stored. horizon must not exceed the env's time limit."
            )
        arrays = np.array(observations), np.array(actions), np.array(rewards)
        return Episode(*arrays, bool(terminated), label, self._run_id)

    def _validate_step(self, observation: Any, reward: float, step_count: int) -> None:
        space = self.env.observation_space
        if (
            isinstance(space, gym.spaces.Discrete)
            and type(observation) is int
            and 0 <= observation < space.n
            and math.isfinite(reward)
        ):
            return  # The common case, without the cost of building arrays.
        if problem := find_invalid_value(space, [observation], [reward]):
            raise ValueError(
                f"After {step_count} steps of episode {len(self)}, the real env returned {problem}. "
                "The episode was not stored. Call learn() to resume from a reset."
            )

    def _save_episodes(self) -> None:
        while self._unsaved_episodes:
            if self._log is not None:
                self._log.append_record(self._unsaved_episodes[0].to_record())
                self._record_count += 1
            del self._unsaved_episodes[0]

    def _load_new_records(self, log: WriteAheadLog) -> None:
        spaces = [
            f"{type(space).__name__}({gym.spaces.flatdim(space)})"
            for space in (self.env.observation_space, self.env.action_space)
        ]
        records = log.read_records()
        if not records:
            log.append_record(LogRecord({"spaces": spaces}, {}))
            self._record_count, self._unsaved_episodes = 0, list(self.episodes)
        elif records[0].metadata["spaces"] != spaces:
            raise ValueError(
                f"{log.path} holds episodes of an env with other spaces. Choose another checkpoint."
            )
        for index, record in enumerate(records[1 + self._record_count :], self._record_count):
            episode = Episode.from_record(record)
            if len(episode.rewards) > self.settings.horizon:
                raise ValueError(
                    f"{log.path} holds an episode of {len(episode.rewards)} steps, but horizon is "
                    f"{self.settings.horizon}. Raise horizon, or choose another checkpoint."
                )
            problem = find_invalid_value(self.env.observation_space, episode.observations, episode.rewards)
            if problem is None and not self._add_episode(episode):
                problem = f"a return of {episode.rewards.sum():g}, outside return_range"
            if problem is not None:
                warnings.warn(f"Skipping episode {index} of {log.path}: it has {problem}.", stacklevel=2)
            self._record_count = index + 1
        self._save_episodes()

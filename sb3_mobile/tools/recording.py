"""Demonstrations from an SB3 model."""

import hashlib
import json
from collections.abc import Callable, Iterator, Sequence
from contextlib import ExitStack
from pathlib import Path
from typing import Any

import gymnasium as gym
import numpy as np
from stable_baselines3.common.policies import BasePolicy
from stable_baselines3.common.vec_env import VecNormalize

from sb3_mobile.data.episodes import ActionFunction, Episode, collect_episodes
from sb3_mobile.data.files import open_atomic_writer
from sb3_mobile.data.spaces import check_matching_spaces
from sb3_mobile.data.write_ahead_log import (
    LogRecord,
    WriteAheadLog,
    convert_write_errors,
    sync_directory,
)

FIRST_RESET_SEED = 1000
LOG_KIND, LOG_VERSION = "recorded episode log", 1


def record_episodes(
    policy: BasePolicy,
    env: gym.Env,
    episode_count: int,
    statistics: VecNormalize | None = None,
    first_seed: int = FIRST_RESET_SEED,
    first_index: int = 0,
) -> Iterator[Episode]:
    """Deterministic episodes, in the env's raw units."""
    check_matching_spaces(env, policy.observation_space, policy.action_space)
    for index in range(first_index, episode_count):
        (episode,) = collect_episodes([env], _make_actor(policy, statistics), first_seed + index)
        if not (is_finite := np.isfinite(episode.states).all(axis=1)).all():
            raise FloatingPointError(
                f"The env returned NaN or infinity at step {is_finite.argmin()} of episode {index}, so that "
                "episode was not recorded."
            )
        yield episode


def consume_and_save_episodes(
    generate_episodes: Callable[[int], Iterator[Episode]], path: Path, identity: dict[str, Any]
) -> list[Episode]:
    """Log each episode as it ends, then write the finished ones to `path`, even after an error or Ctrl-C.

    :param generate_episodes: from the number of episodes that a killed process logged, to the remaining ones
    :param identity: settings that the killed process must have shared
    """
    # Env arguments can be credentials, so the log holds only a hash.
    fingerprint = hashlib.sha256(json.dumps(identity, sort_keys=True, default=repr).encode()).hexdigest()
    with ExitStack() as stack:
        with convert_write_errors(path):
            log = stack.enter_context(WriteAheadLog(f"{path}.wal", LOG_KIND, LOG_VERSION))
        records = log.read_records()
        if any(record.metadata["fingerprint"] != fingerprint for record in records):
            raise ValueError(
                f"{log.path} holds {len(records)} episodes of a recording with another env, model or seed. "
                "Repeat that command to finish it, or choose another file."
            )
        finished = [
            Episode(arrays["states"], arrays["actions"], metadata["return"], metadata["terminated"])
            for metadata, arrays in records
        ]
        logged_count = len(finished)
        try:
            try:
                for episode in generate_episodes(logged_count):
                    finished.append(episode)
                    metadata = {
                        "fingerprint": fingerprint,
                        "return": float(episode.total_reward),
                        "terminated": bool(episode.terminated),
                    }
                    arrays = {"states": episode.states, "actions": episode.actions}
                    with convert_write_errors(log.path):
                        log.append_record(LogRecord(metadata, arrays))
                    logged_count += 1
            finally:
                if finished:
                    with convert_write_errors(path):
                        save_episodes(finished, path)
                        sync_directory(path.parent)
                log.delete_files()
        except BaseException as error:
            if path.exists():
                error.add_note(f"The {len(finished)} finished episodes are saved in {path}.")
            elif finished:
                error.add_note(
                    f"{logged_count} of the {len(finished)} finished episodes are safe in {log.path}. "
                    "Repeat the command to continue."
                )
            raise
    return finished


def save_episodes(episodes: Sequence[Episode], path: Path) -> None:
    """An npz for `load_demonstrations`, with actions and returns for `compare`."""
    with open_atomic_writer(path) as file:
        np.savez_compressed(
            file,
            obs=np.concatenate([episode.states for episode in episodes]),
            acts=np.concatenate([episode.actions for episode in episodes]),
            lengths=[len(episode.actions) for episode in episodes],
            returns=[episode.total_reward for episode in episodes],
        )


def _make_actor(policy: BasePolicy, statistics: VecNormalize | None) -> ActionFunction:
    """For one episode, since a recurrent policy has a hidden state."""
    recurrent_state = None

    def act(observations: Any) -> np.ndarray:
        nonlocal recurrent_state
        inputs = statistics.normalize_obs(observations) if statistics else observations
        actions, recurrent_state = policy.predict(inputs, recurrent_state, deterministic=True)
        return actions

    return act

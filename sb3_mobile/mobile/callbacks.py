"""Callbacks around the real steps."""

import inspect
from collections import deque
from collections.abc import Callable, Iterator
from typing import Any

import numpy as np
from stable_baselines3.common.callbacks import (
    BaseCallback,
    CallbackList,
    ConvertCallback,
    EvalCallback,
    ProgressBarCallback,
)
from stable_baselines3.common.type_aliases import MaybeCallback

from sb3_mobile.mobile.real_env import RealEnv


class EpisodeLog:
    """Tracks the returns and lengths of real episodes. Only this and callbacks read the reward."""

    def __init__(self, env_count: int) -> None:
        self._running = np.zeros((2, env_count))
        self._finished: deque[np.ndarray] = deque(maxlen=10)

    def record_step(self, rewards: np.ndarray, dones: np.ndarray) -> None:
        self._running[0] += rewards
        self._running[1] += 1
        for index in np.flatnonzero(dones):
            self._finished.append(self._running[:, index].copy())
            self._running[:, index] = 0

    def compute_metrics(self) -> dict[str, float]:
        if not self._finished:
            return {}
        mean_return, mean_length = np.mean(self._finished, axis=0)
        return {"rollout/ep_rew_mean": mean_return, "rollout/ep_len_mean": mean_length}


class RoundCallbacks:
    """The step budget and SB3's callback protocol, for one call of `learn`.

    A step is reported only before the next one, or after the round's training, so that the last `on_step` of
    a round sees the policy that `learn` would return.
    """

    def __init__(
        self, callback: BaseCallback, model: Any, last_timestep: int, write_checkpoint: Callable[[], None]
    ) -> None:
        self._write_checkpoint = write_checkpoint
        self.callback, self.model, self.last_timestep = callback, model, last_timestep
        self.episode_log = EpisodeLog(model.n_envs)
        self._is_step_unreported = False

    def has_budget(self) -> bool:
        return self.model.num_timesteps < self.last_timestep

    def start_rollout(self) -> None:
        self.callback.on_rollout_start()

    def record_step(self, outcome: dict[str, Any]) -> None:
        self.callback.update_locals(outcome)
        self.episode_log.record_step(outcome["rewards"], outcome["dones"])
        self._is_step_unreported = True

    def report_last_step(self) -> bool:
        """Return whether training should continue."""
        is_unreported, self._is_step_unreported = self._is_step_unreported, False
        return not is_unreported or self.callback.on_step()

    def end_rollout(self) -> None:
        self._write_checkpoint()  # The write-ahead log holds the steps, but not the scores of their episodes.
        _set_callback_timesteps(self.callback, self.model.num_timesteps)
        self.callback.on_rollout_end()


def combine_callbacks(callback: MaybeCallback, progress_bar: bool, env: RealEnv, model: Any) -> BaseCallback:
    given = callback if isinstance(callback, list) else [] if callback is None else [callback]
    callbacks = [each if isinstance(each, BaseCallback) else ConvertCallback(each) for each in given]
    combined = CallbackList([*callbacks, *([ProgressBarCallback()] if progress_bar else [])])
    if any(env.shares_envs_with(evaluation.eval_env) for evaluation in _find_eval_callbacks(combined)):
        raise ValueError(
            "EvalCallback needs its own env: evaluating in the training env would corrupt episodes."
        )
    combined.init_callback(model)
    return combined


def _set_callback_timesteps(callback: BaseCallback, timestep: int) -> None:
    """Update `num_timesteps` as `on_step` would, without calling it."""
    callback.num_timesteps = timestep
    for child in callback.callbacks if isinstance(callback, CallbackList) else ():
        _set_callback_timesteps(child, timestep)


def run_final_evaluations(callback: BaseCallback, timestep: int) -> None:
    """Run each `EvalCallback` under `callback` that has not evaluated at `timestep`."""
    for evaluation in _find_eval_callbacks(callback):
        frequency, call_count = evaluation.eval_freq, evaluation.n_calls
        if frequency <= 0 or (
            call_count and call_count % frequency == 0 and evaluation.num_timesteps == timestep
        ):
            continue
        evaluation.eval_freq, evaluation.num_timesteps = 1, timestep
        try:
            evaluation._on_step()
        finally:
            evaluation.eval_freq = frequency


def is_round_callback(callback: Callable | Any) -> bool:
    """Whether `callback` takes a round index, as in imitation, rather than SB3's (locals, globals)."""
    try:
        inspect.signature(callback).bind(0)
    except TypeError:
        return False
    return True


def _find_eval_callbacks(callback: BaseCallback) -> Iterator[EvalCallback]:
    if isinstance(callback, EvalCallback):
        yield callback
    for child in [*getattr(callback, "callbacks", []), getattr(callback, "callback", None)]:
        if isinstance(child, BaseCallback):
            yield from _find_eval_callbacks(child)

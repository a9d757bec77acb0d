"""A user's controller, as a function of the collector's current observations."""

from collections.abc import Callable
from typing import Any

import numpy as np
from gymnasium.vector.utils import batch_space, iterate
from stable_baselines3.common.vec_env import VecNormalize

from sb3_mobile.data.collector import Collector
from sb3_mobile.data.spaces import check_matching_spaces, create_action_codec
from sb3_mobile.mobile.normalization import find_training_normalizer
from sb3_mobile.mobile.real_env import RealEnv

type Controller = Callable[[], np.ndarray]
"""Returns an env action for each copy of the env. Call it once for each real step."""


def create_controller(
    policy: Any, env: RealEnv, collector: Collector, argument_name: str, normalizer: VecNormalize | None
) -> Controller:
    """`policy` has SB3's `predict`, or is a function of one of the env's observations.

    :param normalizer: the wrapper whose output `policy` reads, unless it is an algorithm that has its own
    """
    if not hasattr(policy, "predict") and not callable(policy):
        raise TypeError(
            f"{argument_name} must have SB3's predict(), or be a function of an observation, not {policy!r}."
        )
    codec, recurrent_state = create_action_codec(env.action_space), None
    if hasattr(policy, "observation_space") and hasattr(policy, "action_space"):
        check_matching_spaces(env, policy.observation_space, policy.action_space)
    normalizer = find_training_normalizer(policy, normalizer)
    batched_space = batch_space(env.observation_space)

    def compute_actions() -> np.ndarray:
        nonlocal recurrent_state
        is_start = collector.episode_step_indices == 0
        observations = (
            normalizer.normalize_obs(collector.observations) if normalizer else collector.observations
        )
        if hasattr(policy, "predict"):
            state = None if is_start.all() else recurrent_state
            actions, recurrent_state = policy.predict(
                observations, state=state, episode_start=is_start, deterministic=True
            )
        else:
            actions = [policy(each) for each in iterate(batched_space, observations)]
        if not np.isfinite(actions := codec.conform_actions(np.asarray(actions), len(is_start))).all():
            raise FloatingPointError(
                f"{argument_name} returned the action {actions}, with NaN. It was not sent."
            )
        return actions

    return compute_actions

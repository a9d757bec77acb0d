"""Reading, updating and storing the statistics of a `VecNormalize`."""

from typing import Any

import numpy as np
from gymnasium import spaces
from stable_baselines3.common.base_class import BaseAlgorithm
from stable_baselines3.common.running_mean_std import RunningMeanStd
from stable_baselines3.common.vec_env import VecEnv, VecNormalize

from sb3_mobile.data.spaces import get_key_columns
from sb3_mobile.planning.weight_transforms import AffineMap

SETTINGS = (
    "training",
    "norm_obs",
    "norm_reward",
    "clip_obs",
    "clip_reward",
    "gamma",
    "epsilon",
    "norm_obs_keys",
)


def list_statistics(wrapper: VecNormalize | None, space: spaces.Space) -> list[tuple[Any, RunningMeanStd]]:
    """Each running mean and variance of the observations, with the flat columns of `space` that it covers."""
    if wrapper is None or not wrapper.norm_obs:
        return []
    if not isinstance(wrapper.obs_rms, dict):
        return [(slice(None), wrapper.obs_rms)]
    columns = get_key_columns(space)
    return [(columns[key], rms) for key, rms in wrapper.obs_rms.items()]


def has_fitted_statistics(wrapper: VecNormalize | None) -> bool:
    statistics = list_statistics(wrapper, wrapper.observation_space) if wrapper else []
    return any(rms.count >= 1 for _, rms in statistics)


def compute_normalization(wrapper: VecNormalize | None, space: spaces.Space) -> AffineMap:
    """The map from the observations that `wrapper` emits to raw ones, in the flat order of `space`."""
    center, scale = np.zeros(spaces.flatdim(space)), np.ones(spaces.flatdim(space))
    for columns, rms in list_statistics(wrapper, space):
        assert wrapper is not None
        center[columns], scale[columns] = rms.mean.ravel(), np.sqrt(rms.var.ravel() + wrapper.epsilon)
    return AffineMap(center, scale)


def export_normalizer(wrapper: VecNormalize | None) -> dict[str, Any] | None:
    """Plain data for `restore_normalizer`, or None if observations are not normalized."""
    if wrapper is None or not wrapper.norm_obs:
        return None
    observations = wrapper.obs_rms if isinstance(wrapper.obs_rms, dict) else {None: wrapper.obs_rms}
    return {
        "settings": {name: getattr(wrapper, name) for name in SETTINGS},
        "observations": {key: dict(vars(rms)) for key, rms in observations.items()},
        "returns": dict(vars(wrapper.ret_rms)),
    }


def restore_normalizer(env: VecEnv, state: dict[str, Any]) -> VecNormalize:
    """Return `env` under a `VecNormalize` with the statistics in `state`, unless it has fitted its own."""
    wrapper = env if isinstance(env, VecNormalize) else VecNormalize(env, **state["settings"])
    if not wrapper.norm_obs or set(wrapper.norm_obs_keys or ()) != set(state["observations"]) - {None}:
        raise ValueError(
            "The env's VecNormalize normalizes other keys than the one that this model was trained "
            f"under. Construct it with norm_obs=True and norm_obs_keys={state['settings']['norm_obs_keys']}."
        )
    if not has_fitted_statistics(wrapper):
        for key, stored in state["observations"].items():
            rms = wrapper.obs_rms[key] if isinstance(wrapper.obs_rms, dict) else wrapper.obs_rms
            vars(rms).update({name: np.array(value)[()] for name, value in stored.items()})
        vars(wrapper.ret_rms).update(state["returns"])
    return wrapper


def find_training_normalizer(source: Any, default: VecNormalize | None) -> VecNormalize | None:
    """The `VecNormalize` whose output the trained `source` takes. A bare policy takes that of `default`."""
    if not hasattr(source, "get_vec_normalize_env"):
        return default
    if (wrapper := source.get_vec_normalize_env()) is not None:
        return wrapper
    if not isinstance(source, BaseAlgorithm):
        return None
    was_normalized = detect_normalized_training(vars(source))
    if source.get_env() is not None and was_normalized is not True:
        return None
    if has_fitted_statistics(default):
        return default
    if was_normalized is not False:
        raise ValueError(
            f"This {type(source).__name__} {'was' if was_normalized else 'may have been'} trained under a "
            "VecNormalize, whose statistics its file does not hold. Load it with the env that it was trained "
            "on, as in load(path, VecNormalize.load(statistics_path, venv)). If it takes raw observations, "
            "pass its .policy attribute."
        )
    return None


def detect_normalized_training(attributes: dict[str, Any]) -> bool | None:
    """Whether an SB3 algorithm's saved `attributes` show a `VecNormalize`, or None if they cannot show it."""
    if attributes.get("_last_original_obs") is None:
        return False
    if "buffer_size" not in attributes:
        return True
    # An off-policy algorithm stores both observations with or without the wrapper, which emits only float32.
    return False if getattr(attributes.get("_last_obs"), "dtype", None) == np.float64 else None

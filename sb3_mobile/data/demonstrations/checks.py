"""Checks of demonstrations against the env, before any real step."""

from collections.abc import Sequence
from dataclasses import replace

import numpy as np
from gymnasium import spaces

from sb3_mobile.data.demonstrations.episodes import Demonstrations, Keys
from sb3_mobile.data.demonstrations.units import explain_other_units

MAX_NAMED_COLUMNS = 40


def check_demonstrations(
    demos: Demonstrations,
    observation_space: spaces.Space,
    start_observation: np.ndarray,
    *,
    observed: Sequence[int] | np.ndarray | None = None,
    check_units: bool = True,
) -> Demonstrations:
    """Return `demos` in the env's flat order, or raise ValueError if they can't be this env's.

    Args:
        demos: The expert's episodes.
        observation_space: The env's own space.
        start_observation: One flattened observation from `env.reset()`.
        observed: The flat indices that the demonstrations hold. Column i of the result is `observed[i]`.
        check_units: Whether to refuse data that is clearly in other units than the env's.
    """
    flat = spaces.flatten_space(observation_space)
    assert isinstance(flat, spaces.Box)
    env_width = flat.shape[0]
    indices = np.arange(env_width) if observed is None else _validate_indices(observed, env_width)
    if demos.keys is not None:
        demos = _reorder_keys(demos, demos.keys, observation_space, indices)
    if demos.width != len(indices):
        expected = f"the env's observations have width {env_width}"
        fix = "Choose the observation's columns with load_demonstrations(source, columns=[...])."
        if observed is not None:
            expected = f"observed= lists {len(indices)} indices"
        elif demos.width < env_width:
            fix += " If only part of the state was recorded, say which with MobILE(..., observed=[...])."
        named = f" ({', '.join(demos.names)})" if demos.names and demos.width <= MAX_NAMED_COLUMNS else ""
        raise ValueError(f"The demonstrations have width {demos.width}{named}, but {expected}. {fix}")
    if check_units:
        start = np.asarray(start_observation, np.float64).ravel()[indices]
        low, high = (bound[indices].astype(np.float64) for bound in (flat.low, flat.high))
        if cause := explain_other_units(demos, low, high, start):
            raise ValueError(
                f"The demonstrations seem to be in other units than the env's: {cause}. Convert them to the "
                "env's units, or pass MobILE(..., check_units=False) if they are right."
            )
    return demos


def _validate_indices(observed: Sequence[int] | np.ndarray, width: int) -> np.ndarray:
    indices = np.asarray(observed)
    is_list = indices.ndim == 1 and indices.size > 0 and indices.dtype.kind in "iu"
    if not is_list or indices.min() < 0 or indices.max() >= width or len(set(indices)) < len(indices):
        raise ValueError(f"observed must list different indices from 0 to {width - 1}, not {observed!r}.")
    return indices


def _reorder_keys(
    demos: Demonstrations, keys: Keys, space: spaces.Space, indices: np.ndarray
) -> Demonstrations:
    if not isinstance(space, spaces.Dict):
        if len(keys) > 1:
            raise ValueError(
                "The demonstrations are Dict observations but the env's are not, so the order of the keys is "
                "unknown. List them in the env's order: "
                f"load_demonstrations(source, columns={[name for name, _ in keys]})."
            )
        return demos
    env_keys = _get_space_keys(space)
    column_indices = {label: column for column, label in enumerate(_label_columns(keys))}
    env_labels = _label_columns(env_keys)
    expected_labels = [env_labels[index] for index in indices]
    if any(label not in column_indices for label in expected_labels):
        raise ValueError(
            f"The demonstrations' keys and widths are {dict(keys)}, but the env's are {dict(env_keys)}. If "
            "only some keys were recorded, give their flat indices with MobILE(..., observed=[...])."
        )
    order = [column_indices[label] for label in expected_labels]
    if order == list(range(demos.width)):
        return demos
    episodes = tuple(episode[:, order] for episode in demos)
    return replace(demos, episodes=episodes, keys=env_keys if expected_labels == env_labels else None)


def _get_space_keys(space: spaces.Space, path: str = "") -> Keys:
    if not isinstance(space, spaces.Dict):
        return ((path[1:], spaces.flatdim(space)),)
    return tuple(key for name, part in space.items() for key in _get_space_keys(part, f"{path}/{name}"))


def _label_columns(keys: Keys) -> list[tuple[str, int, int]]:
    """For each flat column: its key, the key's width, and its index in the key."""
    return [(name, width, index) for name, width in keys for index in range(width)]

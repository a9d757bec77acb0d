"""Validation of logged transitions that a user supplies."""

from typing import Any

import numpy as np
from gymnasium import spaces

from sb3_mobile.data.demonstrations import check_demonstrations, load_demonstrations
from sb3_mobile.data.encoding import StateEncoder
from sb3_mobile.data.one_hot import expand_discrete_columns
from sb3_mobile.data.spaces import find_valid_rows, flatten_observations
from sb3_mobile.data.transitions import UNKNOWN_AGE, Transitions

# A Gaussian policy's unclipped actions exceed the bounds often, but by less than these limits.
MAX_OUTSIDE_FRACTION = 0.5
EXTREME_HALF_RANGES, MAX_EXTREME_FRACTION = 4.0, 0.05


def load_experience(source: Any, observation_space: spaces.Space) -> tuple[Any, np.ndarray, Any, np.ndarray]:
    """Return flat observations, actions, next observations and termination flags from any `source`."""
    log = load_demonstrations(source, with_actions=True)
    if log.actions is None:
        raise ValueError(
            "The experience has no actions. Name their columns with load_demonstrations(source, "
            "action_columns=[...])."
        )
    log = expand_discrete_columns(log, observation_space)
    log = check_demonstrations(log, observation_space, log[0][0], check_units=False)
    assert log.actions is not None
    terminated = np.zeros(log.n_transitions, bool)
    terminated[np.cumsum([len(actions) for actions in log.actions]) - 1] = log.terminated or False
    observations = np.concatenate([episode[:-1] for episode in log])
    return observations, np.concatenate(log.actions), np.concatenate([e[1:] for e in log]), terminated


def parse_experience(
    observation_space: spaces.Space,
    action_space: spaces.Space,
    observations: Any,
    actions: Any,
    next_observations: Any,
    terminated: Any | None,
    encoder: StateEncoder | None = None,
    check_units: bool = True,
) -> Transitions:
    """Validate a log, and split it into episodes where a state differs from the previous next state."""
    encoder = encoder or StateEncoder.create_identity(spaces.flatdim(observation_space))

    def read_states(name: str, values: Any) -> np.ndarray:
        states = encoder.encode_states(_parse_states(name, values, observation_space, check_units))
        _check_usable(name, find_valid_rows(states))
        return states

    states = read_states("observations", observations)
    next_states = read_states("next_observations", next_observations)
    executed_actions = _parse_actions(actions, action_space)
    is_terminal = np.zeros(len(states), bool) if terminated is None else np.asarray(terminated, bool).ravel()
    counts = dict(observations=len(states), actions=len(executed_actions), next_observations=len(next_states))  # noqa: C408
    if len({*counts.values(), len(is_terminal)}) > 1:
        raise ValueError(
            f"Experience needs one row of each for every step, but has {counts} and "
            f"{len(is_terminal)} terminated flags."
        )

    is_continuation = np.append(False, (states[1:] == next_states[:-1]).all(axis=1) & ~is_terminal[:-1])
    rows = np.arange(len(states))
    ages = rows - np.maximum.accumulate(np.where(is_continuation, 0, rows))
    if is_continuation.mean() < 0.5:  # Episode step indices are undefined for shuffled rows.
        ages[:] = UNKNOWN_AGE
    previous_states = np.where(is_continuation[:, None], np.roll(states, 1, axis=0), states)
    return Transitions(
        states, next_states, executed_actions, is_terminal, ages, previous_states, np.cumsum(~is_continuation)
    )


def _parse_rows(name: str, values: Any, space: spaces.Space) -> np.ndarray:
    array, width = np.asarray(values, dtype=float), int(np.prod(space.shape or ()))
    if not array.size:
        raise ValueError(f"The {name} are empty.")
    if array.ndim == 0 or array.size != len(array) * width:
        raise ValueError(
            f"The {name} have shape {array.shape}, but the env's are each of shape {space.shape}."
        )
    rows = array.reshape(len(array), width)
    _check_usable(name, np.isfinite(rows).all(axis=1))
    return rows.reshape(len(array), *space.shape or ())


def _check_usable(name: str, is_row_usable: np.ndarray) -> None:
    if not is_row_usable.all():
        raise ValueError(
            f"The {name} hold NaN, infinity or a magnitude above 1e15 in row {is_row_usable.argmin()}."
        )


def _check_bounds(name: str, rows: np.ndarray, space: spaces.Box, remedy: str) -> None:
    """Reject `rows` that exceed the finite bounds of `space` by enough to indicate other units."""
    values = rows.reshape(len(rows), -1)
    low, high = space.low.ravel().astype(float), space.high.ravel().astype(float)
    for index in np.flatnonzero(np.isfinite(low) & np.isfinite(high) & (high > low)):
        column, half_range = values[:, index], high[index] / 2 - low[index] / 2
        half_ranges = np.abs(column - (low[index] + half_range)) / half_range
        outside_fraction = np.mean(half_ranges > 1.01)
        if (
            outside_fraction > MAX_OUTSIDE_FRACTION
            or np.mean(half_ranges > EXTREME_HALF_RANGES) > MAX_EXTREME_FRACTION
        ):
            raise ValueError(
                f"Column {index} of the {name} ranges from {column.min():.4g} to {column.max():.4g}, and "
                f"{outside_fraction:.0%} of its rows are outside the env's bounds, {low[index]:.4g} to "
                f"{high[index]:.4g}. Convert them to the env's units. {remedy}"
            )


def _parse_states(name: str, observations: Any, space: spaces.Space, check_units: bool) -> np.ndarray:
    if not isinstance(space, spaces.Dict):
        rows = _parse_rows(name, observations, space)
        if check_units and isinstance(space, spaces.Box):
            _check_bounds(name, rows, space, "If the env exceeds its own bounds, pass check_units=False.")
        with np.errstate(over="ignore"):  # The caller rejects the resulting infinity.
            return flatten_observations(space, rows)
    if not isinstance(observations, dict):
        observations = {key: [observation[key] for observation in observations] for key in space}
    return np.hstack(
        [
            _parse_states(f"{name}[{key!r}]", observations[key], subspace, check_units)
            for key, subspace in space.items()
        ]
    )


def _parse_actions(actions: Any, space: spaces.Space) -> np.ndarray:
    rows = _parse_rows("actions", actions, space)
    _check_usable("actions", find_valid_rows(rows.reshape(len(rows), -1)))
    if isinstance(space, spaces.Box):
        _check_bounds("actions", rows, space, "If the env received them clipped, apply np.clip first.")
        # Logs often hold the unclipped action, while the env executed the clipped one.
        return rows.clip(space.low, space.high).astype(space.dtype)
    sizes = getattr(space, "n", None) or getattr(space, "nvec", None)
    is_valid = ((rows >= 0) & (rows < sizes) & (rows % 1 == 0)).reshape(len(rows), -1).all(axis=1)
    if not is_valid.all():
        raise ValueError(
            f"The action {rows[is_valid.argmin()]} in row {is_valid.argmin()} is not in {space}."
        )
    return rows.astype(space.dtype)

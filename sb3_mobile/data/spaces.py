"""Encodings between an env's spaces and the flat arrays that the models use."""

from typing import Any

import numpy as np
from gymnasium import spaces


def get_subspaces(space: spaces.Space) -> list[spaces.Space]:
    return list(space.values()) if isinstance(space, spaces.Dict) else [space]


def get_key_columns(space: spaces.Space) -> dict[str, np.ndarray]:
    """The flat column indices of each key of a Dict space."""
    assert isinstance(space, spaces.Dict)
    boundaries = np.cumsum([spaces.flatdim(subspace) for subspace in space.values()])
    return dict(zip(space.keys(), np.split(np.arange(boundaries[-1]), boundaries[:-1]), strict=True))


def compute_column_order(source: spaces.Space, target: spaces.Space) -> np.ndarray:
    """Indices that reorder a flat observation of `source` into the key order of `target`."""
    if not isinstance(source, spaces.Dict) or not isinstance(target, spaces.Dict):
        return np.arange(spaces.flatdim(source))
    columns = get_key_columns(source)
    widths = [
        {key: spaces.flatdim(subspace) for key, subspace in space.items()} for space in (source, target)
    ]
    if widths[0] != widths[1]:
        raise ValueError(f"The observation keys and widths {widths[0]} differ from the env's, {widths[1]}.")
    return np.concatenate([columns[key] for key in target])


def check_spaces(observation_space: spaces.Space, action_space: spaces.Space) -> None:
    """Raise ValueError unless MobILE supports both spaces."""
    for subspace in get_subspaces(observation_space) or [observation_space]:
        if isinstance(subspace, spaces.Discrete | spaces.MultiDiscrete):
            if np.any(subspace.start) or len(subspace.shape or ()) > 1:
                raise ValueError(
                    f"SB3's policies need flat discrete observations that start at 0, but the env has "
                    f"{subspace}. Wrap the env in gymnasium.wrappers.FlattenObservation."
                )
        elif not isinstance(subspace, spaces.Box):
            raise ValueError(
                "MobILE needs Box, Discrete or MultiDiscrete observations, or a Dict of those, but the env "
                f"has {observation_space}. Wrap the env in gymnasium.wrappers.FlattenObservation."
            )
        elif len(subspace.shape) >= 2 and (
            subspace.dtype == np.uint8 or (len(subspace.shape) == 3 and subspace.low.size > 1024)
        ):
            raise ValueError(
                f"MobILE does not learn from images, and the observation {subspace} looks like one. "
                "Give it state vectors, such as positions and velocities."
            )
    create_action_codec(action_space)


def check_matching_spaces(env: Any, observation_space: spaces.Space, action_space: spaces.Space) -> None:
    """Raise ValueError unless `env` has these spaces, apart from Dict key order and discrete dtypes."""
    pairs = {
        "Observation": (observation_space, env.observation_space),
        "Action": (action_space, env.action_space),
    }
    for name, (expected, actual) in pairs.items():
        if _drop_discrete_dtypes(expected) != _drop_discrete_dtypes(actual):
            raise ValueError(f"{name} spaces do not match: the model has {expected}, and the env {actual}.")


def _drop_discrete_dtypes(space: spaces.Space) -> spaces.Space:
    if isinstance(space, spaces.Dict):
        return spaces.Dict({key: _drop_discrete_dtypes(subspace) for key, subspace in space.items()})
    if isinstance(space, spaces.Discrete):
        return spaces.Discrete(int(space.n), start=int(space.start))
    if isinstance(space, spaces.MultiDiscrete):
        return spaces.MultiDiscrete(space.nvec, start=space.start)
    return space


def flatten_observations(space: spaces.Space, observations: Any) -> np.ndarray:
    """One observation, or a batch as a VecEnv gives it, as a new (batch, width) array in the env's units.

    Discrete values become one-hot columns. The dtype is float32 unless the space needs float64.
    """
    if isinstance(space, spaces.Dict):
        return np.hstack(
            [flatten_observations(subspace, observations[key]) for key, subspace in space.items()]
        )
    if isinstance(space, spaces.Discrete | spaces.MultiDiscrete):
        sizes = np.ravel(space.n if isinstance(space, spaces.Discrete) else space.nvec)
        indices = np.reshape(observations, (-1, len(sizes))) - np.ravel(space.start)
        if not (
            is_valid := ((indices >= 0) & (indices < sizes) & (indices == indices.round())).all(axis=1)
        ).all():
            row = is_valid.argmin()
            raise ValueError(f"The observation {indices[row]} in row {row} is not in {space}.")
        return encode_one_hot(indices.astype(np.int64), sizes)
    dtype = np.result_type(space.dtype or np.float32, np.float32)
    return np.array(observations, dtype=dtype).reshape(-1, spaces.flatdim(space))


def encode_one_hot(indices: np.ndarray, sizes: np.ndarray) -> np.ndarray:
    """One one-hot group for each column of `indices`, concatenated."""
    one_hot = np.zeros((len(indices), int(sizes.sum())), np.float32)
    np.put_along_axis(
        one_hot, indices + (np.cumsum(sizes, dtype=np.int64) - sizes.astype(np.int64)), 1, axis=1
    )
    return one_hot


def find_valid_rows(rows: np.ndarray) -> np.ndarray:
    """Whether each row is finite, and free of values such as a sensor's FLT_MAX, whose squares overflow."""
    return (np.abs(rows) < 1e15).all(axis=1)


def make_unbounded_box(width: int, dtype: type[np.floating] = np.float32) -> spaces.Box:
    return spaces.Box(-np.inf, np.inf, (width,), dtype)


def make_zero_actions(space: spaces.Space, count: int) -> np.ndarray:
    """`count` actions of 0, or of the nearest value inside a Box's bounds."""
    actions = np.zeros((count, *(space.shape or ())), space.dtype)
    return actions.clip(space.low, space.high) if isinstance(space, spaces.Box) else actions


def _reshape_actions(actions: np.ndarray, space: spaces.Space, count: int) -> np.ndarray:
    shape = count, *(space.shape or ())
    if actions.size != np.prod(shape) or actions.dtype.kind not in "biuf":
        raise ValueError(
            f"The policy returned {actions.tolist()} for {count} observations, but the env takes {space}."
        )
    return actions.reshape(shape)


class BoxActions:
    """Continuous actions. Their unit form is flat and scaled to [-1, 1]."""

    def __init__(self, space: spaces.Box) -> None:
        if not space.is_bounded() or not np.issubdtype(space.low.dtype, np.floating):
            raise ValueError(
                f"MobILE needs Box actions to be floats with finite bounds, but the env has {space}. "
                "Wrap the env with the bounds that are safe to explore."
            )
        self.space = space
        self.width = space.low.size
        self.unit_space = spaces.Box(-1, 1, (self.width,), np.float32)
        low, high = space.low.ravel().astype(float), space.high.ravel().astype(float)
        self.center = (high + low) / 2
        self.half_range = np.where(high > low, (high - low) / 2, 1.0)

    def normalize_actions(self, actions: np.ndarray) -> np.ndarray:
        return ((actions.reshape(-1, self.width) - self.center) / self.half_range).astype(np.float32)

    def denormalize_actions(self, unit_actions: np.ndarray) -> np.ndarray:
        actions = (self.center + unit_actions * self.half_range).reshape(-1, *self.space.shape)
        return actions.astype(self.space.dtype).clip(self.space.low, self.space.high)

    def conform_actions(self, actions: np.ndarray, count: int) -> np.ndarray:
        """A user's `count` actions in the space's shape and dtype, clipped as SB3 clips them."""
        return (
            _reshape_actions(actions, self.space, count)
            .astype(self.space.dtype)
            .clip(self.space.low, self.space.high)
        )

    def encode_features(self, actions: np.ndarray) -> np.ndarray:
        return self.normalize_actions(actions)

    def select_actions(self, outputs: np.ndarray) -> np.ndarray:
        """Return unclipped `outputs`: as in the planner, noise is added before clipping."""
        return outputs

    def sample_actions(self, count: int, max_noise: float, rng: np.random.Generator) -> np.ndarray:
        """Env actions, uniform within `max_noise` of the center."""
        return self.denormalize_actions(min(max_noise, 1) * rng.uniform(-1, 1, (count, self.width)))

    def add_noise(
        self, unit_actions: np.ndarray, noise: np.ndarray, max_noise: float, rng: np.random.Generator
    ) -> np.ndarray:
        """Env actions: `unit_actions` plus Gaussian noise of std `noise`, which `max_noise` bounds."""
        return self.denormalize_actions(
            unit_actions
            + (noise[:, None] * rng.standard_normal(unit_actions.shape)).clip(-max_noise, max_noise)
        )


class DiscreteActions:
    """Discrete and MultiDiscrete actions. Their unit form has one column for each action dimension."""

    def __init__(self, space: spaces.Discrete | spaces.MultiDiscrete) -> None:
        self.sizes = np.atleast_1d(space.n if isinstance(space, spaces.Discrete) else space.nvec)
        if np.any(space.start) or self.sizes.ndim > 1:
            raise ValueError(
                f"SB3's policies need flat discrete actions that start at 0, but the env has {space}. "
                "Convert them with a gymnasium.ActionWrapper."
            )
        self.space = self.unit_space = space
        self.width = int(self.sizes.sum())

    def normalize_actions(self, actions: np.ndarray) -> np.ndarray:
        return actions.reshape(-1, len(self.sizes)).astype(np.int64)

    def denormalize_actions(self, unit_actions: np.ndarray) -> np.ndarray:
        return unit_actions.reshape(-1, *self.space.shape or ()).astype(self.space.dtype)

    def encode_features(self, actions: np.ndarray) -> np.ndarray:
        return encode_one_hot(self.normalize_actions(actions), self.sizes)

    def conform_actions(self, actions: np.ndarray, count: int) -> np.ndarray:
        """A user's `count` actions in the space's shape and dtype."""
        actions = _reshape_actions(actions, self.space, count)
        if not ((actions >= 0) & (actions < self.sizes) & (actions % 1 == 0)).all():
            raise ValueError(f"The policy returned {actions.tolist()}, which is not in {self.space}.")
        return actions.astype(self.space.dtype)

    def select_actions(self, outputs: np.ndarray) -> np.ndarray:
        """Return the argmax of each group of logits."""
        groups = np.split(outputs, np.cumsum(self.sizes)[:-1], axis=1)
        return np.stack([group.argmax(axis=1) for group in groups], axis=1)

    def sample_actions(self, count: int, max_noise: float, rng: np.random.Generator) -> np.ndarray:
        """Env actions, uniform for any `max_noise`: discrete actions have no magnitude."""
        return self.denormalize_actions(rng.integers(self.sizes, size=(count, len(self.sizes))))

    def add_noise(
        self, unit_actions: np.ndarray, noise: np.ndarray, max_noise: float, rng: np.random.Generator
    ) -> np.ndarray:
        """Env actions: each dimension is resampled with probability `noise`, at most `max_noise`."""
        is_resampled = rng.random(unit_actions.shape) < np.minimum(noise, max_noise)[:, None]
        return self.denormalize_actions(
            np.where(is_resampled, rng.integers(self.sizes, size=unit_actions.shape), unit_actions)
        )


ActionCodec = BoxActions | DiscreteActions


def create_action_codec(space: spaces.Space) -> ActionCodec:
    if isinstance(space, spaces.Box):
        return BoxActions(space)
    if isinstance(space, spaces.Discrete | spaces.MultiDiscrete):
        return DiscreteActions(space)
    raise ValueError(f"MobILE needs Box, Discrete or MultiDiscrete actions, but the env has {space}.")

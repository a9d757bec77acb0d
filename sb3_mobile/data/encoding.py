"""The conversion between raw flat observations and the float32 states that the models use."""

from dataclasses import dataclass, replace

import numpy as np
from gymnasium import spaces

from sb3_mobile.data.transitions import StatePairs

# Above this ratio of mean to standard deviation, float32 resolves under 1/2000 of a standard deviation.
MAX_OFFSET_RATIO = 4096
# An expert often holds a cosine or a quaternion near 1, which must not trigger a conversion.
MAX_UNIT_OFFSET_RATIO = 100_000
# Magnitudes outside this range reach the models' absolute tolerances.
MIN_MAGNITUDE, MAX_MAGNITUDE = 1e-5, 1e6
ROUNDING_ERROR_RATIO = 1e-13
STATE_FIELDS = "states", "next_states", "previous_states"


@dataclass(frozen=True)
class StateEncoder:
    """state = (raw - offset) / scale, computed in float64. Both arrays have shape (width,)."""

    offset: np.ndarray
    scale: np.ndarray

    @staticmethod
    def create_identity(width: int) -> StateEncoder:
        return StateEncoder(np.zeros(width), np.ones(width))

    @property
    def is_identity(self) -> bool:
        return not self.offset.any() and bool((self.scale == 1).all())

    def select_columns(self, indices: np.ndarray | slice) -> StateEncoder:
        return StateEncoder(self.offset[indices], self.scale[indices])

    def normalize_rows(self, raw: np.ndarray) -> np.ndarray:
        """`encode_states` without the cast to float32."""
        return raw if self.is_identity else (raw - self.offset) / self.scale

    def encode_states(self, raw: np.ndarray) -> np.ndarray:
        with np.errstate(over="ignore"):  # Callers reject the resulting infinity.
            return self.normalize_rows(raw).astype(np.float32)

    def decode_states(self, states: np.ndarray) -> np.ndarray:
        return states if self.is_identity else self.offset + self.scale * states

    def decode_batch[Batch: StatePairs](self, batch: Batch) -> Batch:
        fields = vars(batch)
        return replace(
            batch, **{name: self.decode_states(fields[name]) for name in STATE_FIELDS if name in fields}
        )


def fit_state_encoder(
    space: spaces.Space, expert_rows: np.ndarray, observed: list[int], reset_state: np.ndarray
) -> StateEncoder:
    """Standardize the coordinates that float32 cannot represent as they are. The others are unchanged.

    :param expert_rows: the demonstrations' consecutive raw rows, which hold the `observed` coordinates
    :param reset_state: one raw flat observation, the only data on the other coordinates
    """
    mean, magnitude = np.nan_to_num(reset_state).astype(float), np.zeros(len(reset_state))
    std = np.zeros(len(reset_state))
    mean[observed], std[observed], magnitude[observed] = _compute_statistics(expert_rows)
    is_float64 = _get_float64_mask(space)
    is_varying = std > 0
    has_extreme_scale = is_varying & ((magnitude < MIN_MAGNITUDE) | (std > MAX_MAGNITUDE))
    # A coordinate without statistics is assumed to share the units of the others, if they are all extreme.
    shares_scale = is_varying.any() and has_extreme_scale[is_varying].all()
    scale = np.where(is_varying, std, np.quantile(std[is_varying], 0.5) if shares_scale else 1.0)
    max_ratio = np.where(np.abs(mean) <= 1, MAX_UNIT_OFFSET_RATIO, MAX_OFFSET_RATIO)
    has_large_offset = (np.abs(mean) / max_ratio > scale) & (is_float64 | (np.abs(mean) > MAX_OFFSET_RATIO))
    _check_env_precision(expert_rows, observed, has_large_offset & is_varying & ~is_float64, mean, std)
    is_converted = has_extreme_scale | has_large_offset | (shares_scale & is_float64)
    return StateEncoder(np.where(is_converted, mean, 0.0), np.where(is_converted, scale, 1.0))


def _compute_statistics(rows: np.ndarray) -> tuple[np.ndarray, np.ndarray, np.ndarray]:
    """Each column's mean, standard deviation (0 if it is only rounding error) and largest magnitude."""
    magnitude = np.abs(rows).max(axis=0).astype(float)
    divisor = np.where(magnitude > 0, magnitude, 1.0)  # Squares of raw values can overflow or underflow.
    unit_rows = rows / divisor
    unit_rows -= (first_row := unit_rows[0].copy())
    std = unit_rows.std(axis=0) * divisor
    # Rounding error around zero is as small as a signal in tiny units, but uncorrelated in time.
    is_uncorrelated = np.diff(unit_rows, axis=0).std(axis=0) * divisor > std
    is_rounding_error = (std <= 4 * np.finfo(float).eps * magnitude) | (
        is_uncorrelated & (std < ROUNDING_ERROR_RATIO * min(1.0, std.max()))
    )
    return (first_row + unit_rows.mean(axis=0)) * divisor, np.where(is_rounding_error, 0.0, std), magnitude


def _get_float64_mask(space: spaces.Space) -> np.ndarray:
    """Whether each flat coordinate has a dtype that float32 does not hold exactly."""
    if isinstance(space, spaces.Dict):
        return np.concatenate([_get_float64_mask(subspace) for subspace in space.values()])
    needs_float64 = isinstance(space, spaces.Box) and np.result_type(space.low, np.float32) != np.float32
    return np.full(spaces.flatdim(space), needs_float64)


def _check_env_precision(
    expert_rows: np.ndarray, observed: list[int], needs_check: np.ndarray, mean: np.ndarray, std: np.ndarray
) -> None:
    """Reject a float32 observation space that rounds away variation which the demonstrations contain."""
    for column, index in enumerate(observed):
        if not needs_check[index]:
            continue
        values = expert_rows[:, column]
        if (error := np.abs(values - values.astype(np.float32)).max()) > std[index] / 100:
            raise ValueError(
                f"Coordinate {index} has mean {mean[index]:.4g} and standard deviation {std[index]:.4g} in "
                f"the demonstrations, but the env's float32 observation space rounds it by up to "
                f"{error:.4g}. Declare the space with dtype=np.float64."
            )

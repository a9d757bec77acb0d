"""The `state_constraints` argument."""

from collections.abc import Callable, Mapping
from numbers import Integral

import numpy as np

type ConstraintSource = (
    Mapping[int | str, tuple[float | None, float | None]] | Callable[[np.ndarray], np.ndarray]
)


class StateConstraints:
    """:param name_indices: the flat observation index of each of the demonstrations' column names"""

    def __init__(self, source: ConstraintSource, width: int, name_indices: Mapping[str, int]) -> None:
        self._function = source if callable(source) else None
        self._low, self._high = np.full(width, -np.inf), np.full(width, np.inf)
        if callable(source):
            return
        if not isinstance(source, Mapping):
            raise TypeError(
                f"state_constraints must be a dict of (low, high) bounds or a function, not {source!r}."
            )
        for key, bounds in source.items():
            index = name_indices.get(key) if isinstance(key, str) else key
            if not isinstance(index, Integral) or not 0 <= index < width:
                raise ValueError(
                    f"state_constraints names {key!r}; expected an index from 0 to {width - 1}, or one of "
                    f"the demonstrations' column names, {list(name_indices)}."
                )
            if np.shape(bounds) != (2,):
                raise ValueError(f"state_constraints[{key!r}] is {bounds!r}; expected (low, high).")
            low, high = (
                (-np.inf if bounds[0] is None else bounds[0]),
                (np.inf if bounds[1] is None else bounds[1]),
            )
            self._low[index], self._high[index] = (
                np.maximum(low, self._low[index]),
                np.minimum(high, self._high[index]),
            )
            if not self._low[index] < self._high[index]:
                raise ValueError(f"state_constraints[{key!r}] is {bounds!r}; expected low below high.")

    def resolve_source(self) -> ConstraintSource:
        """Return the constraints by index, which stays valid if the demonstrations are replaced."""
        indices = np.flatnonzero(np.isfinite(self._low) | np.isfinite(self._high)).tolist()
        return self._function or {
            index: (float(self._low[index]), float(self._high[index])) for index in indices
        }

    def find_violations(self, states: np.ndarray) -> np.ndarray:
        """Return whether each raw state (n, width) is outside the constraints. NaN is."""
        if self._function is None:
            return ~((states >= self._low) & (states <= self._high)).all(axis=1)
        is_allowed = np.asarray(self._function(states))
        if is_allowed.shape != (len(states),) or is_allowed.dtype != bool:
            raise ValueError(
                f"state_constraints returned {is_allowed.dtype} values of shape {is_allowed.shape} for "
                f"states of shape {states.shape}; expected a boolean for each, true where it is allowed."
            )
        return ~is_allowed | np.isnan(states).any(axis=1)

"""The policies that the trainer returns. They have SB3's `predict`, and their files hold no code."""

import hashlib
import warnings
from abc import ABC, abstractmethod
from collections.abc import Mapping, Sequence
from typing import Any, ClassVar

import numpy as np

from sb3_mobile.data.files import PathLike, read_archive, write_archive
from sb3_mobile.pac.migrations import migrate_policy_from_version_1
from sb3_mobile.pac.real_system import Actor

KIND, VERSION = "PAC policy", 2
# Distinguishes an omitted `state` from `state=None`, which declares the start of an episode.
OMITTED: Any = object()


class PACPolicy(ABC):
    _types: ClassVar[dict[str, type[PACPolicy]]] = {}

    def __init_subclass__(cls) -> None:
        PACPolicy._types[cls.__name__] = cls

    @abstractmethod
    def predict(
        self,
        observation: Any,
        state: Any = None,
        episode_start: np.ndarray | None = None,
        deterministic: bool = True,
    ) -> tuple[Any, Any]:
        """The action, and the `state` to pass with the next observation."""

    @abstractmethod
    def create_actor(self) -> Actor: ...

    @abstractmethod
    def _get_arrays(self) -> dict[str, np.ndarray]:
        """The numbers that decide its actions."""

    def _encode_header(self, arrays: dict[str, np.ndarray]) -> dict[str, Any]:
        """What else `_build_from_parts` needs. It may add to `arrays`."""
        return {}

    @classmethod
    @abstractmethod
    def _build_from_parts(
        cls, header: dict[str, Any], arrays: Mapping[str, np.ndarray], classes: Sequence[type]
    ) -> PACPolicy: ...

    def to_parts(self) -> tuple[dict[str, Any], dict[str, np.ndarray]]:
        arrays = self._get_arrays()
        return {"type": type(self).__name__, **self._encode_header(arrays)}, arrays

    @staticmethod
    def from_parts(
        header: dict[str, Any], arrays: dict[str, np.ndarray], version: int, classes: Sequence[type]
    ) -> PACPolicy:
        if version == 1:
            migrate_policy_from_version_1(header, arrays)
        return PACPolicy._types[header["type"]]._build_from_parts(header, arrays, classes)

    def compute_fingerprint(self) -> str:
        content = b"".join(array.tobytes() for array in self._get_arrays().values())
        return hashlib.sha256(content).hexdigest()[:16]

    def save(self, path: PathLike) -> None:
        write_archive(path, KIND, VERSION, *self.to_parts())

    @staticmethod
    def load(path: PathLike, classes: Sequence[type] = ()) -> PACPolicy:
        """`classes` are your own policy, extractor or activation classes, if the network used any."""
        return PACPolicy.from_parts(*read_archive(path, KIND, VERSION), classes)


class TablePolicy(PACPolicy):
    """An action for each step and state. Like a recurrent SB3 policy, it keeps the step index in `state`."""

    def __init__(self, actions: np.ndarray, start_states: np.ndarray) -> None:
        self.actions = actions
        """(horizon, states). Past the horizon, the last step's actions are repeated."""
        self.start_states = start_states
        self._is_time_dependent = (actions != actions[0]).any(axis=0)
        self._last_call_had_no_state = False

    def predict(
        self,
        observation: Any,
        state: Any = OMITTED,
        episode_start: np.ndarray | None = None,
        deterministic: bool = True,
    ) -> tuple[Any, tuple[np.ndarray]]:
        """`state` is what the last call returned, None at the start of an episode, or the step index."""
        horizon, n_states = self.actions.shape
        states = np.asarray(observation)
        if states.dtype.kind not in "iu" or ((states < 0) | (states >= n_states)).any():
            raise ValueError(f"Observations must be integers from 0 to {n_states - 1}, not {observation!r}.")
        has_no_state = state is None or state is OMITTED
        if has_no_state:
            self._check_episode_start(states, state, episode_start)
            state = 0
        self._last_call_had_no_state = has_no_state
        steps = np.asarray(state[0] if isinstance(state, tuple) else state)
        if steps.dtype.kind not in "iu" or (steps < 0).any():
            raise ValueError(f"state must be what predict returned, or a step index, not {state!r}.")
        if episode_start is not None:
            steps = np.where(np.reshape(episode_start, states.shape), 0, steps)
        # A scalar, not a 0-d array, for one observation: the toy-text envs use the action as a key.
        return self.actions[np.minimum(steps, horizon - 1), states], (steps + np.ones(states.shape, int),)

    def _check_episode_start(self, states: np.ndarray, state: Any, episode_start: np.ndarray | None) -> None:
        """Raise or warn if, without a step index, the action for step 0 may be wrong."""
        if not self._is_time_dependent.any() or (episode_start is not None and np.all(episode_start)):
            return
        is_ambiguous = self._is_time_dependent[states].any()
        message = (
            f"This policy depends on the step index, which is unknown for the observation {states}. "
            "Start each episode with state=0, and pass back what predict returns, as in "
            "`action, state = policy.predict(observation, state)`."
        )
        if (
            episode_start is not None
            or not self.start_states[states].all()
            or (is_ambiguous and state is OMITTED)
        ):
            raise ValueError(message)
        if is_ambiguous and self._last_call_had_no_state:
            # Consecutive calls with state=None are correct only if the last episode had one step.
            warnings.warn(f"{message} Assuming step 0.", stacklevel=3)

    def create_actor(self) -> Actor:
        return lambda observation, step: int(self.actions[step, int(observation)])

    def _get_arrays(self) -> dict[str, np.ndarray]:
        return {"actions": self.actions, "start_states": self.start_states}

    @classmethod
    def _build_from_parts(
        cls, header: dict[str, Any], arrays: Mapping[str, np.ndarray], classes: Sequence[type]
    ) -> TablePolicy:
        return cls(arrays["actions"], arrays["start_states"])

"""The interfaces of a dynamics model and of a termination model."""

from typing import Protocol

import numpy as np

from sb3_mobile.data.transitions import Transitions


class Dynamics(Protocol):
    """A model that also has `predict_tensors`, which is `predict` on torch tensors, is differentiated."""

    def fit(self, replay: Transitions) -> None:
        """Learn from the real steps so far. Called once a round."""

    def predict(
        self, states: np.ndarray, actions: np.ndarray, previous_states: np.ndarray
    ) -> tuple[np.ndarray, np.ndarray]:
        """Sample next states (n, width), and return them with uncertainties (n,) on any scale.

        States are flat and in the env's units; actions are a batch of the env's own. `previous_states`
        came one step before `states` (or equal them, at a start). A model may ignore them.
        """


class Termination(Protocol):
    """Any callable. If it also has `fit(replay)`, that is called once a round."""

    def __call__(self, states: np.ndarray, /) -> np.ndarray:
        """Whether an episode terminates at each of the states (n, width), as (n,) booleans."""

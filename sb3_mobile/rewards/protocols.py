"""The interfaces of a discriminator and of a bonus."""

from typing import Protocol

import numpy as np

from sb3_mobile.data.transitions import ImaginedSteps, StatePairs


class Discriminator(Protocol):
    """One that also has `reward_tensors(states, next_states)`, on torch tensors, is differentiated."""

    def update(self, expert: StatePairs, learner: StatePairs) -> None:
        """Learn to distinguish the two. Called before each of the planner's updates."""

    def reward(self, pairs: StatePairs) -> np.ndarray:
        """(n,) in [0, 1]: high where the expert's state density exceeds the learner's."""


class Bonus(Protocol):
    """One that also has `reward_tensors(states, next_states, uncertainty)` is differentiated."""

    def update(self, steps: ImaginedSteps) -> None:
        """Set the scale, from the newly fitted model's predictions on real steps. Called once a round."""

    def reward(self, steps: ImaginedSteps) -> np.ndarray:
        """(n,) in [0, 1]: high where the model is most uncertain."""

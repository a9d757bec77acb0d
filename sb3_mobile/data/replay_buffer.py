"""The store of real steps."""

from dataclasses import replace
from typing import Any

from sb3_mobile.data.transitions import Transitions


class ReplayBuffer:
    """The latest `capacity` real steps. Added experience has negative episode indices."""

    def __init__(self, capacity: int) -> None:
        self.capacity = capacity
        self._batches: list[Transitions] = []

    def append_steps(self, steps: Transitions) -> None:
        self._batches.append(steps)

    def prepend_steps(self, steps: Transitions) -> None:
        """Store steps as the oldest, so that the newest still show what the learner does now."""
        if len(self) + len(steps) > self.capacity:
            raise ValueError(
                f"The replay holds {len(self)} of at most {self.capacity} steps, so {len(steps)} more don't "
                "fit. Raise RoundConfig's replay_size; load() takes a new config too."
            )
        lowest_index = min((batch.episode_indices.min(initial=0) for batch in self._batches), default=0)
        indices = steps.episode_indices - steps.episode_indices.max() + lowest_index - 1
        self._batches.insert(0, replace(steps, episode_indices=indices))

    def __len__(self) -> int:
        return min(self.capacity, sum(map(len, self._batches)))

    @property
    def transitions(self) -> Transitions:
        if len(self._batches) > 1 or len(self._batches[0]) > self.capacity:
            self._batches = [Transitions.join(self._batches)[-self.capacity :]]
        return self._batches[0]

    def get_latest_steps(self, count: int) -> Transitions:
        """`transitions[-count:]`, without copying the older steps."""
        count = min(count, self.capacity)
        if len(self._batches) > 2:
            self._batches[1:] = [Transitions.join(self._batches[1:])]
        return Transitions.join([batch[-count:] for batch in self._batches])[-count:]

    def state_dict(self) -> dict[str, Any]:
        return dict(vars(self.transitions)) if self._batches else {}

    def load_state_dict(self, state: dict[str, Any]) -> None:
        self._batches = [Transitions(**state)] if state else []

"""Whole episodes from a collector's steps, for scoring."""

from collections import deque
from collections.abc import Callable, Iterator
from dataclasses import dataclass, field

import numpy as np

from sb3_mobile.assessment.measurement import ObservedEpisode
from sb3_mobile.data.collector import Collector

# The steps of each baseline: one round of random actions, and the start of one episode of the zero action.
BASELINE_STEP_COUNT = 500


@dataclass
class _Recording:
    controller: str
    max_step_count: int
    states: list[np.ndarray] = field(default_factory=list)
    terminated: bool | None = None
    """None until the recording has ended."""
    has_intervention: bool = False


class EpisodeRecorder:
    """Records episodes in some copies of the env, each under the name of the controller that acts in it.

    They are returned in the order of their starts. By their ends, short episodes would be overrepresented.
    """

    def __init__(self, collector: Collector, observed: np.ndarray | slice) -> None:
        self._collector, self._observed = collector, observed
        self._active: dict[int, _Recording] = {}
        self._queue: deque[_Recording] = deque()

    def __len__(self) -> int:
        return len(self._queue)

    def list_env_indices(self, controller: str) -> list[int]:
        return [index for index, recording in self._active.items() if recording.controller == controller]

    def list_starting_envs(self) -> list[int]:
        return [
            index
            for index in np.flatnonzero(self._collector.episode_step_indices == 0).tolist()
            if index not in self._active
        ]

    def start_episode(self, env_index: int, controller: str, max_step_count: int) -> None:
        self._queue.append(_Recording(controller, max_step_count))
        self._active[env_index] = self._queue[-1]

    def record_step(self, dones: np.ndarray) -> None:
        """Call after each of the collector's steps."""
        steps = self._collector.last_steps
        for index, recording in list(self._active.items()):
            if not recording.states:
                recording.states.append(steps.states[index].copy())
            recording.states.append(steps.next_states[index].copy())
            if self._collector.interventions[index]:
                self._active.pop(index).terminated = recording.has_intervention = True
            elif dones[index] or len(recording.states) > recording.max_step_count:
                self._active.pop(index).terminated = bool(steps.terminated[index])

    def end_episodes(self, controller: str, terminated: bool) -> None:
        for index in self.list_env_indices(controller):
            self._active.pop(index).terminated = terminated

    def discard_episodes(self) -> None:
        self._active.clear()
        self._queue.clear()

    def pop_finished(self) -> Iterator[tuple[str, ObservedEpisode]]:
        while self._queue and self._queue[0].terminated is not None:
            recording = self._queue.popleft()
            if recording.states:
                states = self._collector.encoder.decode_states(np.array(recording.states))[:, self._observed]
                yield (
                    recording.controller,
                    ObservedEpisode(states, bool(recording.terminated), recording.has_intervention),
                )


def generate_episodes(
    collector: Collector, act: Callable[[np.ndarray], np.ndarray], observed: np.ndarray | slice, horizon: int
) -> Iterator[ObservedEpisode]:
    """Yield episodes of at most `horizon` steps from every copy of the env, without end."""
    recorder = EpisodeRecorder(collector, observed)
    collector.restart_episodes()
    while True:
        if not len(recorder) and not recorder.list_starting_envs():
            collector.restart_episodes()
        for env_index in recorder.list_starting_envs():
            recorder.start_episode(env_index, "", horizon)
        recorder.record_step(collector.step_envs(act(collector.states))["dones"])
        yield from (episode for _, episode in recorder.pop_finished())

"""Measures episodes, and for calibration held-out demonstrations and baselines, in unit-free terms."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass, replace
from typing import NamedTuple

import numpy as np

from sb3_mobile.assessment.deviations import SAMPLE_COUNT, OutcomeFeatures, PathDeviation, PathReference
from sb3_mobile.assessment.indicators import IndicatorFilter

MAX_DEMONSTRATIONS, FOLD_COUNT = 60, 5
# A slower policy gets this many times the longest demonstration's steps to finish.
HORIZON_FACTOR = 2
# Without a time limit, longer demonstrations are logs of a continuing task, and are cut to this horizon.
MAX_EPISODIC_LENGTH, CONTINUING_HORIZON = 10_000, 2_000
RANDOM, ZERO, STATIONARY = "random actions", "the zero action", "staying at the start"


class ObservedEpisode(NamedTuple):
    states: np.ndarray
    """(T + 1, width), in the demonstrations' units and column order."""
    terminated: bool
    has_intervention: bool = False
    """Whether the safety filter ended or overrode the episode. It is then cut there, as terminated."""


@dataclass(frozen=True)
class Measurement:
    step_count: int
    terminated: bool
    outcome: np.ndarray
    tracking: np.ndarray
    moments: np.ndarray
    path: PathDeviation
    """These four are what `OutcomeFeatures` and `PathReference` return."""
    start: Mapping[str, np.ndarray]
    """For outcome, tracking and moments, the deviations (features,) had the episode stayed at its start."""
    constant_changes: np.ndarray | None = None
    """(width,) the range of each coordinate that no demonstration or random episode changes, and else 0."""


def compute_horizon(demonstrations: Sequence[np.ndarray], time_limit: int | None) -> int:
    """Return the most steps of an episode that are assessed."""
    longest = max(map(len, demonstrations)) - 1
    if time_limit is not None:
        return min(time_limit, HORIZON_FACTOR * longest)
    return HORIZON_FACTOR * longest if longest <= MAX_EPISODIC_LENGTH else CONTINUING_HORIZON


class EpisodeMeter:
    """Measures episodes against the demonstrations.

    :param baselines: real episodes under the keys `RANDOM` and `ZERO`; either may be absent
    """

    def __init__(
        self,
        demonstrations: Sequence[np.ndarray],
        baselines: Mapping[str, Sequence[ObservedEpisode]],
        time_limit: int | None,
    ) -> None:
        self.horizon = compute_horizon(demonstrations, time_limit)
        episodes = _cut_to_horizon(demonstrations, self.horizon)
        self.expert_step_counts = np.array([len(episode) - 1 for episode in episodes])
        self.expert_reaches_time_limit = bool(
            time_limit and np.median(self.expert_step_counts) >= 0.9 * time_limit
        )
        # Equal lengths show a time limit that the env applies itself, or that the recordings had.
        has_equal_lengths = len(episodes) > 1 and not np.ptp(self.expert_step_counts)
        self.min_safe_step_count = (
            self.horizon if self.expert_reaches_time_limit else self.expert_step_counts[0] * has_equal_lengths
        )
        """Terminating in fewer steps is a failure."""
        rows = np.concatenate(episodes, dtype=np.float64)
        random_rows = [episode.states for episode in baselines.get(RANDOM, ())]
        self._center = rows[0]
        self.scale = np.hypot(_compute_std(rows), _compute_std(np.concatenate(random_rows or [rows[:1]])))
        self._is_constant = (self.scale == 0) & bool(random_rows)

        standardized = list(map(self._standardize, episodes))
        self._indicators = IndicatorFilter(standardized)
        standardized = list(map(self._indicators.debounce_states, standardized))
        self.features, self._path = OutcomeFeatures(standardized), PathReference(standardized)
        self.held_out = _measure_held_out(standardized)
        self.baselines = {
            name: list(map(self.measure_episode, each)) for name, each in baselines.items() if each
        }
        self.baselines[STATIONARY] = [self._measure(episode[[0, 0]], False) for episode in standardized]
        shortcuts = (np.linspace(episode[0], episode[-1], SAMPLE_COUNT) for episode in standardized)
        self.shortcut_offset = float(np.mean([self._path.measure_path(each).offset for each in shortcuts]))
        """The path offset of straight lines from the demonstrations' first states to their last."""

    def measure_episode(self, episode: ObservedEpisode) -> Measurement:
        terminated = episode.terminated and len(episode.states) - 1 <= self.horizon
        states = episode.states[: self.horizon + 1]
        changes = np.where(self._is_constant, np.ptp(states, axis=0), 0)
        states = self._indicators.debounce_states(self._standardize(states))
        return replace(self._measure(states, terminated), constant_changes=changes)

    def _measure(self, states: np.ndarray, terminated: bool) -> Measurement:
        return _measure_states(states, terminated, self.features, self._path)

    def _standardize(self, states: np.ndarray) -> np.ndarray:
        """A coordinate that neither the expert nor random actions change becomes 0."""
        return (states - self._center) / np.where(self.scale > 0, self.scale, np.inf)


def _compute_std(rows: np.ndarray) -> np.ndarray:
    """Exactly 0 for a constant column, and without overflow at any scale."""
    ranges = np.ptp(rows.astype(np.float64), axis=0)
    return ((rows - rows[0]) / np.where(ranges > 0, ranges, 1)).std(axis=0) * ranges


def _cut_to_horizon(demonstrations: Sequence[np.ndarray], horizon: int) -> list[np.ndarray]:
    episodes = [
        episode[start : start + horizon + 1]
        for episode in demonstrations
        for start in range(0, max(1, len(episode) - horizon), horizon)
    ]
    indices = np.linspace(0, len(episodes) - 1, min(len(episodes), MAX_DEMONSTRATIONS)).astype(int)
    return [episodes[index] for index in indices]


def _measure_states(
    states: np.ndarray, terminated: bool, features: OutcomeFeatures, path: PathReference
) -> Measurement:
    def measure_parts(rows: np.ndarray) -> dict[str, np.ndarray]:
        return {
            "outcome": features.measure_outcome(rows),
            "tracking": features.measure_tracking(rows),
            "moments": features.measure_moments(rows),
        }

    start = {part: deviations[-1] for part, deviations in measure_parts(states[[0, 0]]).items()}
    outcome, tracking, moments = measure_parts(states).values()
    return Measurement(
        len(states) - 1, terminated, outcome, tracking, moments, path.measure_path(states), start
    )


def _measure_held_out(episodes: list[np.ndarray]) -> list[Measurement]:
    """Measure each demonstration against those of the other folds. A single one is its own reference."""
    measurements = []
    for fold in range(min(FOLD_COUNT, len(episodes))):
        others = [episode for index, episode in enumerate(episodes) if index % FOLD_COUNT != fold] or episodes
        features, path = OutcomeFeatures(others), PathReference(others)
        measurements += [_measure_states(each, False, features, path) for each in episodes[fold::FOLD_COUNT]]
    return measurements

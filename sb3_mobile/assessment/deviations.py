"""How far an episode is from what the demonstrations have in common. Inputs are standardized states."""

from collections.abc import Sequence
from typing import NamedTuple

import numpy as np
import torch

SAMPLE_COUNT = 120
# The outcome is sought in windows of a sixth of the episode's last 30%.
FINAL_FRACTION, WINDOW_SAMPLES, WINDOW_STRIDE = 0.3, 20, 10
MIN_EXPLAINED_VARIANCE, MIN_EPISODES_FOR_RELATIONS, RIDGE = 0.8, 3, 1e-4
# Several regressors on one row per episode fit by chance more easily.
MIN_SETTING_VARIANCE = 0.97
# The path is compared in segments of a tenth of the episode, between the start and the outcome.
SEGMENT_COUNT, PATH_SEGMENTS = 10, range(2, 7)
MAX_REFERENCE_STATES = 3000


def resample_rows(rows: np.ndarray, count: int = SAMPLE_COUNT) -> np.ndarray:
    return rows[np.linspace(0, len(rows) - 1, count).round().astype(int)]


def resample_final_part(episode: np.ndarray) -> np.ndarray:
    return resample_rows(episode[-max(1, round(FINAL_FRACTION * (len(episode) - 1))) :])


class OutcomeFeatures:
    """What the expert's final states satisfy: each coordinate's value, and its linear relation to others.

    Feature j < width is coordinate j. Feature width + j is coordinate j minus its prediction, as a level
    minus its set point. Only those in `is_valid` describe a relation.
    """

    def __init__(self, episodes: Sequence[np.ndarray]) -> None:
        final_parts = np.stack([resample_final_part(episode) for episode in episodes])
        # A set point can change within the final part, and a gait shows only over several windows.
        last, whole = _fit_partners(final_parts[:, -WINDOW_SAMPLES:]), _fit_partners(final_parts)
        partners, slopes, explained = (
            np.where(last[2] > whole[2], *options) for options in zip(last, whole, strict=True)
        )
        has_relation = (explained > MIN_EXPLAINED_VARIANCE) & (len(episodes) >= MIN_EPISODES_FOR_RELATIONS)
        self._coefficients = np.eye(len(slopes))[:, partners] * slopes
        coefficients, explained = _fit_settings(episodes, final_parts[:, -WINDOW_SAMPLES:].mean(axis=1))
        uses_settings = ~has_relation & (explained > MIN_SETTING_VARIANCE)
        self._coefficients[:, uses_settings] = coefficients[:, uses_settings]
        self.partner_indices = np.abs(self._coefficients).argmax(axis=0)
        self._norms = np.hypot(1, np.linalg.norm(self._coefficients, axis=0))
        self.is_valid = np.append(np.ones_like(has_relation), has_relation | uses_settings)
        features = self._compute_features(final_parts)
        self._outcome_values = np.median(features[:, -WINDOW_SAMPLES:], axis=(0, 1))
        self._steady_values = np.median(features, axis=(0, 1))
        self._moments = _compute_moments(final_parts).mean(axis=0)

    @property
    def coordinate_factors(self) -> np.ndarray:
        """Each feature's deviation times this is a deviation of its own coordinate."""
        return np.append(np.ones_like(self._norms), self._norms)

    def measure_outcome(self, episode: np.ndarray) -> np.ndarray:
        """Return the mean absolute deviations (windows, features). The last window ends the episode."""
        deviations = np.abs(self._compute_features(resample_final_part(episode)) - self._outcome_values)
        starts = range(0, SAMPLE_COUNT - WINDOW_SAMPLES + 1, WINDOW_STRIDE)
        return np.stack([deviations[start : start + WINDOW_SAMPLES].mean(axis=0) for start in starts])

    def measure_tracking(self, episode: np.ndarray) -> np.ndarray:
        """Return the mean absolute deviations (1, features) over the whole episode."""
        deviations = np.abs(self._compute_features(resample_rows(episode)) - self._steady_values)
        return deviations.mean(axis=0, keepdims=True)

    def measure_moments(self, episode: np.ndarray) -> np.ndarray:
        """Return how far the final part's means, then its stds, are from the expert's: (1, 2 * width).

        These show a gait that is slower or smaller than the expert's, though inside its range.
        """
        return np.abs(_compute_moments(resample_final_part(episode)) - self._moments)[None]

    def _compute_features(self, states: np.ndarray) -> np.ndarray:
        residuals = (states - states @ self._coefficients) / self._norms
        return np.concatenate([states, residuals], axis=-1)


def _compute_moments(states: np.ndarray) -> np.ndarray:
    return np.concatenate([states.mean(axis=-2), states.std(axis=-2)], axis=-1)


def _fit_partners(episodes: np.ndarray) -> tuple[np.ndarray, np.ndarray, np.ndarray]:
    """For each coordinate, the one that best predicts it, the slope, and the explained variance."""
    rows = episodes.reshape(-1, episodes.shape[-1])
    rows = rows - rows.mean(axis=0)
    covariance = rows.T @ rows / len(rows)
    variances = covariance.diagonal() + RIDGE
    explained = covariance**2 / np.outer(variances, variances)
    np.fill_diagonal(explained, 0)
    indices, partners = np.arange(len(variances)), explained.argmax(axis=1)
    return partners, covariance[indices, partners] / variances[partners], explained[indices, partners]


def _fit_settings(episodes: Sequence[np.ndarray], outcomes: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
    """Regress `outcomes` (episodes, width) on the columns that are constant in each episode, such as a goal.

    Returns the coefficients (width, width), and the explained variance adjusted for their number.
    """
    is_setting = np.all([np.ptp(episode, axis=0) == 0 for episode in episodes], axis=0)
    outcomes = outcomes - outcomes.mean(axis=0)
    coefficients = np.zeros((len(is_setting), len(is_setting)))
    coefficients[is_setting], _, rank, _ = np.linalg.lstsq(outcomes[:, is_setting], outcomes, rcond=RIDGE)
    if (degrees_of_freedom := len(outcomes) - 1 - rank) < MIN_EPISODES_FOR_RELATIONS:
        return coefficients, np.zeros(len(is_setting))
    residual_variances = np.square(outcomes - outcomes @ coefficients).sum(axis=0) / degrees_of_freedom
    return coefficients, ~is_setting * (1 - (residual_variances + RIDGE) / (outcomes.var(axis=0) + RIDGE))


class PathDeviation(NamedTuple):
    offset: float
    segment_index: int
    column_index: int


class PathReference:
    """The states that the expert passes through, whatever their order and whichever route it takes."""

    def __init__(self, episodes: Sequence[np.ndarray]) -> None:
        count = MAX_REFERENCE_STATES // len(episodes)
        rows = np.concatenate([resample_rows(episode, min(count, len(episode))) for episode in episodes])
        self._states, self._segments = (
            torch.from_numpy(rows),
            torch.stack(list(map(_split_segments, episodes))),
        )

    def measure_path(self, episode: np.ndarray) -> PathDeviation:
        """Return the largest mean offset from the nearest expert states in any segment and coordinate."""
        states = _split_segments(episode)
        nearest_states = self._states[torch.cdist(states, self._states).argmin(dim=-1)]
        offsets = (states - nearest_states).abs().mean(dim=1)
        position = int(offsets.amax(dim=1).argmax())
        # The nearest state can lie far along the route, so the coordinate is named at the same phase.
        phase_offsets = (self._segments[:, position] - states[position]).abs().mean(dim=1)
        column_index = int(phase_offsets[phase_offsets.norm(dim=1).argmin()].argmax())
        return PathDeviation(float(offsets.max()), PATH_SEGMENTS[position], column_index)


def _split_segments(episode: np.ndarray) -> torch.Tensor:
    segments = torch.from_numpy(resample_rows(episode)).view(SEGMENT_COUNT, -1, episode.shape[1])
    return segments[PATH_SEGMENTS.start : PATH_SEGMENTS.stop]

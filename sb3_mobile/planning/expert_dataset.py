"""The demonstrations, in the forms that a round needs."""

from collections.abc import Sequence

import numpy as np

from sb3_mobile.data.demonstrations import Demonstrations
from sb3_mobile.data.encoding import StateEncoder
from sb3_mobile.data.transitions import StatePairs, Transitions
from sb3_mobile.dynamics.state_estimation import compute_window_features, estimate_states
from sb3_mobile.nets.features import FeatureMap
from sb3_mobile.nets.fitting import FitConfig
from sb3_mobile.nets.layers import to_tensor
from sb3_mobile.rewards import GoalStateClassifier
from sb3_mobile.rewards.distance import ImitationDistance


class ExpertDataset:
    """`pairs` holds the `observed` coordinates of the expert's steps.

    `demos` and `raw_distance` are in the env's units. Everything else takes or holds encoded states.
    """

    # A round's cost must not grow with the recordings, and more pairs add nothing.
    MAX_PAIRS, ROUND_SAMPLE_COUNT = 50_000, 8192
    # While the learner fails, this fraction of the samples is from within this many of its episode lengths.
    EARLY_FRACTION, EARLY_LENGTH_RATIO = 0.35, 1.5
    IMPUTATION_STEP_COUNT, IMPUTATION_RADIUS = 20_000, 2
    IMPUTATION_FIT_CONFIG = FitConfig(steps=400, prior_rows=500)

    def __init__(
        self,
        demos: Demonstrations,
        observed: Sequence[int] | None,
        encoder: StateEncoder,
        time_limit: int | None,
    ) -> None:
        self.demos, self.width, self.time_limit = demos, len(encoder.offset), time_limit
        self.features: FeatureMap | None = None
        self.observed: np.ndarray | slice = slice(None) if observed is None else np.array(observed)
        self.observed_indices: list[int] = np.arange(self.width)[self.observed].tolist()
        self.encoder = encoder.select_columns(self.observed)
        episodes = [self.encoder.normalize_rows(episode) for episode in demos]
        self.goal_classifier = GoalStateClassifier(episodes, time_limit, self.observed)
        self.distance = ImitationDistance(episodes)
        self.raw_distance = (
            self.distance if self.encoder.is_identity else ImitationDistance(demos.episodes, self.encoder)
        )
        lengths = np.array([len(episode) - 1 for episode in demos])
        self.max_length, self.median_length = int(lengths.max()), float(np.median(lengths))
        self._rows = np.concatenate(episodes, dtype=np.float32)
        self._row_step_indices = np.concatenate([np.arange(length + 1) for length in lengths])
        pair_rows = np.flatnonzero(np.append(self._row_step_indices[1:] > 0, False))
        self._pair_rows = np.sort(np.random.default_rng(0).permutation(pair_rows)[: self.MAX_PAIRS])
        self.pairs = StatePairs(self._rows[self._pair_rows], self._rows[self._pair_rows + 1])
        self.episode_step_indices = self._row_step_indices[self._pair_rows]
        self._step_order = np.argsort(self.episode_step_indices, kind="stable")

    def apply_features(self, features: FeatureMap) -> ExpertDataset:
        """Return the same demonstrations as frames. Their history is among the unobserved coordinates."""
        if features.is_identity:
            return self
        observed = self.observed_indices
        states = np.zeros((len(self._rows), self.width), np.float32)
        states[:, observed], indices = self._rows, features.list_frame_indices(observed)
        frames = features.compute_frames(to_tensor(states)).numpy()[:, indices]
        demos = Demonstrations(tuple(np.split(frames, np.flatnonzero(self._row_step_indices == 0)[1:])))
        dataset = ExpertDataset(demos, indices, StateEncoder.create_identity(features.width), self.time_limit)
        dataset.features = features
        return dataset

    def impute_unobserved_states(self, replay: Transitions) -> StatePairs:
        """Return `pairs` as full states, with unrecorded coordinates regressed on the learner's own steps."""
        full_states = np.empty((2, len(self.pairs), self.width), np.float32)
        if self.demos.width < self.width:
            # A past action shows in the states up to `history_length` steps after it was taken.
            radius = self.IMPUTATION_RADIUS + (self.features.history_length if self.features else 0)
            paths, offsets = replay[-self.IMPUTATION_STEP_COUNT :].paths(), range(-radius, radius)
            states = np.concatenate([path for _, path in paths])
            step_indices = np.concatenate([np.arange(len(path)) for _, path in paths])
            known = compute_window_features(
                states[:, self.observed], step_indices, np.arange(len(states)), offsets
            )
            centers = np.append(self._pair_rows, self._pair_rows + 1)
            queries = compute_window_features(self._rows, self._row_step_indices, centers, offsets)
            estimates, residuals = estimate_states(known, states, queries, self.IMPUTATION_FIT_CONFIG)
            # Without resampled residuals the estimates are smoother than real steps, and cloning would rely
            # on precision that real states lack.
            rows = np.random.choice(np.flatnonzero(step_indices), len(self.pairs))
            full_states = estimates.reshape(full_states.shape) + residuals[np.stack([rows - 1, rows])]
        full_states[:, :, self.observed] = self.pairs.states, self.pairs.next_states
        if self.features is not None:
            step_indices = self.episode_step_indices + np.arange(2)[:, None]
            full_states *= step_indices[..., None] >= self.features.list_column_delays()
        return StatePairs(*full_states)

    def sample_indices(self, mean_steps_to_failure: float) -> np.ndarray:
        """Sample indices of `pairs`. A learner that fails early gains most from the reachable steps."""
        step_indices, count = self.episode_step_indices, self.ROUND_SAMPLE_COUNT
        max_early_step = max(self.EARLY_LENGTH_RATIO * mean_steps_to_failure, float(step_indices.min()))
        early_count = int(self.EARLY_FRACTION * count)
        return np.append(
            np.random.choice(np.flatnonzero(step_indices <= max_early_step), early_count),
            np.random.randint(len(step_indices), size=count - early_count),
        )

    def sample_indices_at_steps(self, step_indices: np.ndarray) -> np.ndarray:
        """Sample one index of `pairs` with each episode step index, or with any if the expert has none."""
        sorted_steps = self.episode_step_indices[self._step_order]
        first, stop = (np.searchsorted(sorted_steps, step_indices, side) for side in ("left", "right"))
        is_missing = first == stop
        first[is_missing], stop[is_missing] = 0, len(sorted_steps)
        return self._step_order[np.random.randint(first, stop)]

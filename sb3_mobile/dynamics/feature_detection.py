"""Which features a task needs: wrapping angles, sign-flipping quaternions, and history."""

from dataclasses import dataclass, replace

import numpy as np
import torch

from sb3_mobile.data.demonstrations.motion import ANGLE_PERIODS
from sb3_mobile.data.spaces import ActionCodec
from sb3_mobile.data.transitions import StatePairs, Transitions
from sb3_mobile.nets.features import FeatureMap
from sb3_mobile.nets.layers import compute_std

MAX_HISTORY = 64


@dataclass(frozen=True)
class FeatureConfig:
    """Each None is detected from the demonstrations and the first round's real steps."""

    action_history: int | None = None
    """The number of past actions that the models and the policy receive, for dead time and actuator lag."""
    observation_history: int | None = None
    """The number of past changes of the observation that they receive, for hidden velocities."""
    angles: dict[int, float] | None = None
    """The period of each flat observation index that wraps, such as `{2: 360}`."""
    quaternions: tuple[int, ...] | None = None
    """The first flat index of each quaternion whose sign may flip."""

    def __post_init__(self) -> None:
        if not all(
            0 <= (length or 0) <= MAX_HISTORY for length in (self.action_history, self.observation_history)
        ):
            raise ValueError(f"Invalid setting: each history must be from 0 to {MAX_HISTORY} steps, or None.")
        if not all(0 < period < np.inf for period in (self.angles or {}).values()):
            raise ValueError(f"Invalid setting: angles={self.angles} must have positive periods.")

    @staticmethod
    def from_feature_map(features: FeatureMap) -> FeatureConfig:
        histories = features.action_history, features.observation_history
        return FeatureConfig(*histories, dict(features.angle_periods), features.quaternion_indices)

    def is_satisfied_by(self, features: FeatureMap) -> bool:
        actual = FeatureConfig.from_feature_map(features)
        if features.max_action_change is not None and self.action_history == 0:
            actual = replace(actual, action_history=0)  # The limit needs the last action.
        expected = replace(self, quaternions=None if self.quaternions is None else tuple(self.quaternions))
        return all(value in (None, vars(actual)[name]) for name, value in vars(expected).items())

    def create_feature_map(self, state_width: int, action_width: int) -> FeatureMap:
        """Return the features that are set explicitly."""
        angles = tuple((int(index), float(period)) for index, period in (self.angles or {}).items())
        quaternions = tuple(self.quaternions or ())
        indices = [index for index, _ in angles] + [index + k for index in quaternions for k in range(4)]
        if len(set(indices)) < len(indices) or not all(0 <= index < state_width for index in indices):
            raise ValueError(
                f"angles and quaternions name {indices}; expected distinct indices below {state_width}."
            )
        histories = self.observation_history or 0, self.action_history or 0
        return FeatureMap(state_width, action_width, angles, quaternions, *histories)


class FeatureDetector:
    # As fractions of the period: a wrap's least size, and the most that an angle may exceed its range by.
    MIN_WRAP_SIZE, RANGE_TOLERANCE = 0.75, 0.001
    QUATERNION_NORM_TOLERANCE, MAX_FLIP_COSINE = 0.01, -0.9
    # Detection is repeated once there are this many steps, if the first round had fewer.
    CONCLUSIVE_STEP_COUNT = 500
    MIN_STEP_COUNT, MAX_STEP_COUNT, MAX_ACTION_HISTORY, OBSERVATION_HISTORY = 150, 600, 12, 1
    # Ratios of held-out errors with history to those without. On Markov tasks they exceed 0.7.
    MAX_ACTION_ERROR_RATIO, MAX_OBSERVATION_ERROR_RATIO = 0.6, 0.6
    # The shortest action history that gives this fraction of the longest one's improvement is enough.
    MIN_IMPROVEMENT_FRACTION = 0.9
    # In standard deviations of a step's change. Smaller errors are not worth improving.
    ERROR_FLOOR = 0.03

    def detect_features(
        self,
        config: FeatureConfig,
        replay: Transitions,
        expert_pairs: StatePairs,
        observed: list[int],
        codec: ActionCodec,
    ) -> FeatureMap:
        """`expert_pairs` holds the `observed` coordinates."""
        width = replay.states.shape[1]
        expert_rows = np.full((2, len(expert_pairs), width), np.nan, np.float32)
        expert_rows[:, :, observed] = expert_pairs.states, expert_pairs.next_states
        pairs = StatePairs.join([replay, StatePairs(*expert_rows)])
        if config.angles is None:
            config = replace(config, angles=self._find_angles(pairs))
        if config.quaternions is None:
            config = replace(config, quaternions=self._find_quaternions(pairs))
        features, highest = (
            config.create_feature_map(width, codec.width),
            np.nanmax(pairs.next_states, axis=0),
        )
        nonnegative = [
            index
            for index, period in features.angle_periods
            if highest[index] > (0.5 + self.RANGE_TOLERANCE) * period
        ]
        features = replace(features, nonnegative_angle_indices=tuple(nonnegative))
        if None not in (config.action_history, config.observation_history):
            return features
        frames = replace(features, action_history=0, observation_history=0)
        steps = frames.transform_steps(replay[-self.MAX_STEP_COUNT :], codec)
        observation_history, action_history = self._find_history(steps, codec)
        return replace(
            features,
            observation_history=observation_history
            if config.observation_history is None
            else config.observation_history,
            action_history=action_history if config.action_history is None else config.action_history,
        )

    def _find_angles(self, pairs: StatePairs) -> dict[int, float]:
        """An angle stays within one period, and its only large changes are wraps."""
        rows, sizes = np.vstack([pairs.states, pairs.next_states]), np.abs(pairs.next_states - pairs.states)
        low, high, angles = np.nanmin(rows, axis=0), np.nanmax(rows, axis=0), dict[int, float]()
        for period in ANGLE_PERIODS:
            margin = self.RANGE_TOLERANCE * period
            starts = np.where(low < -margin, -period / 2, 0)
            is_in_range = (low >= starts - margin) & (high <= starts + period + margin)
            is_large = sizes > (1 - self.MIN_WRAP_SIZE) * period
            for index in np.flatnonzero(is_in_range & is_large.any(axis=0)).tolist():
                column, is_jump = sizes[:, index], is_large[:, index]
                ordinary = column[~is_jump & (column > 0)]  # A flag has none, and a refill is a larger step.
                is_wrap = period - column[is_jump] < 2 * ordinary.max(initial=0)
                if (
                    len(ordinary) > 3 * len(is_wrap)
                    and (is_wrap & (column[is_jump] > self.MIN_WRAP_SIZE * period)).mean() > 0.9
                ):
                    angles[index] = period
        return angles

    def _find_quaternions(self, pairs: StatePairs) -> tuple[int, ...]:
        indices: list[int] = []
        for index in range(pairs.states.shape[1] - 3):
            states, next_states = (rows[:, index : index + 4] for rows in (pairs.states, pairs.next_states))
            is_unit = not (np.abs(np.linalg.norm(states, axis=1) - 1) > self.QUATERNION_NORM_TOLERANCE).any()
            is_free = not indices or index >= indices[-1] + 4
            if is_unit and is_free and ((states * next_states).sum(axis=1) < self.MAX_FLIP_COSINE).any():
                indices.append(index)
        return tuple(indices)

    def _find_history(self, steps: Transitions, codec: ActionCodec) -> tuple[int, int]:
        """Return the observation and action history that lower a regression's held-out error clearly."""
        indices, is_stored = steps.get_window_indices(range(-1, -1 - self.MAX_ACTION_HISTORY, -1))
        changes, actions, rows = (
            steps.next_states - steps.states,
            codec.encode_features(steps.actions),
            is_stored[:, 0],
        )
        changes = changes.clip(*np.quantile(changes, [0.02, 0.98], axis=0))  # Impacts and set-point changes.
        changes = changes[:, changes.std(axis=0) > 1e-6 * np.abs(steps.states).max(axis=0)]
        if rows.sum() < self.MIN_STEP_COUNT or not changes.size:
            return 0, 0
        regression = _KernelRegression(np.hstack([steps.states, actions])[rows], changes[rows])
        past_actions = (actions[indices] * is_stored[..., None])[rows]

        def compute_errors(observation_history: int, action_history: int) -> np.ndarray:
            past_changes = changes[indices[rows, :observation_history]]
            histories = (
                each.reshape(len(each), -1) for each in (past_changes, past_actions[:, :action_history])
            )
            return regression.compute_holdout_errors(np.hstack(list(histories))) + self.ERROR_FLOOR

        longest = self.MAX_ACTION_HISTORY
        errors = np.array(
            [[compute_errors(changes, actions) for actions in (0, longest)] for changes in (0, 1)]
        )
        # Hidden velocities affect many coordinates, whereas one delayed actuator may affect only one.
        ratio = np.quantile(errors[1].min(axis=0) / errors[0].min(axis=0), 0.5, method="lower")
        observation_history = self.OBSERVATION_HISTORY * int(ratio < self.MAX_OBSERVATION_ERROR_RATIO)
        without_actions, with_actions = errors[min(1, observation_history)]
        is_affected = with_actions < self.MAX_ACTION_ERROR_RATIO * without_actions
        max_errors = without_actions + self.MIN_IMPROVEMENT_FRACTION * (with_actions - without_actions)
        for length in range(1, longest if is_affected.any() else 0):
            if (compute_errors(observation_history, length) <= max_errors)[is_affected].all():
                return observation_history, length
        return observation_history, longest * int(is_affected.any())


class _KernelRegression:
    """Ridge regression that is quadratic in `inputs`, so that history gets no credit for nonlinearity."""

    def __init__(self, inputs: np.ndarray, targets: np.ndarray) -> None:
        self.targets, rows = _standardize_columns(targets), _standardize_columns(inputs)
        gram, identity = rows @ rows.T, torch.eye(len(rows))
        quadratic = gram.square() / rows.shape[1]
        self.precisions = [
            torch.linalg.inv(identity + 100 * (1 + gram) + weight * quadratic) for weight in (0.01, 10)
        ]

    def compute_holdout_errors(self, linear_inputs: np.ndarray) -> np.ndarray:
        """Return each target's mean absolute error over 20 contiguous folds, in closed form."""
        extra, errors = _standardize_columns(linear_inputs), []
        for precision in self.precisions:
            projected = precision @ extra
            inner = extra.T @ projected + torch.eye(extra.shape[1]) / 30
            precision = precision - projected @ torch.linalg.solve(inner, projected.T)  # Woodbury's identity.
            duals, folds = precision @ self.targets, torch.arange(len(extra)).tensor_split(20)
            residuals = torch.cat(
                [torch.linalg.solve(precision[fold[:, None], fold], duals[fold]) for fold in folds]
            )
            errors.append(residuals.abs().mean(dim=0).numpy())
        return np.min(errors, axis=0)


def _standardize_columns(rows: np.ndarray) -> torch.Tensor:
    return torch.from_numpy((rows - rows.mean(axis=0, dtype=np.float64)) / compute_std(rows))

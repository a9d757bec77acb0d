"""The map from encoded states to the learner's features: continuous rotations, and a window of history."""

from dataclasses import dataclass, replace

import numpy as np
import torch

from sb3_mobile.data.spaces import ActionCodec
from sb3_mobile.data.transitions import Transitions
from sb3_mobile.nets.layers import to_tensor

# The index pairs of a quaternion's ten distinct products, which are equal for q and -q.
_PRODUCT_INDICES = [(first, second) for first in range(4) for second in range(first, 4)]


@dataclass(frozen=True)
class FeatureMap:
    """A feature row is [frame, past changes of the frame, past action features], the most recent first.

    A frame is a state in which each angle is replaced by its cosine and each quaternion by four of its
    products. The sines and the other products follow it. History from before an episode's start is zero.
    """

    state_width: int
    action_width: int
    angle_periods: tuple[tuple[int, float], ...] = ()
    """The index and the period of each coordinate that wraps."""
    quaternion_indices: tuple[int, ...] = ()
    """The first index of each quaternion."""
    observation_history: int = 0
    action_history: int = 0
    max_action_change: float | None = None
    """In half ranges per step. It needs an `action_history`."""
    nonnegative_angle_indices: tuple[int, ...] = ()
    """The angles whose range starts at 0. The others' is centered on 0."""

    @property
    def frame_width(self) -> int:
        return self.state_width + len(self.angle_periods) + 6 * len(self.quaternion_indices)

    @property
    def width(self) -> int:
        return self.frame_width * (1 + self.observation_history) + self.action_width * self.action_history

    @property
    def history_length(self) -> int:
        return max(self.observation_history, self.action_history)

    @property
    def is_identity(self) -> bool:
        return self.width == self.state_width

    def list_frame_indices(self, state_indices: list[int]) -> list[int]:
        """Return the frame's columns that the coordinates `state_indices` determine, those first."""
        sources = [index for index, _ in self.angle_periods]
        sources += [index for index in self.quaternion_indices for _ in range(6)]
        return state_indices + [
            self.state_width + k for k, index in enumerate(sources) if index in state_indices
        ]

    def list_column_delays(self) -> np.ndarray:
        """Return how many steps back each column refers. It is zero until an episode has lasted that long."""
        changes = np.arange(1 + self.observation_history).repeat(self.frame_width)
        return np.append(changes, np.arange(1, 1 + self.action_history).repeat(self.action_width))

    def compute_frames(self, states: torch.Tensor) -> torch.Tensor:
        if self.frame_width == self.state_width:
            return states
        columns = list(states.unbind(dim=1))
        for index, period in self.angle_periods:
            angles = states[:, index] * (2 * np.pi / period)
            columns[index] = angles.cos()
            columns.append(angles.sin())
        for index in self.quaternion_indices:
            products = [
                states[:, index + first] * states[:, index + second] for first, second in _PRODUCT_INDICES
            ]
            columns[index : index + 4] = products[:4]
            columns += products[4:]
        return torch.stack(columns, dim=1)

    def decode_states(self, features: np.ndarray) -> np.ndarray:
        """Invert `compute_frames`."""
        states = features[:, : self.state_width].copy()
        for position, (index, period) in enumerate(self.angle_periods, self.state_width):
            angles = np.arctan2(features[:, position], features[:, index]) * (period / (2 * np.pi))
            states[:, index] = angles % period if index in self.nonnegative_angle_indices else angles
        for index in self.quaternion_indices:
            products = states[:, index : index + 4]
            products /= np.linalg.norm(products, axis=1, keepdims=True).clip(1e-12)
        return states

    def limit_actions(self, features: torch.Tensor, unit_actions: torch.Tensor) -> torch.Tensor:
        if self.max_action_change is None:
            return unit_actions
        previous = features[:, self.frame_width * (1 + self.observation_history) :][:, : self.action_width]
        return unit_actions.clamp(previous - self.max_action_change, previous + self.max_action_change)

    def create_initial_features(self, frames: torch.Tensor) -> torch.Tensor:
        return torch.nn.functional.pad(frames, (0, self.width - self.frame_width))

    def advance_features(
        self, features: torch.Tensor, action_features: torch.Tensor, next_frames: torch.Tensor
    ) -> torch.Tensor:
        """Return the features after a step, whose history is shifted exactly."""
        size, parts = self.frame_width, [next_frames]
        if self.observation_history:
            parts += [next_frames - features[:, :size], features[:, size : size * self.observation_history]]
        if self.action_history:
            parts += [
                action_features,
                features[:, size * (1 + self.observation_history) : -self.action_width],
            ]
        return torch.cat(parts, dim=1)

    def update_history(
        self, history: torch.Tensor, episode_start: torch.Tensor, frames: torch.Tensor
    ) -> torch.Tensor:
        """Return the current features. `history` is the previous step's features, then its action's."""
        advanced = self.advance_features(history[:, : self.width], history[:, self.width :], frames)
        return torch.where(episode_start[:, None], self.create_initial_features(frames), advanced)

    def transform_steps(self, steps: Transitions, codec: ActionCodec) -> Transitions:
        """Return `steps` with features in place of states."""
        if self.is_identity:
            return steps
        frames, next_frames = (
            self.compute_frames(to_tensor(rows)) for rows in (steps.states, steps.next_states)
        )
        actions = to_tensor(codec.encode_features(steps.actions))
        indices, is_stored = steps.get_window_indices(range(-1, -2 - self.history_length, -1))
        histories = [
            (values[indices[:, :length]] * to_tensor(is_stored[:, :length, None])).flatten(1)
            for values, length in (
                (next_frames - frames, self.observation_history),
                (actions, self.action_history),
            )
        ]
        features = torch.cat([frames, *histories], dim=1)
        next_features = self.advance_features(features, actions, next_frames).numpy()
        return replace(
            steps,
            states=features.numpy(),
            next_states=next_features,
            previous_states=features.numpy()[indices[:, 0]],
        )

"""Built-in and custom components behind one tensor interface.

A custom component receives states in the env's units, as arrays or, if it declares a tensor method, as
tensors. Its outputs are validated here: further on, a bad value would reach the policy with no hint of why.
"""

from collections.abc import Callable
from dataclasses import replace
from typing import Any

import numpy as np
import torch
from gymnasium import spaces
from torch import nn

from sb3_mobile.data.encoding import StateEncoder
from sb3_mobile.data.spaces import BoxActions, create_action_codec
from sb3_mobile.data.transitions import StatePairs, Transitions
from sb3_mobile.dynamics import GaussianEnsemble, LearntTermination, ReluPair
from sb3_mobile.dynamics.termination import CERTAIN_LOGIT
from sb3_mobile.nets.features import FeatureMap
from sb3_mobile.nets.layers import to_tensor
from sb3_mobile.rewards import DisagreementBonus, MMDDiscriminator, NeuralDiscriminator

# These compute in float32 and assume no units, so they take encoded states, whoever constructed them.
BUILT_IN_CLASSES = (
    GaussianEnsemble,
    ReluPair,
    LearntTermination,
    DisagreementBonus,
    MMDDiscriminator,
    NeuralDiscriminator,
)


class ComponentAdapter:
    """:param encoder: from the env's units to the states that the adapter is given. None is the identity."""

    label: str
    array_method: str

    def __init__(self, component: Any, encoder: StateEncoder | None = None) -> None:
        self.component = component
        self.is_built_in = type(component) in BUILT_IN_CLASSES
        self.encoder = None if self.is_built_in or encoder is None or encoder.is_identity else encoder
        self.is_differentiable = self._has_tensor_method()

    def move_to_device(self, device: torch.device) -> None:
        is_ours = isinstance(self.component, BUILT_IN_CLASSES)
        if is_ours and isinstance(self.component, nn.Module):
            self.component.to(device)

    def decode_batch[Batch: StatePairs](self, batch: Batch) -> Batch:
        return self.encoder.decode_batch(batch) if self.encoder else batch

    def decode_tensor(self, states: torch.Tensor) -> torch.Tensor:
        if self.encoder is None:
            return states
        offset, scale = (
            torch.tensor(x, device=states.device) for x in (self.encoder.offset, self.encoder.scale)
        )
        return offset + scale * states

    def decode_array(self, states: torch.Tensor) -> np.ndarray:
        return self.decode_tensor(states).numpy(force=True)

    def check_output(self, values: Any, shape: tuple[int, ...], device: torch.device) -> torch.Tensor:
        if not isinstance(values, torch.Tensor):
            values = torch.tensor(np.asarray(values, np.float64), device=device)
        if values.shape != shape:
            raise ValueError(
                f"The {self.label} returned an array of shape {tuple(values.shape)}; expected {shape}."
            )
        if not values.isfinite().all():
            raise FloatingPointError(f"The {self.label} returned NaN or infinity.")
        return values

    def state_dict(self) -> Any:
        return self.component.state_dict() if hasattr(self.component, "load_state_dict") else None

    def load_state_dict(self, state: Any) -> None:
        if state is not None and hasattr(self.component, "load_state_dict"):
            self.component.load_state_dict(state)

    def _has_tensor_method(self) -> bool:
        """An inherited tensor method does not count if a subclass overrides only the array method."""
        for owner in (self.component, *type(self.component).__mro__):
            attributes = getattr(owner, "__dict__", {})
            if f"{self.array_method}_tensors" in attributes:
                return True
            if self.array_method in attributes:
                return False
        return False


class DynamicsAdapter(ComponentAdapter):
    label, array_method = "dynamics model", "predict"
    # A predicted state has diverged once it is this many times larger than any real one, or than 1.
    DIVERGENCE_RATIO = 1e6

    def __init__(
        self, component: Any, action_space: spaces.Space, encoder: StateEncoder | None = None
    ) -> None:
        super().__init__(component, encoder)
        self.codec = create_action_codec(action_space)
        self.features: FeatureMap | None = None
        """If set, the states are its features, whose history is shifted exactly and not learnt."""
        self._max_real_magnitude = 1e9  # Until the first fit.

    @property
    def ensemble(self) -> GaussianEnsemble | None:
        """The component, if it is a `GaussianEnsemble` on encoded states."""
        return self.component if isinstance(self.component, GaussianEnsemble) and not self.encoder else None

    def fit(self, replay: Transitions, expert_states: np.ndarray, observed: np.ndarray | slice) -> None:
        if self.ensemble is not None:
            self.ensemble.extend_state_range(expert_states, observed)
        if not self.is_built_in:
            self._max_real_magnitude = float(
                max(1, np.abs(replay.next_states).max(), np.abs(expert_states).max())
            )
        if self.features is not None:
            size = self.features.frame_width
            replay = replace(
                replay, next_states=np.hstack([replay.next_states[:, :size], replay.states[:, size:]])
            )
        self.component.fit(self.decode_batch(replay))

    def sample_next_states(
        self, states: torch.Tensor, action_features: torch.Tensor, previous_states: torch.Tensor
    ) -> tuple[torch.Tensor, torch.Tensor]:
        """Return the next states, and outputs (members, n, ...) for `compute_uncertainty`."""
        if self.features is not None:
            action_features = self.features.limit_actions(states, action_features)
        if self.is_built_in:
            next_states, outputs = self.component.sample_next_states(states, action_features, previous_states)
            if self.features is not None:
                next_frames = next_states[:, : self.features.frame_width]
                next_states = self.features.advance_features(states, action_features, next_frames)
            return next_states, outputs
        codec, device = self.codec, states.device
        if self.is_differentiable and isinstance(codec, BoxActions):
            actions = to_tensor(codec.center, device) + to_tensor(codec.half_range, device) * action_features
            next_states, uncertainty = self.component.predict_tensors(
                self.decode_tensor(states),
                actions.view(-1, *codec.space.shape),
                self.decode_tensor(previous_states),
            )
        else:
            next_states, uncertainty = self.component.predict(
                self.decode_array(states),
                self.decode_actions(action_features),
                self.decode_array(previous_states),
            )
        next_states = self.check_output(next_states, tuple(states.shape), device)
        if self.encoder is not None:
            offset, scale = (
                torch.tensor(x, device=device) for x in (self.encoder.offset, self.encoder.scale)
            )
            next_states = (next_states - offset) / scale
        if (
            magnitude := float(next_states.detach().abs().max())
        ) > self.DIVERGENCE_RATIO * self._max_real_magnitude:
            raise FloatingPointError(
                f"The dynamics model's states diverged to {magnitude:.3g}; real magnitudes are at most "
                f"{self._max_real_magnitude:.3g}. Clip its predictions to the range that the env can reach."
            )
        return next_states.float(), self.check_output(uncertainty, (len(states),), device).float()[None]

    def compute_uncertainty(self, outputs: torch.Tensor) -> torch.Tensor:
        return self.component.compute_uncertainty(outputs) if self.is_built_in else outputs[0]

    def decode_actions(self, action_features: torch.Tensor) -> np.ndarray:
        return self.codec.denormalize_actions(self.codec.select_actions(action_features.numpy(force=True)))


class TerminationAdapter(ComponentAdapter):
    label, array_method = "termination model", "__call__"
    find_violations: Callable[[torch.Tensor], np.ndarray] | None = None
    """A state that violates a constraint is terminal in the model, so the planner avoids it."""

    def fit(self, replay: Transitions, expert_states: np.ndarray) -> None:
        if isinstance(self.component, LearntTermination):
            self.component.expert_states = (
                self.encoder.decode_states(expert_states) if self.encoder else expert_states
            )
        if hasattr(self.component, "fit"):
            self.component.fit(self.decode_batch(replay))

    def compute_logits(self, states: torch.Tensor) -> torch.Tensor:
        logits = self._compute_component_logits(states)
        if self.find_violations is None:
            return logits
        return logits.masked_fill(
            torch.tensor(self.find_violations(states), device=states.device), CERTAIN_LOGIT
        )

    def _compute_component_logits(self, states: torch.Tensor) -> torch.Tensor:
        if self.is_built_in:
            return self.component.compute_logits(states)
        is_terminal = self.check_output(
            self.component(self.decode_array(states)), (len(states),), states.device
        )
        return torch.where(is_terminal > 0, CERTAIN_LOGIT, -CERTAIN_LOGIT)

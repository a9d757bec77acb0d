"""The neural dynamics ensemble."""

from collections.abc import Iterator
from contextlib import contextmanager
from dataclasses import dataclass

import numpy as np
import torch
from gymnasium import spaces
from torch import nn
from torch.nn import functional

from sb3_mobile.data.spaces import BoxActions, create_action_codec
from sb3_mobile.data.transitions import Transitions
from sb3_mobile.nets.fitting import FitConfig, fit_network, sample_recent_indices
from sb3_mobile.nets.layers import GatedMLPEnsemble, Rows, Standardizer, reset_parameters, to_tensor


@dataclass(frozen=True)
class EnsembleConfig:
    members: int = 3
    hidden: tuple[int, ...] = (64, 64, 64)
    """Gated units in each layer."""
    fit: FitConfig = FitConfig(steps=400, batch_size=192)


def decompose_uncertainty(
    means: torch.Tensor, errors: torch.Tensor, error_per_std: float, noise_floor: float
) -> tuple[torch.Tensor, torch.Tensor]:
    """Separate aleatoric from epistemic uncertainty, given the members' means and errors (members, n, width).

    Return the noise's standard deviation (n, width), which is the error that the members' variance does not
    explain, and the epistemic uncertainty (n,), which is their disagreement discounted where there is noise:
    members that fit noise also disagree, but nothing more can be learnt there.
    """
    variance = (means - means.mean(dim=0)).square().mean(dim=0)
    noise = (errors.mean(dim=0).clamp(min=0).square() - error_per_std**2 * variance).clamp(min=0).detach()
    return noise.sqrt(), (variance / (noise + noise_floor**2)).sum(dim=-1).clamp(min=1e-20).sqrt()


def _compute_residuals(means: torch.Tensor, targets: torch.Tensor, clip_signs: torch.Tensor) -> torch.Tensor:
    """A prediction beyond a limit at which the env clips has no residual."""
    residuals = means - targets
    return residuals * (residuals.detach() * clip_signs <= 0)


class GaussianEnsemble(nn.Module):
    """Networks that each predict a Gaussian over the standardized change of state.

    They also receive the previous change, which reveals what an observation hides, as a clipped velocity.
    """

    FOLD_COUNT = 16
    POOL_SIZE, PRIORITY_EXPONENT = 32_768, 0.8
    RANGE_MARGIN = 0.2
    # In standardized changes. Noise well under this discounts no disagreement.
    NOISE_FLOOR = 0.3
    # On deterministic tasks the members' errors are up to about this many times their standard deviation.
    ERROR_PER_STD = 3.0
    # Noise is sampled only if some coordinate's exceeds this on this fraction of the real steps. Less than
    # that is mostly underfitting, and sampling it slows learning on deterministic tasks.
    MIN_SAMPLED_NOISE, MIN_NOISY_FRACTION = 0.65, 0.3

    state_range: torch.Tensor
    limits: torch.Tensor
    is_varying: torch.Tensor

    def __init__(self, width: int, action_space: spaces.Space, config: EnsembleConfig | None = None) -> None:
        super().__init__()
        self.config = config = config or EnsembleConfig()
        self.codec = create_action_codec(action_space)
        self.state_scale, self.change_scale = Standardizer(width), Standardizer(width)
        self.networks = GatedMLPEnsemble(
            2 * width + self.codec.width, config.hidden, 2 * width, config.members
        )
        self.register_buffer("state_range", torch.tensor([[torch.inf], [-torch.inf]]).repeat(1, width))
        self.register_buffer("limits", -self.state_range)
        self.register_buffer("is_varying", torch.ones(width))
        self.is_stochastic = False
        self._error_scale = 0.0

    @property
    def is_fitted(self) -> bool:
        return bool(self.limits.isfinite().all())

    def extend_state_range(self, states: np.ndarray, columns: np.ndarray | slice = slice(None)) -> None:
        """Widen the range that predictions are clipped to, so that it includes `states`."""
        low, high = state_range = self.state_range.numpy(force=True)
        low[columns] = np.minimum(low[columns], states.min(axis=0))
        high[columns] = np.maximum(high[columns], states.max(axis=0))
        self.state_range.copy_(to_tensor(state_range))

    def fit(self, replay: Transitions) -> None:
        if not self.is_fitted:
            reset_parameters(self)
        clip_signs = self._fit_statistics(replay)
        inputs = self._build_inputs(
            replay.states, self.codec.encode_features(replay.actions), replay.previous_states
        )
        targets = self.change_scale(replay.next_states - replay.states)
        holdout_size = self.config.fit.batch_size // 8

        def compute_loss(inputs: torch.Tensor, targets: torch.Tensor, signs: torch.Tensor) -> torch.Tensor:
            means, errors = self.networks(inputs).chunk(2, dim=-1)
            residuals = _compute_residuals(means, targets, signs)
            fitted = residuals[:, holdout_size:]
            mean_loss = functional.smooth_l1_loss(fitted, torch.zeros_like(fitted), beta=0.1)
            # A Gaussian's standard deviation is sqrt(pi / 2) times its mean absolute value.
            deviations = residuals[:, :holdout_size].detach().abs() * (torch.pi / 2) ** 0.5
            return mean_loss + 0.1 * functional.mse_loss(errors[:, :holdout_size], deviations)

        columns = inputs, targets, clip_signs
        batch_indices = self._sample_batch_indices(*columns, holdout_size)
        fit_network("dynamics ensemble", self.networks, compute_loss, columns, batch_indices, self.config.fit)
        with torch.no_grad():
            noise, _ = self._decompose_outputs(self.networks(inputs[torch.randint(len(inputs), (1024,))]))
        noisy_fractions = (noise > self.MIN_SAMPLED_NOISE).float().mean(dim=0)
        self.is_stochastic = bool((noisy_fractions > self.MIN_NOISY_FRACTION).any())

    @torch.no_grad()
    def predict(
        self, states: np.ndarray, actions: np.ndarray, previous_states: np.ndarray
    ) -> tuple[np.ndarray, np.ndarray]:
        inputs = states, self.codec.encode_features(actions), previous_states
        next_states, outputs = self.sample_next_states(*(to_tensor(x, self.limits.device) for x in inputs))
        return next_states.numpy(force=True), self.compute_uncertainty(outputs).numpy(force=True)

    def predict_tensors(
        self, states: torch.Tensor, actions: torch.Tensor, previous_states: torch.Tensor
    ) -> tuple[torch.Tensor, torch.Tensor]:
        assert isinstance(self.codec, BoxActions)
        center, half_range = (to_tensor(x, states.device) for x in (self.codec.center, self.codec.half_range))
        features = (actions.flatten(1) - center) / half_range
        next_states, outputs = self.sample_next_states(states.float(), features, previous_states.float())
        return next_states, self.compute_uncertainty(outputs)

    def compute_outputs(self, states: Rows, action_features: Rows, previous_states: Rows) -> torch.Tensor:
        """Return each member's mean and expected error, side by side: (members, n, 2 width)."""
        return self.networks(self._build_inputs(states, action_features, previous_states))

    def sample_next_states(
        self, states: torch.Tensor, action_features: torch.Tensor, previous_states: torch.Tensor
    ) -> tuple[torch.Tensor, torch.Tensor]:
        """Return next states, each from a random member, and the outputs for `compute_uncertainty`."""
        outputs = self.compute_outputs(states, action_features, previous_states)
        count, width = states.shape
        members = torch.randint(self.config.members, (1, count, 1), device=states.device)
        changes = outputs.gather(0, members.expand(1, count, width))[0]
        if self._error_scale:
            errors = self._error_scale * outputs[..., width:].abs().mean(dim=0)
            changes = self.change_scale.restore_units(
                torch.addcmul(changes, errors, torch.randn_like(errors))
            )
            return torch.addcmul(states, changes, self.is_varying).clamp(*self._cautious_limits), outputs
        if self.is_stochastic:
            noise, _ = self._decompose_outputs(outputs)
            changes = torch.addcmul(changes, noise, torch.randn_like(noise))
        next_states = torch.addcmul(states, self.change_scale.restore_units(changes), self.is_varying)
        return next_states.clamp(*self.limits), outputs

    @contextmanager
    def inflate_errors(self, scale: float) -> Iterator[None]:
        """Sample `scale` times the expected error as noise, and let states go far beyond the known range.

        An extreme value that has recurred may be a controller's set point, so it is no limit here.
        """
        self._cautious_limits = self.state_range + 10 * (self.state_range - self.state_range.flip(0))
        self._error_scale = scale
        try:
            yield
        finally:
            self._error_scale = 0.0

    def compute_uncertainty(self, outputs: torch.Tensor) -> torch.Tensor:
        return self._decompose_outputs(outputs)[1]

    def get_extra_state(self) -> bool:
        return self.is_stochastic

    def set_extra_state(self, state: bool) -> None:
        self.is_stochastic = state

    def _decompose_outputs(self, outputs: torch.Tensor) -> tuple[torch.Tensor, torch.Tensor]:
        means, errors = outputs.chunk(2, dim=-1)
        return decompose_uncertainty(means, errors, self.ERROR_PER_STD, self.NOISE_FLOOR)

    @torch.no_grad()
    def _sample_batch_indices(
        self, inputs: torch.Tensor, targets: torch.Tensor, clip_signs: torch.Tensor, holdout_size: int
    ) -> torch.Tensor:
        """Return indices (steps, members, batch size), whose first `holdout_size` are in the member's fold.

        A member learns its mean without that fold, and its error on that fold alone: training residuals would
        understate the noise. The other rows are prioritized by their error, since a few impacts decide an
        episode's outcome and most steps are easy to predict.
        """
        config = self.config.fit
        pool = sample_recent_indices(len(inputs), (self.POOL_SIZE,), config.recency_exponent)
        pool, counts = pool.to(inputs.device).unique(return_counts=True)
        means = self.networks(inputs[pool]).chunk(2, dim=-1)[0]
        residuals = _compute_residuals(means, targets[pool], clip_signs[pool])
        errors = residuals.abs().mean(dim=(0, 2)).nan_to_num(0)
        priority = (
            1 if self.is_stochastic else errors.clamp(max=errors.quantile(0.99)) ** self.PRIORITY_EXPONENT
        )
        members = torch.arange(self.config.members, device=pool.device)
        is_holdout = (pool - members[:, None]) % self.FOLD_COUNT == 0
        groups = (
            (counts * is_holdout, config.steps * holdout_size),
            (counts * priority * ~is_holdout, config.steps * (config.batch_size - holdout_size)),
        )
        draws = [
            torch.multinomial(weights + 1e-12, max(1, size), replacement=True)[:, :size]
            for weights, size in groups
        ]
        indices = torch.cat([each.reshape(len(members), config.steps, -1) for each in draws], dim=2)
        return pool[indices].transpose(0, 1)

    def _fit_statistics(self, replay: Transitions) -> torch.Tensor:
        """Set scales and limits. Return +1 or -1 where a next state is at a hard upper or lower limit."""
        changes, state_range = replay.next_states - replay.states, self.state_range
        self.extend_state_range(replay.states)
        self.extend_state_range(replay.next_states)
        # A few rows at the ends of the range keep states that only the expert has reached on scale.
        extremes = [state_range.numpy(force=True)] * (len(replay) // 50)
        self.state_scale.fit_statistics(np.vstack([replay.states, *extremes]))
        self.change_scale.fit_statistics(changes)
        self.is_varying.copy_(to_tensor(changes.any(axis=0)))
        # An extreme value that recurs is where the env clips. Ignoring the error beyond it leaves the
        # networks a smooth function to learn.
        is_extreme = to_tensor(replay.next_states, state_range.device) == state_range[:, None]
        is_clipped = is_extreme.sum(dim=1) >= max(3, len(replay) // 2000)
        self.limits.copy_(state_range + self.RANGE_MARGIN * (state_range - state_range.flip(0)) * ~is_clipped)
        is_at_low, is_at_high = (is_extreme & is_clipped[:, None]).float()
        return is_at_high - is_at_low

    def _build_inputs(self, states: Rows, action_features: Rows, previous_states: Rows) -> torch.Tensor:
        device = self.limits.device
        last_changes = self.change_scale(to_tensor(states, device) - to_tensor(previous_states, device))
        return torch.cat([self.state_scale(states), last_changes, to_tensor(action_features, device)], 1)

"""The inverse dynamics model, which infers the actions behind a demonstration."""

from dataclasses import dataclass

import numpy as np
import torch
from gymnasium import spaces
from torch import nn
from torch.nn import functional

from sb3_mobile.data.spaces import ActionCodec, BoxActions, create_action_codec
from sb3_mobile.data.transitions import StatePairs, Transitions
from sb3_mobile.nets.fitting import FitConfig, fit_network, sample_recent_indices
from sb3_mobile.nets.layers import GatedMLPEnsemble, Standardizer, to_tensor


@dataclass(frozen=True)
class InverseConfig:
    hidden: tuple[int, ...] = (64, 64, 64)
    fit: FitConfig = FitConfig(steps=300, prior_rows=750)


def compute_action_loss(
    codec: ActionCodec, outputs: torch.Tensor, targets: torch.Tensor, saturation_threshold: float = 0.9999
) -> torch.Tensor:
    """Return the loss of unit actions, or of logits, against action features or probabilities.

    A target beyond `saturation_threshold` was probably clipped, so exceeding it is penalized only slightly.
    """
    if isinstance(codec, BoxActions):
        is_beyond = (targets.abs() > saturation_threshold) & ((outputs - targets) * targets > 0)
        outputs = torch.where(is_beyond, targets.lerp(outputs, 0.05), outputs)
        return functional.smooth_l1_loss(outputs, targets, beta=0.05)
    sizes = codec.sizes.tolist()
    groups = zip(outputs.split(sizes, dim=1), targets.split(sizes, dim=1), strict=True)
    return torch.stack([functional.cross_entropy(*group) for group in groups]).mean()


class InverseModel(nn.Module):
    """Predicts the action that led from s to s', from the learner's own real steps."""

    def __init__(self, width: int, action_space: spaces.Space, config: InverseConfig | None = None) -> None:
        super().__init__()
        self.config = config or InverseConfig()
        self.codec = create_action_codec(action_space)
        self.scale = Standardizer(2 * width)
        self.network = GatedMLPEnsemble(2 * width, self.config.hidden, self.codec.width)

    def fit(self, replay: Transitions, expert: StatePairs) -> None:
        """`expert` only sets the scale of the inputs, so that its pairs are in range."""
        pairs = replay.with_changes()
        self.scale.fit_statistics(np.vstack([pairs, expert.sample(len(pairs)).with_changes()]))
        columns = self.scale(pairs), to_tensor(self.codec.encode_features(replay.actions))
        # Where a step leaves a discrete action ambiguous, the likeliest is the learner's usual one. A second
        # network absorbs that prior, or cloning would only confirm it.
        action_prior = None
        if not isinstance(self.codec, BoxActions):
            action_prior = GatedMLPEnsemble(replay.states.shape[1], (32,), self.codec.width)
        networks = nn.ModuleList(filter(None, (self.network, action_prior))).to(self.scale.device)

        def compute_loss(inputs: torch.Tensor, targets: torch.Tensor) -> torch.Tensor:
            outputs = self.network(inputs)[0]
            if action_prior is None:
                return compute_action_loss(self.codec, outputs, targets)
            prior_logits = action_prior(inputs.chunk(2, dim=1)[0])[0]
            prior_loss = compute_action_loss(self.codec, prior_logits, targets)
            return prior_loss + compute_action_loss(self.codec, prior_logits.detach() + outputs, targets)

        config = self.config.fit
        indices = sample_recent_indices(
            len(pairs), (config.steps, config.batch_size), config.recency_exponent
        )
        fit_network("inverse model", networks, compute_loss, columns, indices, config)

    def compute_error(self, steps: Transitions) -> float:
        """Return the mean absolute error of `infer_actions` on steps whose actions are known."""
        actions = to_tensor(self.codec.encode_features(steps.actions), self.scale.device)
        return float((self.infer_actions(steps) - actions).abs().mean())

    @torch.no_grad()
    def infer_actions(self, pairs: StatePairs) -> torch.Tensor:
        """Return unit actions, or each discrete action's probability under a uniform prior."""
        outputs = self.network(self.scale(pairs.with_changes()))[0]
        if isinstance(self.codec, BoxActions):
            return outputs.clamp(-1, 1)
        return torch.cat([group.softmax(dim=1) for group in outputs.split(self.codec.sizes.tolist(), 1)], 1)

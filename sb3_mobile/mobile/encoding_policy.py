"""SB3 policies for observations that SB3's own preprocessing cannot handle.

SB3 casts observations to float32 before the features extractor, and cannot flatten a `Box` of shape ().
"""

from typing import Any

import torch
from gymnasium import spaces
from stable_baselines3.common.policies import BaseModel, BasePolicy
from stable_baselines3.common.preprocessing import preprocess_obs

from sb3_mobile.data.encoding import StateEncoder
from sb3_mobile.data.spaces import get_subspaces

BUFFER_NAMES = "observation_offset", "observation_scale"


class _EncodingModel(BaseModel):
    observation_offset: torch.Tensor
    observation_scale: torch.Tensor

    def extract_features(self, obs: Any, features_extractor: Any) -> torch.Tensor:
        """Replaces `FlattenExtractor` and `CombinedExtractor`, which have no parameters."""
        flat = flatten_tensors(obs, self.observation_space)
        return ((flat - self.observation_offset) / self.observation_scale).float()


def flatten_tensors(observations: Any, space: spaces.Space) -> torch.Tensor:
    if isinstance(space, spaces.Dict):
        return torch.cat([flatten_tensors(observations[key], part) for key, part in space.items()], dim=1)
    values: Any = observations if isinstance(space, spaces.Box) else preprocess_obs(observations, space)
    return values.reshape(-1, spaces.flatdim(space)).double()


def get_policy_class(base: type[BasePolicy], space: spaces.Space, encoder: StateEncoder) -> type[BasePolicy]:
    """Return `base` if it can read `space` through `encoder`, or else a subclass that can."""
    has_scalar_box = any(isinstance(part, spaces.Box) and not part.shape for part in get_subspaces(space))
    if encoder.is_identity and not has_scalar_box:
        return base

    def initialize_policy(policy: Any, *args: Any, **kwargs: Any) -> None:
        base.__init__(policy, *args, **kwargs)
        # An off-policy actor or critic is a separate BaseModel, and extracts its own features.
        for module in [module for module in policy.modules() if isinstance(module, BaseModel)]:
            if module is not policy:
                module.__class__ = type(type(module).__name__, (type(module), _EncodingModel), {})
            for name, values in zip(BUFFER_NAMES, (encoder.offset, encoder.scale), strict=True):
                module.register_buffer(name, torch.tensor(values))

    members = {"__init__": initialize_policy, "unencoded_class": base, "__module__": __name__}
    return type(f"Encoding{base.__name__}", (base, _EncodingModel), members)


def get_policy_encoder(policy: BasePolicy) -> StateEncoder:
    """The conversion that `policy` applies to flat observations before its first layer."""
    if not isinstance(policy, _EncodingModel):
        return StateEncoder.create_identity(spaces.flatdim(policy.observation_space))
    return StateEncoder(policy.observation_offset.cpu().numpy(), policy.observation_scale.cpu().numpy())

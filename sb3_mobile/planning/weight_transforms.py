"""Moving a policy's weights between standardized units and the env's.

The planner learns on standardized states and actions in [-1, 1]. Both maps are affine, so they fold into the
first and last layers, and users get a plain SB3 policy that needs nothing of ours to run.
"""

from collections.abc import Iterator
from dataclasses import dataclass

import numpy as np
import torch
from stable_baselines3.common.policies import ActorCriticPolicy, BasePolicy
from stable_baselines3.common.torch_layers import BaseFeaturesExtractor, CombinedExtractor, FlattenExtractor
from torch import nn

Weights = dict[str, torch.Tensor]


@dataclass(frozen=True)
class AffineMap:
    """x = center + scale * standardized x."""

    center: np.ndarray
    scale: np.ndarray

    def invert_map(self) -> AffineMap:
        return AffineMap(-self.center / self.scale, 1 / self.scale)

    def to_tensors(self) -> tuple[torch.Tensor, torch.Tensor]:
        return torch.tensor(self.center, dtype=torch.float32), torch.tensor(self.scale, dtype=torch.float32)


def copy_weights(policy: BasePolicy) -> Weights:
    return {name: value.detach().cpu().clone() for name, value in policy.state_dict().items()}


def are_weights_equal(first: Weights, second: Weights) -> bool:
    return all(torch.equal(value, second[name]) for name, value in first.items())


def interpolate_weights(old: Weights, new: Weights, fraction: float) -> Weights:
    return {
        name: old[name].lerp(value, fraction) if value.is_floating_point() else value
        for name, value in new.items()
    }


def has_flatten_extractors(policy: BasePolicy) -> bool:
    """Whether states reach linear layers as they are. A user's features extractor may do anything first."""
    extractors = (module for module in policy.modules() if isinstance(module, BaseFeaturesExtractor))
    return all(type(extractor) in (FlattenExtractor, CombinedExtractor) for extractor in extractors)


def fold_input_normalization(policy: BasePolicy, weights: Weights, states: AffineMap) -> Weights:
    """From weights that take standardized states, the weights that take x and act the same."""
    if not states.center.any() and (states.scale == 1).all():
        return weights
    center, scale = states.to_tensors()
    result = dict(weights)
    for layer in _list_input_layers(policy):
        matrix = weights[f"{layer}.weight"].clone()
        matrix[:, : len(scale)] /= scale  # A Q-network's later columns take the action.
        result[f"{layer}.weight"] = matrix
        result[f"{layer}.bias"] = weights[f"{layer}.bias"] - matrix[:, : len(scale)] @ center
    return result


def pad_inputs(policy: BasePolicy, weights: Weights, width: int) -> Weights:
    """Return weights that take `width` inputs, and ignore those that `weights` did not have."""
    names = [f"{layer}.weight" for layer in _list_input_layers(policy)]
    return weights | {
        name: nn.functional.pad(weights[name], (0, width - weights[name].shape[1])) for name in names
    }


def permute_inputs(policy: BasePolicy, weights: Weights, column_order: np.ndarray) -> Weights:
    """From weights that take x, the weights that take `x[column_order]` and act the same."""
    result = dict(weights)
    if (column_order != np.arange(len(column_order))).any():
        for layer in _list_input_layers(policy):
            matrix = result[f"{layer}.weight"] = weights[f"{layer}.weight"].clone()
            matrix[:, : len(column_order)] = matrix[:, column_order]
    return result


def fold_output_scaling(policy: BasePolicy, weights: Weights, actions: AffineMap) -> Weights:
    """From weights that give standardized actions, the weights that give x."""
    if policy.squash_output:  # Such a policy scales its own actions.
        return weights
    center, scale = actions.to_tensors()
    return weights | {
        "action_net.weight": weights["action_net.weight"] * scale[:, None],
        "action_net.bias": weights["action_net.bias"] * scale + center,
        "log_std": weights["log_std"] + scale.log(),
    }


def _list_input_layers(policy: BasePolicy) -> Iterator[str]:
    """The names of the first linear layer of each of the policy's networks."""
    layers = [name for name, module in policy.named_modules() if isinstance(module, nn.Linear)]
    networks: list[tuple[str, ...]]
    if isinstance(policy, ActorCriticPolicy):
        networks = [("mlp_extractor.policy_net.", "action_net"), ("mlp_extractor.value_net.", "value_net")]
    else:
        heads = {".".join(name.split(".")[: 2 if ".qf" in name else 1]) for name in layers}
        networks = [(f"{head}.",) for head in sorted(heads)]
    for prefixes in networks:
        yield next(name for name in layers if name.startswith(prefixes))

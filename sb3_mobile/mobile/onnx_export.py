"""The whole controller as an ONNX model: raw observations in, clipped actions in the env's units out."""

import json
import logging
import warnings
from typing import Any

import numpy as np
import torch
from gymnasium import spaces
from torch import nn

from sb3_mobile.data.encoding import StateEncoder
from sb3_mobile.data.files import PathLike, open_atomic_writer
from sb3_mobile.data.spaces import BoxActions
from sb3_mobile.extras import import_extra
from sb3_mobile.mobile.encoding_policy import flatten_tensors
from sb3_mobile.mobile.learner import Learner
from sb3_mobile.nets.layers import to_tensor
from sb3_mobile.planning.normalized_policy import compute_policy_outputs
from sb3_mobile.planning.weight_transforms import Weights


class _Controller(nn.Module):
    """Takes each part of the observation, then `history` and `episode_start` if the policy has history."""

    def __init__(
        self, learner: Learner, weights: Weights, space: spaces.Space, encoder: StateEncoder
    ) -> None:
        super().__init__()
        self.space, self.encoder, self.features, self.codec = (
            space,
            encoder,
            learner.features,
            learner.policy.codec,
        )
        self.network, self.scale = learner.policy.copy_networks(weights)

    def forward(self, *inputs: torch.Tensor) -> tuple[torch.Tensor, ...]:
        features, space = self.features, self.space
        observations = (
            dict(zip(space.keys(), inputs, strict=False)) if isinstance(space, spaces.Dict) else inputs[0]
        )
        states = flatten_tensors(observations, space)
        if not self.encoder.is_identity:
            states = (states - torch.tensor(self.encoder.offset)) / torch.tensor(self.encoder.scale)
        rows = features.compute_frames(states.float())
        if features.history_length:
            rows = features.update_history(inputs[-2], inputs[-1], rows)
        actions, action_features = self._select_actions(
            rows, compute_policy_outputs(self.network, self.scale(rows))
        )
        return (actions, torch.cat([rows, action_features], dim=1)) if features.history_length else (actions,)

    def _select_actions(self, rows: torch.Tensor, outputs: torch.Tensor) -> tuple[torch.Tensor, torch.Tensor]:
        codec, shape = self.codec, (-1, *(self.codec.space.shape or ()))
        if isinstance(codec, BoxActions):
            unit_actions = self.features.limit_actions(rows, outputs.clamp(-1, 1))
            actions = (to_tensor(codec.center) + to_tensor(codec.half_range) * unit_actions).reshape(shape)
            low, high = torch.tensor(codec.space.low), torch.tensor(codec.space.high)
            return actions.to(low.dtype).clamp(low, high), unit_actions
        groups = outputs.split(codec.sizes.tolist(), dim=1)
        indices = [group.argmax(dim=1, keepdim=True) for group in groups]
        one_hots = [
            index == torch.arange(group.shape[1]) for index, group in zip(indices, groups, strict=True)
        ]
        return torch.cat(indices, dim=1).reshape(shape), torch.cat(one_hots, dim=1).float()


def export_onnx(
    path: PathLike,
    learner: Learner,
    weights: Weights,
    space: spaces.Space,
    encoder: StateEncoder,
    metadata: dict[str, Any],
) -> None:
    """Write the file atomically. Each of `metadata`'s values is stored as JSON."""
    import_extra("onnxscript", "onnx")
    # It warns of each torchvision operator that it can't register.
    logging.getLogger("torch.onnx._internal.exporter._registration").setLevel(logging.ERROR)
    parts = dict(space.spaces) if isinstance(space, spaces.Dict) else {"observations": space}
    inputs = {
        name: torch.tensor(np.zeros((2, *(part.shape or ())), part.dtype)) for name, part in parts.items()
    }
    output_names, features = ["actions"], learner.features
    if reserved := set(inputs) & {"actions", "history", "next_history", "episode_start"}:
        inputs = {
            f"observations.{name}" if name in reserved else name: value for name, value in inputs.items()
        }
    if features.history_length:
        inputs["history"] = torch.zeros(2, features.width + features.action_width)
        inputs["episode_start"] = torch.ones(2, dtype=torch.bool)
        output_names.append("next_history")
    with warnings.catch_warnings(action="ignore"):  # The exporter warns of its own deprecations.
        program: Any = torch.onnx.export(
            _Controller(learner, weights, space, encoder).eval(),
            tuple(inputs.values()),
            input_names=list(inputs),
            output_names=output_names,
            dynamic_shapes=(tuple({0: "batch"} for _ in inputs),),
            verbose=False,
        )
    for node in program.model.graph.all_nodes():
        node.metadata_props.clear()  # Stack traces, with this machine's paths.
    program.model.metadata_props.update({name: json.dumps(value) for name, value in metadata.items()})
    with open_atomic_writer(path) as file:
        file.write(program.model_proto.SerializeToString())

"""The user's SB3 policy as training sees it: on standardized states, with actions in [-1, 1]."""

import copy
from collections.abc import Callable
from typing import Any

import numpy as np
import torch
from stable_baselines3.common.policies import ActorCriticPolicy, BasePolicy
from stable_baselines3.sac.policies import SACPolicy

from sb3_mobile.data.spaces import ActionCodec, BoxActions
from sb3_mobile.nets.layers import Standardizer
from sb3_mobile.planning.round_inputs import TrainingData
from sb3_mobile.planning.weight_transforms import (
    AffineMap,
    Weights,
    copy_weights,
    fold_input_normalization,
    fold_output_scaling,
    has_flatten_extractors,
)

type Actor = Callable[[np.ndarray], np.ndarray]
"""From encoded states to unit actions."""


class NormalizedPolicy:
    """Cloning and every optimizer update this one network. Exported weights take encoded states directly."""

    EXPERT_SAMPLE_COUNT, LEARNER_SAMPLE_COUNT = 4000, 400

    def __init__(self, network: BasePolicy, scale: Standardizer, codec: ActionCodec) -> None:
        self.network, self.scale, self.codec = network, scale, codec
        # In training mode, BatchNorm and Dropout would make each update optimize another function than the
        # one that collected the rollouts, and TRPO's line search would reject or misjudge its steps.
        network.set_training_mode(False)
        network.set_training_mode = _ignore_training_mode  # type: ignore[method-assign]
        self._is_standardized = has_flatten_extractors(network)
        # A trained policy holds an autograd graph, and can no longer be copied.
        self._template = copy.deepcopy(network).cpu()

    def fit_input_statistics(self, data: TrainingData) -> None:
        """A few of the learner's states give a scale to coordinates that the expert holds constant."""
        samples = (
            data.expert_pairs.sample(self.EXPERT_SAMPLE_COUNT),
            data.replay.sample(self.LEARNER_SAMPLE_COUNT),
        )
        if self._is_standardized:
            self.scale.fit_statistics(np.vstack([pairs.states for pairs in samples]))

    def compute_outputs(self, states: torch.Tensor) -> torch.Tensor:
        """Return mean unit actions, or logits."""
        return compute_policy_outputs(self.network, self.scale(states))

    def export_weights(self) -> Weights:
        weights = copy_weights(self.network)
        if not all(value.isfinite().all() for value in weights.values()):
            raise FloatingPointError("The planner diverged to NaN or infinity. The last policy was kept.")
        weights = fold_input_normalization(self.network, weights, self._get_input_map())
        if isinstance(self.codec, BoxActions):
            action_map = AffineMap(self.codec.center, self.codec.half_range)
            weights = fold_output_scaling(self.network, weights, action_map)
        return weights

    def load_weights(self, weights: Weights) -> None:
        self.network.load_state_dict(self._normalize_weights(weights))

    def copy_networks(self, weights: Weights) -> tuple[BasePolicy, Standardizer]:
        """Return the policy with these weights, and its input standardizer, on the CPU."""
        network = copy.deepcopy(self._template)
        network.load_state_dict(self._normalize_weights(weights))
        return network, copy.deepcopy(self.scale).cpu()

    def create_actor(self, weights: Weights, rng: np.random.Generator | None = None) -> Actor:
        """Return a frozen policy on the CPU, without `predict`'s slow checks. With `rng`, it samples."""
        network, scale = self.copy_networks(weights)

        @torch.no_grad()
        def compute_unit_actions(states: np.ndarray) -> np.ndarray:
            outputs = compute_policy_outputs(network, scale(states)).numpy()
            if rng and isinstance(self.codec, BoxActions):
                outputs = rng.normal(outputs, network.get_parameter("log_std").exp().numpy())
            elif rng:
                outputs = rng.gumbel(outputs)
            return self.codec.select_actions(outputs)

        return compute_unit_actions

    def clip_action_std(self, low: float, high: float) -> None:
        """Keep the standard deviation of a Gaussian policy's unit actions between `low` and `high`."""
        if isinstance(self.network, ActorCriticPolicy) and isinstance(self.codec, BoxActions):
            self.network.log_std.data.clamp_(*torch.tensor([low, high]).log().tolist())

    def _get_input_map(self) -> AffineMap:
        return AffineMap(self.scale.mean.numpy(force=True), self.scale.std.numpy(force=True))

    def _normalize_weights(self, weights: Weights) -> Weights:
        if isinstance(self.codec, BoxActions):
            action_map = AffineMap(self.codec.center, self.codec.half_range)
            weights = fold_output_scaling(self.network, weights, action_map.invert_map())
        return fold_input_normalization(self.network, weights, self._get_input_map().invert_map())


def _ignore_training_mode(mode: bool) -> None:
    """Replaces `set_training_mode` on a policy that stays in evaluation mode."""


def compute_policy_outputs(policy: Any, inputs: torch.Tensor) -> torch.Tensor:
    if isinstance(policy, ActorCriticPolicy):
        features = policy.pi_features_extractor(inputs)
        return policy.action_net(policy.mlp_extractor.forward_actor(features))
    if isinstance(policy, SACPolicy):  # Its distribution's argument checks can't be exported.
        return policy.actor.get_action_dist_params(inputs)[0].tanh()
    return policy._predict(inputs, deterministic=True)

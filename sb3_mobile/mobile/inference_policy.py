"""The policy that users hold: an SB3 one, on the observations that their env gives."""

from typing import Any

import numpy as np
import torch
from gymnasium import spaces
from stable_baselines3.common.base_class import BaseAlgorithm
from stable_baselines3.common.policies import BasePolicy
from stable_baselines3.common.vec_env import VecNormalize

from sb3_mobile.data.encoding import StateEncoder
from sb3_mobile.data.spaces import (
    check_matching_spaces,
    compute_column_order,
    find_valid_rows,
    flatten_observations,
)
from sb3_mobile.mobile.encoding_policy import BUFFER_NAMES, get_policy_class, get_policy_encoder
from sb3_mobile.mobile.feature_policy import FeatureExtractor, create_feature_policy_class
from sb3_mobile.mobile.normalization import compute_normalization, list_statistics
from sb3_mobile.mobile.real_env import RealEnv
from sb3_mobile.nets.features import FeatureMap
from sb3_mobile.nets.randomness import seed_global_generators
from sb3_mobile.planning.policy_spec import PolicySpec
from sb3_mobile.planning.weight_transforms import (
    AffineMap,
    Weights,
    copy_weights,
    fold_input_normalization,
    has_flatten_extractors,
    permute_inputs,
)


class InferencePolicy:
    """Training keeps weights for encoded states. This policy takes the observations that `env.venv` emits."""

    def __init__(
        self,
        env: RealEnv,
        planner: type[BaseAlgorithm],
        policy_spec: PolicySpec,
        policy_kwargs: dict[str, Any],
        device: torch.device,
        features: FeatureMap | None = None,
    ) -> None:
        self.env, self.planner, self.policy_kwargs = env, planner, policy_kwargs
        self.policy_spec, self.device, self.features = policy_spec, device, features
        space = env.venv.observation_space
        self._column_order = compute_column_order(env.observation_space, space)
        if features is not None:
            self.policy_kwargs = policy_kwargs | {
                "features_extractor_class": FeatureExtractor,
                "features_extractor_kwargs": {"features": features},
            }
            self._input_encoder = env.encoder
            constructor: Any = create_feature_policy_class(policy_spec.get_policy_class(planner, space))
            self.policy: BasePolicy = constructor(
                space, env.action_space, lambda _: 1e-3, **self.policy_kwargs
            ).to(device)
            return
        # Columns that a VecNormalize covers are already converted in float64, and need no second conversion.
        offset, scale = env.encoder.offset.copy(), env.encoder.scale.copy()
        statistics = list_statistics(env.normalizer, env.observation_space)
        for columns, _ in statistics:
            offset[columns], scale[columns] = 0, 1
        self._input_encoder = StateEncoder(offset, scale)
        ordered_encoder = self._input_encoder.select_columns(self._column_order)
        build: Any = get_policy_class(policy_spec.get_policy_class(planner, space), space, ordered_encoder)
        policy = build(space, env.action_space, lambda _: 1e-3, **policy_kwargs)
        self.policy = policy.to(self.device)
        self.policy.set_training_mode(False)
        if has_flatten_extractors(policy):
            return
        if not isinstance(space, spaces.Box) or len(space.shape) != 1 or statistics:
            raise ValueError("A custom features extractor needs flat Box observations, and no VecNormalize.")
        if not env.encoder.is_identity:
            raise ValueError(
                "A custom features extractor gets raw float32 observations, which cannot represent the "
                f"offset or scale of coordinates {np.flatnonzero((offset != 0) | (scale != 1)).tolist()}. "
                "Rescale them in the env and the demonstrations, or use the default extractor."
            )

    def copy_for_env(self, env: RealEnv) -> InferencePolicy:
        """A policy of the same architecture for `env`. It is untrained until `load_weights`."""
        return InferencePolicy(
            env, self.planner, self.policy_spec, self.policy_kwargs, self.device, self.features
        )

    def copy_for_features(self, features: FeatureMap) -> InferencePolicy:
        """Return this policy if it has these features, and else an untrained one that has."""
        if self.features == (new_features := None if features.is_identity else features):
            return self
        kwargs = {
            name: value for name, value in self.policy_kwargs.items() if "features_extractor" not in name
        }
        with seed_global_generators(np.random.default_rng(0)):
            return InferencePolicy(
                self.env, self.planner, self.policy_spec, kwargs, self.device, new_features
            )

    def load_weights(self, weights: Weights) -> None:
        normalization = compute_normalization(self.env.normalizer, self.env.observation_space)
        if self.features is not None:
            inputs = self._compute_input_map(
                normalization, StateEncoder.create_identity(self.features.state_width)
            )
            buffers = {
                "column_order": np.argsort(self._column_order),
                "offset": inputs.center,
                "scale": inputs.scale,
            }
            self.policy.features_extractor.load_state_dict(
                {name: torch.tensor(each) for name, each in buffers.items()}
            )
            self.policy.load_state_dict(weights, strict=False)
            return
        inputs = self._compute_input_map(normalization, self._input_encoder)
        weights = fold_input_normalization(self.policy, weights, inputs.invert_map())
        weights = permute_inputs(self.policy, weights, self._column_order)
        self.policy.load_state_dict(weights | _split_encoder_buffers(self.policy.state_dict())[1])

    def extract_weights(self, trained: BasePolicy, normalizer: VecNormalize | None) -> Weights:
        """The weights of `trained`, which takes the output of `normalizer`, for encoded states."""
        space = self.env.observation_space
        if (width := spaces.flatdim(trained.observation_space)) != spaces.flatdim(space):
            raise ValueError(
                f"The trained policy's observation width is {width}, not {spaces.flatdim(space)}."
            )
        try:
            check_matching_spaces(self.env, space, trained.action_space)
        except ValueError as error:
            raise ValueError(f"The trained policy has another action space than the env. {error}") from error
        weights, _ = _split_encoder_buffers(copy_weights(trained))
        if not all(value.isfinite().all() for value in weights.values()):
            raise ValueError("The trained policy has NaN or infinity in its weights.")
        if (extractor := trained.features_extractor) is not None and isinstance(extractor, FeatureExtractor):
            return self._extract_feature_weights(weights, extractor, normalizer)
        if normalizer is not None and normalizer.norm_obs and not has_flatten_extractors(trained):
            raise ValueError("A custom features extractor needs flat Box observations, and no VecNormalize.")
        order = compute_column_order(trained.observation_space, space)
        normalization = compute_normalization(normalizer, trained.observation_space)
        inputs = self._compute_input_map(
            AffineMap(normalization.center[order], normalization.scale[order]),
            get_policy_encoder(trained).select_columns(order),
        )
        return fold_input_normalization(self.policy, permute_inputs(self.policy, weights, order), inputs)

    def _extract_feature_weights(
        self, weights: Weights, extractor: FeatureExtractor, normalizer: VecNormalize | None
    ) -> Weights:
        """Features are not affine in the states, so the two runs must encode states alike."""
        space, encoder = extractor._observation_space, self.env.encoder
        order = compute_column_order(space, self.env.observation_space)
        normalization = compute_normalization(normalizer, space)
        expected = (
            encoder.normalize_rows(normalization.center[order]),
            normalization.scale[order] / encoder.scale,
        )
        actual = extractor.offset.numpy(force=True), extractor.scale.numpy(force=True)
        if not (np.allclose(expected, actual) and order.tolist() == extractor.column_order.tolist()):
            raise ValueError(
                "The trained policy has history or angles, and its run had other demonstration statistics or "
                "another key order. Continue that run with load(), set_env() or set_demonstrations() instead."
            )
        return {name: value for name, value in weights.items() if "features_extractor." not in name}

    def check_observations(self, observations: Any) -> None:
        """Refuse values that tanh would saturate into a valid-looking action."""
        space = self.env.observation_space
        rows = flatten_observations(space, observations)
        if not (is_row_usable := find_valid_rows(self._input_encoder.encode_states(rows))).all():
            raise ValueError(
                f"The observation holds NaN, infinity or a magnitude above 1e15: "
                f"{rows[is_row_usable.argmin()]}."
            )

    def _compute_input_map(self, normalization: AffineMap, input_encoder: StateEncoder) -> AffineMap:
        """The map to encoded states from a first layer's inputs, which had these two conversions."""
        center = normalization.center + normalization.scale * input_encoder.offset
        scale = normalization.scale * input_encoder.scale
        return AffineMap(self.env.encoder.normalize_rows(center), scale / self.env.encoder.scale)

    def to_sb3(self, algorithm: type[BaseAlgorithm] | None, kwargs: dict[str, Any]) -> BaseAlgorithm:
        build: Any = algorithm or self.planner
        policy_class = type(self.policy)
        if not issubclass(policy_class, build.policy_aliases["MlpPolicy"]):
            raise ValueError(
                f"{build.__name__} can't use the {policy_class.__name__} of {self.planner.__name__}."
            )
        settings = {"device": self.device, "policy_kwargs": dict(self.policy_kwargs)} | kwargs
        model = build(policy_class, self.env.venv, **settings)
        model.policy.load_state_dict(self.policy.state_dict())
        return model


def _split_encoder_buffers(state: Weights) -> tuple[Weights, Weights]:
    """A policy's `state_dict` as the networks' weights, and the buffers of its encoder."""
    buffers = {name: value for name, value in state.items() if name.endswith(BUFFER_NAMES)}
    return {name: value for name, value in state.items() if name not in buffers}, buffers

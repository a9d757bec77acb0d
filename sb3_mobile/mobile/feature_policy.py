"""SB3 policies that act on a `FeatureMap`'s features: rotations without wraps, and history."""

from typing import Any

import numpy as np
import torch
from gymnasium import spaces
from stable_baselines3.common.policies import BaseModel, BasePolicy
from stable_baselines3.common.torch_layers import BaseFeaturesExtractor

from sb3_mobile.data.spaces import create_action_codec
from sb3_mobile.mobile.encoding_policy import flatten_tensors
from sb3_mobile.nets.features import FeatureMap
from sb3_mobile.nets.layers import to_tensor

MISSING_HISTORY = (
    "This policy needs the episode's history, because the env has a delay or hidden state. Call "
    "`action, state = model.predict(observation, state, episode_start=is_first_step)`, with state=None and "
    "episode_start=True at an episode's first step, as evaluate_policy does. To train a policy without "
    "history, pass config={'features': {'action_history': 0, 'observation_history': 0}}."
)


class FeatureExtractor(BaseFeaturesExtractor):
    """From raw observations to frames. `FeatureModel` calls it before SB3's cast to float32."""

    column_order: torch.Tensor
    offset: torch.Tensor
    scale: torch.Tensor

    def __init__(self, observation_space: spaces.Space, features: FeatureMap) -> None:
        super().__init__(observation_space, features.width)
        self.features = features
        self.register_buffer("column_order", torch.arange(features.state_width))
        self.register_buffer("offset", torch.zeros(features.state_width, dtype=torch.float64))
        self.register_buffer("scale", torch.ones(features.state_width, dtype=torch.float64))

    def forward(self, observations: Any) -> torch.Tensor:
        rows = flatten_tensors(observations, self._observation_space)[:, self.column_order]
        return self.features.compute_frames(torch.addcmul(self.offset, self.scale, rows).float())


class FeatureModel(BaseModel):
    """`predict`'s state holds the `history` of `FeatureMap.update_history`."""

    features_extractor: FeatureExtractor
    _step_features: torch.Tensor | None = None

    def extract_features(self, obs: Any, features_extractor: Any) -> torch.Tensor:
        if not features_extractor.features.history_length:
            return features_extractor(obs)
        if self._step_features is None:
            raise ValueError(MISSING_HISTORY)
        return self._step_features


def create_feature_policy_class(base: type[BasePolicy]) -> type[BasePolicy]:
    def predict(
        policy: Any,
        observation: Any,
        state: Any = None,
        episode_start: Any = None,
        deterministic: bool = False,
    ) -> tuple[np.ndarray, Any]:
        features = policy.features_extractor.features
        if not features.history_length:
            return base.predict(policy, observation, state, episode_start, deterministic)
        obs, _ = policy.obs_to_tensor(observation)
        count = len(next(iter(obs.values())) if isinstance(obs, dict) else obs)
        is_start = np.broadcast_to(np.array(False if episode_start is None else episode_start, bool), count)
        shape = count, features.width + features.action_width
        if state is None and not is_start.all():
            raise ValueError(MISSING_HISTORY)
        previous = np.zeros(shape) if state is None else np.asarray(state[0])
        if previous.shape != shape:
            raise ValueError(f"state[0] has shape {previous.shape}; expected {shape}, as predict returns it.")
        with torch.no_grad():
            inputs = to_tensor(previous, policy.device), torch.tensor(is_start, device=policy.device)
            rows = policy._step_features = features.update_history(*inputs, policy.features_extractor(obs))
        try:
            actions, _ = base.predict(policy, observation, None, None, deterministic)
        finally:
            policy._step_features = None
        codec = create_action_codec(policy.action_space)
        action_features = codec.encode_features(np.asarray(actions))
        if features.max_action_change is not None:
            action_features = features.limit_actions(rows.cpu(), to_tensor(action_features)).numpy()
            actions = codec.denormalize_actions(action_features).reshape(np.shape(actions))
        return actions, (np.hstack([rows.numpy(force=True), action_features]),)

    members = {"predict": predict, "unencoded_class": base, "__module__": __name__}
    return type(f"Feature{base.__name__}", (base, FeatureModel), members)


def get_feature_map(policy: BasePolicy) -> FeatureMap | None:
    return policy.features_extractor.features if isinstance(policy, FeatureModel) else None

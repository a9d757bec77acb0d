"""A frozen copy of an SB3 algorithm's policy."""

from collections.abc import Mapping, Sequence
from typing import Any

import numpy as np
import sb3_contrib
import stable_baselines3
import torch
from stable_baselines3.common.base_class import BaseAlgorithm
from stable_baselines3.common.policies import BasePolicy
from stable_baselines3.common.torch_layers import FlattenExtractor

from sb3_mobile.data.trees import ACTIVATIONS, decode_tree, encode_tree
from sb3_mobile.pac.policy import PACPolicy
from sb3_mobile.pac.real_system import Actor


class NetworkPolicy(PACPolicy):
    def __init__(
        self,
        policy_class: type[BasePolicy],
        arguments: dict[str, Any],
        parameters: Mapping[str, torch.Tensor],
        normalization: Mapping[str, np.ndarray],
    ) -> None:
        self._arguments, self._normalization = arguments, dict(normalization)
        with torch.random.fork_rng(devices=[]):
            self.network = policy_class(lr_schedule=lambda _: 0.0, **arguments)
        self.network.load_state_dict(parameters)

    @classmethod
    def from_algorithm(cls, algorithm: BaseAlgorithm) -> NetworkPolicy:
        arguments = {k: v for k, v in algorithm.policy_kwargs.items() if not k.startswith("optimizer_")}
        arguments.update(observation_space=algorithm.observation_space, action_space=algorithm.action_space)
        if algorithm.use_sde:
            arguments["use_sde"] = True
        normalization = {}
        wrapper: Any = algorithm.get_vec_normalize_env()
        if wrapper is not None and wrapper.norm_obs:
            scale = np.sqrt(wrapper.obs_rms.var + wrapper.epsilon)
            normalization = {
                "mean": wrapper.obs_rms.mean.copy(),
                "scale": scale,
                "clip": np.array(wrapper.clip_obs),
            }
        return cls(type(algorithm.policy), arguments, algorithm.policy.state_dict(), normalization)

    def predict(
        self,
        observation: Any,
        state: Any = None,
        episode_start: np.ndarray | None = None,
        deterministic: bool = True,
    ) -> tuple[Any, Any]:
        """Deterministic unless told otherwise, since that is the policy that was measured."""
        if self._normalization:
            mean, scale, clip = (self._normalization[name] for name in ("mean", "scale", "clip"))
            observation = ((observation - mean) / scale).clip(-clip, clip)
        return self.network.predict(observation, state, episode_start, deterministic)

    def create_actor(self, deterministic: bool = True) -> Actor:
        state = None

        def select_action(observation: np.ndarray, step: int) -> Any:
            nonlocal state
            action, state = self.predict(observation, state if step else None, deterministic=deterministic)
            return action[()]

        return select_action

    def _get_arrays(self) -> dict[str, np.ndarray]:
        arrays = {f"network.{name}": value.numpy() for name, value in self.network.state_dict().items()}
        return arrays | {f"normalisation.{name}": value for name, value in self._normalization.items()}

    def _encode_header(self, arrays: dict[str, np.ndarray]) -> dict[str, Any]:
        parts = {"class": type(self.network), "arguments": self._arguments}
        try:
            return {name: encode_tree(part, arrays, _get_qualified_name) for name, part in parts.items()}
        except TypeError as error:
            raise TypeError(f"The policy's argument {error} Use `policy.network.save`.") from error

    @classmethod
    def _build_from_parts(
        cls, header: dict[str, Any], arrays: Mapping[str, np.ndarray], classes: Sequence[type]
    ) -> NetworkPolicy:
        known = {_get_qualified_name(known): known for known in (*_get_library_classes(), *classes)}

        def resolve_class(name: str) -> type:
            if name not in known:
                raise ValueError(f"The policy was built with {name}. Pass that class to load, in `classes`.")
            return known[name]

        parameters = {
            name: torch.tensor(value) for name, value in _select_by_prefix("network.", arrays).items()
        }
        policy_class, arguments = (
            decode_tree(header[name], arrays, resolve_class) for name in ("class", "arguments")
        )
        return cls(policy_class, arguments, parameters, _select_by_prefix("normalisation.", arrays))


def _select_by_prefix(prefix: str, arrays: Mapping[str, np.ndarray]) -> dict[str, np.ndarray]:
    return {name.removeprefix(prefix): value for name, value in arrays.items() if name.startswith(prefix)}


def _get_library_classes() -> list[type]:
    """Return the classes that a file may name by default: SB3's policies and torch's activations."""
    exported = [*vars(stable_baselines3).values(), *vars(sb3_contrib).values()]
    algorithms = [item for item in exported if isinstance(item, type) and issubclass(item, BaseAlgorithm)]
    return [FlattenExtractor, *ACTIVATIONS, *(p for a in algorithms for p in a.policy_aliases.values())]


def _get_qualified_name(cls: type) -> str:
    return f"{cls.__module__.partition('.')[0]}.{cls.__qualname__}"

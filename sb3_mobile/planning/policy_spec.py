"""From the `policy=` argument to a specification for building that policy on any spaces."""

from collections.abc import Callable
from dataclasses import dataclass
from typing import Any

from gymnasium import spaces
from sb3_contrib.common.maskable.policies import MaskableActorCriticPolicy
from sb3_contrib.common.recurrent.policies import RecurrentActorCriticPolicy
from stable_baselines3.common.base_class import BaseAlgorithm
from stable_baselines3.common.policies import ActorCriticPolicy, BasePolicy
from stable_baselines3.common.torch_layers import CombinedExtractor, FlattenExtractor

ALIASES = ("MlpPolicy", "MultiInputPolicy")
PolicySource = str | type[BasePolicy] | BasePolicy | BaseAlgorithm | Callable[[Any], Any]


@dataclass(frozen=True)
class PolicySpec:
    policy_class: type[BasePolicy] | None
    """None means the planner's own MLP policy, in the form that suits the observations."""
    kwargs: dict[str, Any]

    def get_policy_class(
        self, planner: type[BaseAlgorithm], observation_space: spaces.Space
    ) -> type[BasePolicy]:
        return (
            self.policy_class or planner.policy_aliases[ALIASES[isinstance(observation_space, spaces.Dict)]]
        )


def is_plain_function(source: Any) -> bool:
    return callable(source) and not isinstance(source, type) and not hasattr(source, "predict")


def parse_policy_argument(
    source: PolicySource, kwargs: dict[str, Any] | None, planner: type[BaseAlgorithm]
) -> tuple[PolicySpec, BasePolicy | None]:
    """Return the specification, and the trained policy to start from if `source` is one."""
    aliases = getattr(planner, "policy_aliases", {})
    if "MlpPolicy" not in aliases or issubclass(aliases["MlpPolicy"], MaskableActorCriticPolicy):
        raise ValueError(
            "planner must be an SB3 algorithm class with a feed-forward MlpPolicy and no action masks, "
            f"such as TRPO, PPO or SAC, not {planner!r}."
        )
    trained = getattr(source, "policy", source)
    if isinstance(trained, BasePolicy):
        if kwargs:
            raise ValueError("A trained policy defines its own architecture, so omit policy_kwargs.")
        return _create_spec(type(trained), _get_architecture(trained), planner), trained
    if isinstance(source, type) and issubclass(source, BasePolicy):
        return _create_spec(source, kwargs or {}, planner), None
    if source in ALIASES or is_plain_function(source):
        return PolicySpec(None, dict(kwargs or {})), None
    raise ValueError(
        f"policy must be 'MlpPolicy', an SB3 policy class, a trained policy or a function of an observation, "
        f"not {source!r}."
    )


def _create_spec(
    policy_class: type[BasePolicy], kwargs: dict[str, Any], planner: type[BaseAlgorithm]
) -> PolicySpec:
    policy_class = getattr(policy_class, "unencoded_class", policy_class)
    if issubclass(policy_class, RecurrentActorCriticPolicy):
        raise ValueError(
            f"MobILE trains feed-forward policies, and {policy_class.__name__} is recurrent. Use "
            "'MlpPolicy', with gymnasium.wrappers.FrameStackObservation if the task needs history."
        )
    default_classes = [planner.policy_aliases[alias] for alias in ALIASES]
    if not issubclass(policy_class, default_classes[0]):
        raise ValueError(
            f"The planner {planner.__name__} can't train a {policy_class.__name__}. "
            "If it is SAC's or TD3's, pass that algorithm as planner=."
        )
    if policy_class.__module__ == "imitation.policies.base":
        # Those classes only set the hidden sizes, and a file that names them would need imitation to load.
        hidden_sizes = [32, 32] if issubclass(policy_class, ActorCriticPolicy) else [1024, 1024]
        return PolicySpec(None, {"net_arch": hidden_sizes} | kwargs)
    return PolicySpec(None if policy_class in default_classes else policy_class, dict(kwargs))


def _get_architecture(policy: BasePolicy) -> dict[str, Any]:
    parameters = policy._get_constructor_parameters()
    if parameters.get("use_sde"):
        raise ValueError("MobILE can't start from a policy with state-dependent exploration (use_sde=True).")
    kwargs: dict[str, Any] = {
        name: parameters[name] for name in ("net_arch", "activation_fn", "n_critics") if name in parameters
    }
    is_standard = parameters["features_extractor_class"] in (FlattenExtractor, CombinedExtractor)
    if not (is_standard or hasattr(policy, "unencoded_class")):
        kwargs |= {
            name: parameters[name] for name in ("features_extractor_class", "features_extractor_kwargs")
        }
        kwargs["share_features_extractor"] = policy.share_features_extractor
    return kwargs

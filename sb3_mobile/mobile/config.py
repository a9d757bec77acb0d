"""MobILE's settings. The defaults are meant for every task."""

from collections.abc import Mapping
from dataclasses import dataclass, fields, is_dataclass, replace
from typing import Any

from sb3_mobile.dynamics import EnsembleConfig, PairConfig
from sb3_mobile.dynamics.feature_detection import FeatureConfig
from sb3_mobile.nets.fitting import SGDConfig
from sb3_mobile.planning.config import CloningConfig, PaperPlanningConfig, PlanningConfig, check_setting
from sb3_mobile.rewards import MMDConfig, NeuralConfig


@dataclass(frozen=True)
class RoundConfig:
    """How real steps are taken."""

    schedule: tuple[tuple[int, int], ...] = ((0, 500), (3_000, 1_000), (20_000, 2_000))
    """(From this many real steps on, rounds of this length). Short rounds save steps, long ones time."""
    noise: float = 0.3
    """Exploration noise, in standard deviations of the expert's inferred actions."""
    max_noise: float = float("inf")
    """The most that exploration moves an action, in half action ranges; for discrete actions, how often."""
    whole_episodes: bool = False
    """Train only once an episode has ended, so that a real system is never left waiting inside one."""
    reset_when_lost: bool = True
    """Reset a single env early once it is stuck far from the expert's states, such as on its back."""
    replay_size: int = 200_000
    max_steps: int = 200_000
    """The most real steps that a `learn()` with no budget takes."""
    on_policy: bool = False
    """Act as the paper does: by sampling from the policy, from the first step, in place of `noise`."""
    max_action_change: float | None = None
    """The most that a Box action changes in one step, in half ranges. The returned policy obeys it too."""

    def __post_init__(self) -> None:
        check_setting(
            self.max_action_change is None or self.max_action_change > 0, "max_action_change must be positive"
        )
        starts, lengths = zip(*self.schedule, strict=True)
        check_setting(starts[0] == 0 and list(starts) == sorted(starts), "schedule must rise from 0 steps")
        check_setting(
            min(*lengths, self.replay_size, self.max_steps) >= 1, "lengths and sizes must be positive"
        )
        check_setting(
            not self.on_policy or self.max_noise == float("inf"), "on_policy can't keep to a max_noise"
        )
        check_setting(self.noise >= 0 and self.max_noise >= 0, "noise and max_noise must not be negative")

    def get_round_length(self, step_count: int) -> int:
        return [length for start, length in self.schedule if start <= step_count][-1]


@dataclass(frozen=True)
class MobILEConfig:
    rounds: RoundConfig = RoundConfig()
    ensemble: EnsembleConfig | PairConfig = EnsembleConfig()
    discriminator: NeuralConfig | MMDConfig = NeuralConfig()
    planning: PlanningConfig | PaperPlanningConfig = PlanningConfig()
    cloning: CloningConfig | None = CloningConfig()
    """None switches cloning off."""
    select: bool = True
    """Return the averaged and assessed policy. If false, return the latest; training is the same."""
    features: FeatureConfig = FeatureConfig()

    @staticmethod
    def paper(task: str, bonus_weight: float | None = None) -> MobILEConfig:
        """The paper's Table 1, for one of the env ids in `TABLE_1`. `bonus_weight` is its lambda."""
        if task not in TABLE_1:
            raise ValueError(f"The paper gives settings for {', '.join(TABLE_1)}, and none for {task!r}.")
        round_episodes, replay_episodes, pair, planning = TABLE_1[task]
        rounds = RoundConfig(
            schedule=((0, round_episodes * planning.horizon),),
            replay_size=replay_episodes * planning.horizon,
            reset_when_lost=False,
            on_policy=True,
        )
        if bonus_weight is not None:
            planning = replace(planning, bonus_weight=bonus_weight)
        discriminator = MMDConfig(features=128, quantile=0.1, cost_filter=(-1.0, 0.0))
        features = FeatureConfig(action_history=0, observation_history=0, angles={}, quaternions=())
        return MobILEConfig(rounds, pair, discriminator, planning, None, select=False, features=features)


def resolve_config(config: MobILEConfig | Mapping[str, Any] | None, defaults: MobILEConfig) -> MobILEConfig:
    """A nested dict, such as `{"planning": {"updates": 4}}`, overrides those fields of `defaults`."""
    if config is None or isinstance(config, Mapping):
        return _override_fields(defaults, config or {}, "config")
    if not isinstance(config, MobILEConfig):
        raise TypeError(f"config must be a MobILEConfig or a nested dict, not {type(config).__name__}.")
    return config


def _override_fields(defaults: Any, overrides: Mapping[str, Any], path: str) -> Any:
    names, changes = [field.name for field in fields(defaults)], {}
    for name, value in overrides.items():
        if name not in names:
            raise ValueError(f"{path} has no field {name!r}. Its fields are {', '.join(names)}.")
        if is_dataclass(default := getattr(defaults, name)) and isinstance(value, Mapping):
            value = _override_fields(default, value, f"{path}.{name}")
        changes[name] = value
    return replace(defaults, **changes)


# Env id: (a round's real steps and the replay's size, both in horizons; the model; the planning)
TABLE_1 = {
    "CartPole-v1": (
        2,
        10,
        PairConfig(),
        PaperPlanningConfig(500, 2, 3, 1e-3, (64, 64), (128, 128), cg_steps=50),
    ),
    "sb3_mobile/BinnedReacher-v0": (
        2,
        10,
        PairConfig(fit=SGDConfig(passes=100)),
        PaperPlanningConfig(50, 10, 10, 1.5e-3, (64, 64), (128, 128)),
    ),
    "sb3_mobile/StochasticCartPole-v0": (
        2,
        10,
        PairConfig(stochastic=True),
        PaperPlanningConfig(200, 4, 5, 1e-3, (32, 32), (32, 32)),
    ),
    "sb3_mobile/ShortHopper-v0": (
        8,
        16,
        PairConfig((512, 512), SGDConfig(passes=50, gradient_clip=4.0)),
        PaperPlanningConfig(
            400,
            8,
            10,
            0.1,
            (32, 32),
            (128, 128),
            cg_steps=10,
            cg_damping=1e-4,
            target_kl=0.025,
            least_log_std=-1.0,
            critic_passes=2,
            critic_epsilon=1e-8,
            critic_weight_decay=1e-3,
        ),
    ),
}

"""The settings of planning and cloning."""

import math
from dataclasses import dataclass, replace
from typing import ClassVar, Literal

from sb3_mobile.dynamics import InverseConfig
from sb3_mobile.nets.fitting import FitConfig
from sb3_mobile.rewards.bonus import DEFAULT_QUANTILE

MIN_BATCH_SIZE = 16


def check_setting(is_valid: bool, rule: str) -> None:
    if not is_valid:
        raise ValueError(f"Invalid setting: {rule}.")


@dataclass(frozen=True)
class PlanningConfig:
    """How the policy is improved inside the model."""

    updates: int = 6
    """After a round of 1,000 steps: fewer in the cloning phase, more while episodes fail. 0 disables it."""
    n_envs: int | None = None
    n_steps: int | None = None
    gamma: float | None = None
    """Each update imagines `n_envs` episodes for `n_steps` steps. None is as in `resolve_sizes`."""
    noise: float = 0.5
    """The planner's action noise, in standard deviations of the expert's inferred actions."""
    expert_starts: float = 0.35
    initial_starts: float = 0.1
    """Fractions of imagined episodes that start from those states. The rest start from recent real ones."""
    bonus_weight: float = 0.05
    """The paper's lambda. The imitation reward is weighted by 1 - lambda."""
    pathwise: bool = True
    """Compute TRPO's advantages by differentiating the model, if possible and with several Box actions."""
    optimizer: Literal["auto", "trpo", "sac_svg"] = "auto"
    """The default starts with `planner`, and continues with SAC-SVG if that stops improving the policy."""
    short_episode_steps: int = 16
    """Under a shorter time limit, imagined episodes are as long as real ones."""
    bonus_quantile: ClassVar[float] = DEFAULT_QUANTILE

    def __post_init__(self) -> None:
        n_envs, n_steps, gamma = self.sizes
        check_setting(self.updates >= 0 and min(n_envs, n_steps) >= 1, "updates and sizes must be positive")
        check_setting(n_envs * n_steps >= MIN_BATCH_SIZE, f"planning needs {MIN_BATCH_SIZE} steps an update")
        check_setting(0 < gamma < 1, "gamma must lie strictly between 0 and 1")
        check_setting(self.noise > 0, "the planner's noise must be positive")
        check_setting(0 <= self.bonus_weight <= 1, "bonus_weight must lie between 0 and 1")
        check_setting(
            self.optimizer in ("auto", "trpo", "sac_svg"),
            "planner must be a class, or one of auto, trpo or sac_svg",
        )
        fractions = self.expert_starts, self.initial_starts
        check_setting(
            min(fractions) >= 0 and sum(fractions) <= 1,
            "expert_starts and initial_starts must sum to at most 1",
        )

    def resolve_sizes(self, time_limit: int | None) -> PlanningConfig:
        """Return these settings with `n_envs`, `n_steps` and `gamma` filled in."""
        n_envs, n_steps, gamma = self.sizes
        if time_limit and time_limit < self.short_episode_steps and self.n_steps is None:
            n_steps = time_limit
            n_envs, gamma = (
                max(self.n_envs or 2048 // n_steps, math.ceil(MIN_BATCH_SIZE / n_steps)),
                self.gamma or max(0.01, 1 - 1 / n_steps),
            )
        return replace(self, n_envs=n_envs, n_steps=n_steps, gamma=gamma)

    @property
    def sizes(self) -> tuple[int, int, float]:
        """`n_envs`, `n_steps` and `gamma`. Pathwise gradients allow fewer, longer episodes."""
        n_envs, n_steps, gamma = (64, 56, 0.99) if self.pathwise else (256, 32, 0.98)
        return (
            n_envs if self.n_envs is None else self.n_envs,
            n_steps if self.n_steps is None else self.n_steps,
            gamma if self.gamma is None else self.gamma,
        )


@dataclass(frozen=True)
class PaperPlanningConfig:
    """The paper's planning: one update of the discriminator, then TRPO on whole episodes."""

    horizon: int
    episodes: int
    """Imagined episodes for each TRPO update."""
    updates: int
    bonus_weight: float
    policy: tuple[int, ...]
    critic: tuple[int, ...]
    cg_steps: int = 100
    cg_damping: float = 1e-3
    target_kl: float = 0.01
    gae_lambda: float = 0.97
    gamma: float = 0.995
    least_log_std: float = -float("inf")
    critic_passes: int = 1
    critic_epsilon: float = 1e-5
    critic_weight_decay: float = 0.0
    pathwise: ClassVar[bool] = False
    bonus_quantile: ClassVar[float] = 1.0

    def __post_init__(self) -> None:
        check_setting(
            min(self.horizon, self.episodes, self.updates) >= 1, "updates and sizes must be positive"
        )
        check_setting(0 <= self.bonus_weight <= 1, "bonus_weight must lie between 0 and 1")

    @property
    def sizes(self) -> tuple[int, int, float]:
        return self.episodes, self.horizon, self.gamma


@dataclass(frozen=True)
class CloningConfig:
    """How the expert's actions are inferred and cloned."""

    inverse: InverseConfig = InverseConfig()
    fit: FitConfig = FitConfig(steps=200, learning_rate=2e-3, prior_rows=100)

"""Reading the time limit of a `VecEnv`, whose envs may be in other processes."""

from bisect import bisect_left
from dataclasses import dataclass
from typing import Any

from gymnasium.wrappers import TimeLimit
from stable_baselines3.common.vec_env import SubprocVecEnv, VecEnv

from sb3_mobile.data.episodes import get_time_limit


@dataclass(frozen=True)
class _TimeLimitAtMost:
    """`isinstance(wrapper, self)` holds for a `TimeLimit` of at most `max_steps`."""

    max_steps: int

    def __instancecheck__(self, wrapper: object) -> bool:
        return isinstance(wrapper, TimeLimit) and wrapper._max_episode_steps <= self.max_steps


def find_vec_env_time_limit(env: VecEnv) -> int | None:
    """The smallest time limit of the first env, or None."""
    base: Any = env.unwrapped
    if envs := getattr(base, "envs", None):
        return get_time_limit(envs[0])
    if isinstance(base, SubprocVecEnv) and base.env_is_wrapped(TimeLimit, 0)[0]:
        # get_attr reaches only the outermost TimeLimit. Only env_is_wrapped visits every wrapper.
        def has_limit_within(max_steps: int) -> bool:
            return base.env_is_wrapped(_TimeLimitAtMost(max_steps), 0)[0]  # type: ignore[arg-type]

        return bisect_left(range(base.get_attr("_max_episode_steps", 0)[0]), True, key=has_limit_within)
    try:
        spec = env.get_attr("spec", 0)[0]
    except AttributeError:  # A VecEnv need not be made of gymnasium envs.
        return None
    return getattr(spec, "max_episode_steps", None)

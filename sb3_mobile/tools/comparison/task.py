"""A task to compare methods on: an env, demonstrations, and a budget of real steps."""

from collections.abc import Callable, Sequence
from dataclasses import dataclass, replace
from pathlib import Path

import gymnasium as gym
import numpy as np

from sb3_mobile.data.demonstrations import Demonstrations


@dataclass(frozen=True)
class Task:
    name: str
    make_env: Callable[[], gym.Env]
    demos: Demonstrations
    expert_return: float
    """NaN if it is unknown, and then so is every score."""
    steps: int | None
    """MobILE's budget. None lets it stop by itself."""
    episode_count: int = 20
    observed: Sequence[int] | None = None

    def wrap_env(self, wrapper: Callable[[gym.Env], gym.Env]) -> Task:
        return replace(self, make_env=lambda: wrapper(self.make_env()))


def read_mean_return(path: Path) -> float:
    """The mean of an npz file's `returns` array, or NaN if there is none."""
    if path.suffix != ".npz":
        return np.nan
    with np.load(path.expanduser(), allow_pickle=False) as file:
        return float(file["returns"].mean()) if "returns" in file else np.nan

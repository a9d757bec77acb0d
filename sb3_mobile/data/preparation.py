"""Preprocessing of loaded demonstrations for a run."""

from collections.abc import Sequence
from dataclasses import replace

import numpy as np
from gymnasium import spaces

from sb3_mobile.data.demonstrations import Demonstrations, check_demonstrations
from sb3_mobile.data.one_hot import expand_discrete_columns
from sb3_mobile.data.outliers import repair_demonstrations


def prepare_demonstrations(
    demos: Demonstrations,
    space: spaces.Space,
    start_state: np.ndarray,
    observed: Sequence[int] | None,
    check_units: bool,
) -> Demonstrations:
    """Return `demos` without outliers and in the env's flat order, or raise if they don't fit `space`."""
    if (episodes := repair_demonstrations(demos.episodes, demos.names)) is not demos.episodes:
        demos = replace(demos, episodes=tuple(episodes))
    demos = expand_discrete_columns(demos, space)
    return check_demonstrations(demos, space, start_state, observed=observed, check_units=check_units)

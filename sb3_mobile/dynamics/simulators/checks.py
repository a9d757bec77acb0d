"""Validation of user-supplied simulators and feature maps."""

from collections.abc import Sequence
from typing import Any

import gymnasium as gym
import numpy as np
from scipy import sparse


def parse_feature_rows(values: Sequence[Any], limit: int) -> sparse.csr_array:
    """Validate a feature map's outputs (region indices or probability vectors), and return them as (n, d)."""
    try:
        table = np.array(values, float)
    except (TypeError, ValueError) as error:
        raise ValueError(
            "features must always return a region index, or always a vector of one length."
        ) from error
    if table.ndim == 1:
        is_valid = np.isfinite(table) & (table >= 0) & (table == np.floor(table))
    else:
        flat = table.reshape(len(table), -1)
        is_valid = (flat >= 0).all(axis=1) & (np.abs(flat.sum(axis=1) - 1) <= 1e-5) & (table.ndim == 2)
    if not is_valid.all():
        raise ValueError(
            f"features returned {values[int(is_valid.argmin())]}. "
            "It must return a region index (0, 1, ...) "
            "or a vector of probabilities that sums to 1."
        )
    width = table.shape[1] if table.ndim == 2 else int(table.max()) + 1
    if width > limit:
        raise ValueError(f"features has {width} regions, but the limit is {limit}. Index regions from 0.")
    if table.ndim == 1:
        return sparse.csr_array(
            (np.ones(len(table)), table.astype(int), np.arange(len(table) + 1)), (len(table), width)
        )
    return sparse.csr_array(table / table.sum(axis=1, keepdims=True))


def parse_simulators(simulators: Sequence[gym.Env]) -> list[gym.Env]:
    envs = list(simulators) if isinstance(simulators, Sequence) else []
    if not envs or not all(isinstance(env, gym.Env) for env in envs):
        raise TypeError("simulators must be a non-empty list of gymnasium envs.")
    for index, env in enumerate(envs):
        check_same_spaces(env, envs[0], f"Simulator {index}")
    return envs


def check_same_spaces(env: gym.Env, first_simulator: gym.Env, name: str) -> None:
    for kind in ("observation", "action"):
        space, expected = (getattr(e, f"{kind}_space") for e in (env, first_simulator))
        if space != expected:
            raise ValueError(f"{name} has the {kind} space {space}, but simulator 0 has {expected}.")

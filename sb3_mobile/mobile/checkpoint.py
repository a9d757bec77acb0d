"""The checkpoint file: a tree of plain values and arrays, and nothing that runs."""

import dataclasses
import os
from pathlib import Path
from typing import Any

import numpy as np
import torch
from sb3_contrib import TRPO
from stable_baselines3 import A2C, DDPG, PPO, SAC, TD3

from sb3_mobile.data.files import PathOrFile, read_archive, write_archive
from sb3_mobile.data.trees import ACTIVATIONS, decode_tree, encode_tree
from sb3_mobile.dynamics import InverseConfig
from sb3_mobile.mobile import config
from sb3_mobile.mobile.migrations import MIGRATIONS
from sb3_mobile.nets.features import FeatureMap
from sb3_mobile.nets.fitting import FitConfig
from sb3_mobile.planning.default_optimizer import TrainingPhaseConfig

KIND, VERSION = "MobILE checkpoint", 5

_CONFIGS: list[Any] = [value for value in vars(config).values() if dataclasses.is_dataclass(value)]
_CONFIGS += [FeatureMap, FitConfig, InverseConfig, TrainingPhaseConfig]
_OPTIMIZERS = [torch.optim.Adam, torch.optim.AdamW, torch.optim.RMSprop, torch.optim.SGD]
_CLASSES = {known.__name__: known for known in (*_CONFIGS, *ACTIVATIONS, *_OPTIMIZERS)}
# Building an algorithm makes an env, which can import a module, so these are classes as the planner alone.
_PLANNERS = {known.__name__: known for known in (TRPO, PPO, A2C, SAC, TD3, DDPG)}
_NAMES = {known: name for name, known in (_CLASSES | _PLANNERS).items()}
_COMPONENTS = "dynamics", "bonus", "discriminator", "termination"
_ARGUMENTS = {
    "policy",
    "policy_kwargs",
    "planner",
    "planner_kwargs",
    "config",
    "observed",
    "state_constraints",
    "fallback_policy",
    *_COMPONENTS,
}


def is_storable(value: Any) -> bool:
    try:
        encode_tree(value, {}, _NAMES.get)
    except TypeError:
        return False
    return True


def write_checkpoint(path: PathOrFile, state: dict[str, Any]) -> None:
    """As in SB3, a path with no suffix gets `.zip`."""
    arrays: dict[str, np.ndarray] = {}
    tree = encode_tree(state, arrays, _NAMES.get)
    if isinstance(path, str | os.PathLike) and not Path(path).suffix:
        path = f"{path}.zip"
    write_archive(path, KIND, VERSION, {"tree": tree}, arrays)


def read_checkpoint(path: PathOrFile) -> dict[str, Any]:
    if (
        isinstance(path, str | os.PathLike)
        and not Path(path).expanduser().is_file()
        and not Path(path).suffix
    ):
        path = f"{path}.zip"
    header, arrays, version = read_archive(path, KIND, VERSION)
    try:
        state = decode_tree(
            header["tree"], arrays, lambda name: name if name in _PLANNERS else _CLASSES[name]
        )
        arguments = state["arguments"]
        if unknown := arguments.keys() - _ARGUMENTS:
            raise KeyError(*unknown)
        if "planner" in arguments:
            arguments["planner"] = _PLANNERS[arguments["planner"]]
        for migrate in MIGRATIONS[version - 1 :]:
            migrate(state)
        return state
    except (KeyError, TypeError) as error:
        raise ValueError(f"{path} is a damaged {KIND}: it names the unknown {error}.") from error

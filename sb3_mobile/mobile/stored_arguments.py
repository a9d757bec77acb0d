"""`MobILE`'s constructor arguments, to and from a checkpoint."""

from collections.abc import Mapping
from dataclasses import dataclass
from typing import Any, NoReturn

import numpy as np
from sb3_contrib import TRPO

from sb3_mobile.data.demonstrations import Demonstrations
from sb3_mobile.mobile.checkpoint import is_storable
from sb3_mobile.mobile.config import resolve_config


@dataclass(frozen=True)
class MissingFunction:
    """Stands for a function that only real steps and training need, in a run loaded without an env."""

    name: str

    def __call__(self, *_: Any) -> NoReturn:
        raise ValueError(f"This run was loaded without its {self.name}. Pass it to MobILE.load again.")


def add_missing_functions(state: Mapping[str, Any], given: Mapping[str, Any]) -> dict[str, Any]:
    """The placeholders can't be stored, so a checkpoint that is saved again still asks for the functions."""
    names = {"state_constraints", "fallback_policy"} & set(state["to_pass_again"])
    return {name: MissingFunction(name) for name in names} | dict(given)


def export_arguments(arguments: Mapping[str, Any], demos: Demonstrations) -> dict[str, Any]:
    stored = {name: value for name, value in arguments.items() if is_storable(value)}
    return {
        "arguments": stored,
        "to_pass_again": [name for name in arguments if name not in stored],
        "demos": {
            "states": np.concatenate(demos.episodes),
            "sizes": np.array([len(episode) for episode in demos]),
            "names": demos.names,
        },
    }


def restore_demonstrations(state: Mapping[str, Any]) -> Demonstrations:
    episodes = np.split(state["demos"]["states"], np.cumsum(state["demos"]["sizes"])[:-1])
    return Demonstrations(tuple(episodes), names=state["demos"]["names"])


def check_code_arguments(state: Mapping[str, Any], given: Mapping[str, Any], call_prefix: str) -> None:
    if missing := [name for name in state["to_pass_again"] if name not in given]:
        keywords = ", ".join(f"{name}=..." for name in missing)
        raise ValueError(f"A checkpoint holds no code, so pass these again: {call_prefix}, {keywords}).")


def merge_arguments(state: Mapping[str, Any], arguments: Mapping[str, Any]) -> dict[str, Any]:
    """Return a resumed run's arguments. An omitted one, such as a noise limit, keeps its stored value."""
    defaults = {"policy": "MlpPolicy", "planner": TRPO}  # The others default to None.
    given = {name: value for name, value in arguments.items() if value is not None}
    given = {name: value for name, value in given.items() if name not in defaults or value != defaults[name]}
    check_code_arguments(state, given, "MobILE(env, demos, output_directory=...")
    stored = dict(state["arguments"])
    if "policy" in given:
        stored.pop("policy_kwargs", None)  # A trained policy supplies its own.
    if "config" in stored:
        given["config"] = resolve_config(arguments["config"], stored["config"])
    return dict(arguments) | stored | given

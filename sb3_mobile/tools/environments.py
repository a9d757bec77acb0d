"""Envs named in text, on a command line or in a stored file."""

import json
from collections.abc import Callable
from dataclasses import dataclass, field
from functools import partial
from typing import Any

import gymnasium as gym

import sb3_mobile.tasks  # noqa: F401  It registers the paper's envs.


@dataclass(frozen=True)
class EnvReference:
    """An id, or gymnasium's `module:Id`, with keyword arguments that JSON can hold."""

    id: str
    kwargs: dict[str, Any] = field(default_factory=dict)

    def make(self) -> gym.Env:
        return gym.make(self.id, **self.kwargs)

    def make_picklable_factory(self) -> Callable[[], gym.Env]:
        """`make`, for a process in which a plain id may not be registered."""
        return partial(gym.make, gym.registry.get(self.id, self.id), **self.kwargs)

    def enable_rendering(self) -> EnvReference:
        with self.make() as env:
            if "rgb_array" not in env.metadata.get("render_modes", ()):
                raise ValueError(f"{self.id} cannot record video: its render_modes don't include rgb_array.")
        return EnvReference(self.id, self.kwargs | {"render_mode": "rgb_array"})

    @staticmethod
    def merge_stored(stored: dict[str, Any], given: EnvReference) -> EnvReference:
        """The stored env, overridden by the user's `given`, whose id may be empty.

        Gymnasium imports the module before a colon, which runs code, so a stored file may not name one.
        """
        if given.id not in ("", stored["id"]):
            return given
        if not given.id and ":" in stored["id"]:
            raise ValueError(
                f"This run's env is {stored['id']!r}, and a stored file can't have a module imported. If you "
                "trust it, name it yourself with --env."
            )
        for key, value in stored["kwargs"].items():
            if key not in given.kwargs and ":" in json.dumps(value, separators=(",", "=")):
                raise ValueError(
                    f"This run's env has {key}={value!r}, and a stored file can't have a module imported. If "
                    "you trust it, give it yourself with --env-arg."
                )
        return EnvReference(stored["id"], stored["kwargs"] | given.kwargs)

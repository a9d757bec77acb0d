"""Saving and restoring a run's thresholds, which are the upper-case class attributes of its components.

A loaded run continues with the values that it was saved with, even if the defaults have changed since.
The exceptions are values that a constructor has already used, and the constants of the acceptance test and of
outlier repair. Those are saved as a record only, so that a loaded run is assessed by the current test.
"""

import sys
from collections.abc import Iterator
from dataclasses import asdict
from typing import Any

from sb3_mobile.assessment.criteria import ScoringConfig

PACKAGES = tuple(f"sb3_mobile.{name}." for name in ("mobile", "planning", "envs", "dynamics", "rewards"))


def export_thresholds(root: object) -> dict[str, dict[str, Any]]:
    """Return the thresholds of every component that `root` holds, by class name."""
    thresholds: dict[str, dict[str, Any]] = {"ScoringConfig": asdict(ScoringConfig())}
    for module_name, module in list(sys.modules.items()):
        if module_name.startswith((*PACKAGES, "sb3_mobile.assessment.", "sb3_mobile.data.outliers")):
            items = vars(module).items()
            if constants := {
                name: value for name, value in items if name.isupper() and isinstance(value, int | float)
            }:
                thresholds[module_name] = constants
    for component, owner, name in _list_thresholds(root, set()):
        thresholds.setdefault(owner, {})[name] = getattr(component, name)
    return thresholds


def restore_thresholds(root: object, thresholds: dict[str, dict[str, Any]]) -> None:
    for component, owner, name in list(_list_thresholds(root, set())):
        if name in thresholds.get(owner, {}):
            vars(component)[name] = thresholds[owner][name]


def _list_thresholds(component: object, visited_ids: set[int]) -> Iterator[tuple[object, str, str]]:
    classes = [each for each in type(component).__mro__ if each.__module__.startswith(PACKAGES)]
    if not classes or id(component) in visited_ids or not hasattr(component, "__dict__"):
        return
    visited_ids.add(id(component))
    yield from ((component, each.__name__, name) for each in classes for name in vars(each) if name.isupper())
    for child in vars(component).values():
        yield from _list_thresholds(child, visited_ids)

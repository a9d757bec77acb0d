"""Imitate an expert from states alone, in few real steps, with Stable-Baselines3."""

import importlib
from typing import TYPE_CHECKING, Any

if TYPE_CHECKING:
    from sb3_mobile.assessment.result import AssessmentResult
    from sb3_mobile.data.demonstrations import Demonstrations, example_demonstrations, load_demonstrations
    from sb3_mobile.mobile.algorithm import MobILE
    from sb3_mobile.mobile.config import (
        CloningConfig,
        FeatureConfig,
        MobILEConfig,
        PlanningConfig,
        RoundConfig,
    )
    from sb3_mobile.mobile.learner import SlowPlannerWarning
    from sb3_mobile.tools.comparison.api import compare
    from sb3_mobile.tools.diagnosis import diagnose
    from sb3_mobile.tools.policy_assessment import assess_policy
    from sb3_mobile.tools.report import plot_report

__all__ = [
    "AssessmentResult",
    "CloningConfig",
    "Demonstrations",
    "FeatureConfig",
    "MobILE",
    "MobILEConfig",
    "PlanningConfig",
    "RoundConfig",
    "SlowPlannerWarning",
    "assess_policy",
    "compare",
    "diagnose",
    "example_demonstrations",
    "load_demonstrations",
    "plot_report",
]

# Each name is imported on first use, since torch takes seconds and the command's --help must not.
_NAMES_BY_MODULE = {
    "assessment.result": ("AssessmentResult",),
    "data.demonstrations": ("Demonstrations", "example_demonstrations", "load_demonstrations"),
    "tools.comparison.api": ("compare",),
    "mobile.algorithm": ("MobILE",),
    "mobile.config": ("CloningConfig", "FeatureConfig", "MobILEConfig", "PlanningConfig", "RoundConfig"),
    "mobile.learner": ("SlowPlannerWarning",),
    "tools.diagnosis": ("diagnose",),
    "tools.policy_assessment": ("assess_policy",),
    "tools.report": ("plot_report",),
}


def __getattr__(name: str) -> Any:
    for module, names in _NAMES_BY_MODULE.items():
        if name in names:
            return getattr(importlib.import_module(f"{__name__}.{module}"), name)
    raise AttributeError(f"module {__name__!r} has no attribute {name!r}")


def __dir__() -> list[str]:
    return __all__

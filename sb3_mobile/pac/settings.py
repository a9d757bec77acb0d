"""The trainer's settings, validated once."""

from dataclasses import dataclass
from numbers import Integral, Real
from typing import Any

import numpy as np

METHODS = ("auto", "likelihood", "value", "paper")
STOPS = ("model", "measured")
CERTIFICATES = ("auto", "full", "conditional")


@dataclass(frozen=True)
class Settings:
    horizon: int
    return_range: tuple[float, float]
    value_range: float
    """The width of an interval that holds the return-to-go of every state, at any one step."""
    max_return_to_go: float
    epsilon: float
    delta: float
    theta: float
    method: str
    stop: str
    max_cells: int
    fit_test: bool
    certificate: str

    def __post_init__(self) -> None:
        check_count("max_cells", self.max_cells)
        check_number("epsilon", self.epsilon, 0, np.inf)
        check_number("delta", self.delta, 0, 1)
        if self.theta != 0:
            check_number("theta", self.theta, 0, 2)
        for name in ("epsilon", "delta", "theta"):
            object.__setattr__(self, name, float(getattr(self, name)))
        for name, choices in (("method", METHODS), ("stop", STOPS), ("certificate", CERTIFICATES)):
            if getattr(self, name) not in choices:
                raise ValueError(f"{name} must be one of {choices}, not {getattr(self, name)!r}.")
        if self.method == "likelihood" and self.theta > 0:
            raise ValueError('method="likelihood" needs theta=0. Use method="value" or "auto".')
        if self.method == "paper" and (self.stop, self.certificate) != ("model", "auto"):
            raise ValueError('method="paper" has its own stopping rule; omit `stop` and `certificate`.')
        if self.theta > 0 and self.horizon * self.theta >= 1:
            raise ValueError(
                f"theta={self.theta} allows a loss of horizon * theta = {self.horizon * self.theta:.3g} "
                "times the range of returns, so a certificate would say nothing. Keep it below 1 / horizon."
            )

    @property
    def component_delta(self) -> float:
        """The failure probability of each of: the weights' set, the measured values, and the bound on v*."""
        return self.delta / 3

    @property
    def allowance(self) -> float:
        """The loss that a model error of theta can add: half on the optimal value, half on the policy's."""
        return self.horizon * self.theta * self.value_range


def check_count(name: str, value: Any, least: int = 1) -> None:
    if not isinstance(value, Integral) or isinstance(value, bool) or int(value) < least:
        raise ValueError(f"{name} must be an integer of at least {least}, not {value!r}.")


def check_number(name: str, value: Any, above: float, below: float) -> None:
    if not isinstance(value, Real) or not above < float(value) < below:
        raise ValueError(f"{name} must be a number above {above:g} and below {below:g}, not {value!r}.")


def parse_return_range(return_range: Any) -> tuple[float, float]:
    try:
        low, high = map(float, return_range)
    except TypeError, ValueError:
        low = high = np.nan
    if not -np.inf < low < high < np.inf:
        raise ValueError(f"return_range must be two finite numbers (low, high), not {return_range!r}.")
    return low, high


def is_in_range(value: float, limits: tuple[float, float]) -> bool:
    """Whether `value` is in `limits`, up to the rounding of a sum of float32 rewards."""
    slack = 1e-6 * max(map(abs, limits))
    return limits[0] - slack <= value <= limits[1] + slack

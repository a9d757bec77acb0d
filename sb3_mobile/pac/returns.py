"""A confidence sequence for the mean of bounded returns. It needs no model.

For samples x >= 0 with mean m and a fraction f in [0, 1], the product of 1 + f (x / m - 1) is a nonnegative
martingale. By Ville's inequality, its mean over several f ever exceeds 1 / delta with probability <= delta.
"""

import numpy as np
from scipy.optimize import brentq
from scipy.special import logsumexp

MARTINGALE_FRACTIONS = np.geomspace(0.002, 0.95, 12)


def compute_mean_interval(
    returns: np.ndarray, limits: tuple[float, float], delta: float, sample_weight: float = 1.0
) -> tuple[float, float]:
    """Contains the mean at all sample sizes simultaneously, with probability 1 - delta.

    A `sample_weight` other than 1 forecasts the interval after that many times as many returns.
    """
    low, high = limits
    values, counts = np.unique(((returns - low) / (high - low)).clip(0, 1), return_counts=True)
    from_below, from_above = (
        _compute_lower_bound(samples, sample_weight * counts, delta / 2) for samples in (values, 1 - values)
    )
    return low + (high - low) * from_below, high - (high - low) * from_above


def _compute_lower_bound(values: np.ndarray, counts: np.ndarray, delta: float) -> float:
    """Return the greatest mean at which the martingale has reached 1 / delta."""

    def compute_log_excess(mean: float) -> float:
        log_martingales = np.log1p(np.outer(MARTINGALE_FRACTIONS, values / mean - 1)) @ counts
        return float(logsumexp(log_martingales) + np.log(delta / len(MARTINGALE_FRACTIONS)))

    return 0.0 if compute_log_excess(1e-9) <= 0 else float(brentq(compute_log_excess, 1e-9, 1))

"""Log-linear interpolation between simulators: p(o) proportional to the product of p_k(o)^a_k.

If the simulators differ in a parameter of an exponential family, such as a Poisson mean, this spans the
parameter values between and beyond theirs. No mixture of them does.
"""

import numpy as np
from scipy.optimize import minimize
from scipy.special import log_softmax

# Keeps the logarithm finite at outcomes that only other simulators allow.
SMOOTHING = 1e-6


def fit_log_linear_model(probabilities: np.ndarray, counts: np.ndarray) -> np.ndarray:
    """Fit the exponents a to `counts` (rows, outcomes), given `probabilities` (rows, outcomes, K)."""
    mean = probabilities.mean(axis=2, keepdims=True)
    offsets = np.where(mean[:, :, 0] > 0, 0, -1e6)
    log_probabilities = np.log(np.where(mean > 0, probabilities + SMOOTHING * mean, 1))
    visited = counts.any(axis=1)
    visited_logs, visited_offsets, counts = log_probabilities[visited], offsets[visited], counts[visited]
    prior_mean = np.full(probabilities.shape[2], 1 / probabilities.shape[2])

    def compute_loss(exponents: np.ndarray) -> tuple[float, np.ndarray]:
        log_model = log_softmax(visited_logs @ exponents + visited_offsets, axis=1)
        residuals = counts.sum(axis=1, keepdims=True) * np.exp(log_model) - counts
        deviation = exponents - prior_mean
        loss = deviation @ deviation / 2 - (counts * log_model).sum()
        return loss, deviation + np.tensordot(residuals, visited_logs, 2)

    exponents = minimize(compute_loss, prior_mean, jac=True, method="L-BFGS-B").x
    return np.exp(log_softmax(log_probabilities @ exponents + offsets, axis=1))

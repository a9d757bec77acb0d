"""Mixture weights from simulators that can only be sampled."""

import numpy as np
from scipy.optimize import LinearConstraint, minimize


def fit_energy_weights(
    real: np.ndarray, first: np.ndarray, second: np.ndarray, features: np.ndarray
) -> np.ndarray:
    """The W (K, d) that minimizes E|X - y| - E|X - X'| / 2, where X and X' are drawn from the mixture.

    `real` is y (n, width), `first` and `second` are independent draws from each simulator (n, K, width),
    and `features` is (n, d). The score is proper, so it recovers a true mixture; and an outcome that lies
    between two deterministic simulators' gets the weights that match its mean.
    """
    simulator_count, feature_count = first.shape[1], features.shape[1]
    errors = first - real[:, None]
    # The floor avoids amplifying rounding error in coordinates that all simulators predict exactly.
    scale = np.sqrt((errors**2).mean(axis=(0, 1))) + 1e-3 * np.abs(real).mean(axis=0) + 1e-12
    error_norms = np.linalg.norm(errors / scale, axis=2)
    pair_distances = np.stack(
        [np.linalg.norm((second - x[:, None]) / scale, axis=2) for x in first.swapaxes(0, 1)], 1
    )
    linear = (features.T @ error_norms).ravel() / len(real)
    quadratic = np.einsum("ti,tj,tkl->ikjl", features, features, pair_distances, optimize=True) / len(real)
    quadratic = quadratic.reshape(len(linear), -1)
    # A small ridge penalty selects equal weights where the steps do not identify them.
    hessian = 1e-3 / len(real) * np.eye(len(linear)) - (quadratic + quadratic.T) / 2
    solution = minimize(
        lambda w: (linear @ w + w @ hessian @ w / 2, linear + hessian @ w),
        np.full(len(linear), 1 / simulator_count),
        jac=True,
        method="SLSQP",
        bounds=[(0, 1)] * len(linear),
        constraints=LinearConstraint(np.kron(np.eye(feature_count), np.ones(simulator_count)), 1, 1),
        options={"ftol": 1e-10, "maxiter": 500},
    )
    weights = solution.x.reshape(feature_count, simulator_count).T.clip(0)
    return weights / weights.sum(axis=0)

"""Kernelized nonlinear regulators (the paper's appendix A.1): s' = s + W phi(s, a) + Gaussian noise."""

from abc import ABC, abstractmethod
from collections.abc import Callable

import numpy as np
import torch
from gymnasium import spaces

from sb3_mobile.data.spaces import create_action_codec
from sb3_mobile.data.transitions import Transitions

Features = Callable[[np.ndarray], np.ndarray]
"""From rows of (state, action features) to (n, d)."""
Kernel = Callable[[np.ndarray, np.ndarray], np.ndarray]
"""From two sets of such rows to their (n, m) inner products."""


def compute_confidence_radius(
    noise: float,
    weight_bound: float,
    ridge: float,
    delta: float,
    width: int,
    fit_count: int,
    log_det_ratio: float,
) -> float:
    """beta_t of Proposition 10. `log_det_ratio` is ln(det Sigma_t / det(ridge I))."""
    logarithms = width * np.log(5) + 2 * np.log(fit_count**2 / delta) + np.log(4) + log_det_ratio
    return float(np.sqrt(2 * ridge * weight_bound**2 + 8 * noise**2 * logarithms))


def compute_affine_features(rows: np.ndarray) -> np.ndarray:
    return np.column_stack([rows, np.ones(len(rows))])


def gaussian_kernel(length_scale: float) -> Kernel:
    return lambda a, b: np.exp(
        -0.5 * (torch.cdist(torch.tensor(a), torch.tensor(b)).numpy() / length_scale) ** 2
    )


class _Regulator(ABC):
    """Ridge regression, whose width bounds its error for all inputs and rounds with probability 1 - `delta`.

    :param noise: the standard deviation of the noise on each coordinate
    :param weight_bound: an upper bound on the spectral norm of the true W
    """

    def __init__(
        self, action_space: spaces.Space, noise: float, weight_bound: float, ridge: float | None, delta: float
    ) -> None:
        if min(noise, weight_bound, 1 if ridge is None else ridge) <= 0 or not 0 < delta < 1:
            raise ValueError("noise, weight_bound and ridge must be positive, and delta between 0 and 1.")
        self.codec, self.noise, self.weight_bound, self.delta = (
            create_action_codec(action_space),
            noise,
            weight_bound,
            delta,
        )
        self.ridge = (noise / weight_bound) ** 2 if ridge is None else ridge
        self._fit_state: dict = {"fits": 0}

    def fit(self, replay: Transitions) -> None:
        changes = (replay.next_states - replay.states).astype(float)
        matrix, right_side, extra_state = self._build_normal_equations(
            self._build_inputs(replay.states, replay.actions), changes
        )
        factor = np.linalg.cholesky(matrix + self.ridge * np.eye(len(matrix)))
        whitening = np.linalg.inv(factor).T
        log_det_ratio = float(np.log(factor.diagonal() ** 2 / self.ridge).sum())
        fit_count = self._fit_state["fits"] + 1
        settings = self.noise, self.weight_bound, self.ridge, self.delta
        self._fit_state = extra_state | {
            "fits": fit_count,
            "whitening": whitening,
            "weights": whitening @ (whitening.T @ right_side),
            "beta": compute_confidence_radius(*settings, changes.shape[1], fit_count, log_det_ratio),
        }

    def mean_and_width(self, states: np.ndarray, actions: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
        """The expected next states, and the bound on their error: beta_t times phi's elliptical norm."""
        basis, squared_norms = self._compute_basis_and_norms(self._build_inputs(states, actions))
        return states + basis @ self._fit_state["weights"], self._fit_state["beta"] * np.sqrt(
            squared_norms.clip(0)
        )

    def predict(
        self, states: np.ndarray, actions: np.ndarray, previous_states: np.ndarray
    ) -> tuple[np.ndarray, np.ndarray]:
        """The uncertainty is the paper's sigma_t."""
        means, widths = self.mean_and_width(states, actions)
        return np.random.normal(means, self.noise), widths / self.noise

    def state_dict(self) -> dict:
        return self._fit_state

    def load_state_dict(self, state: dict) -> None:
        self._fit_state = state

    def _build_inputs(self, states: np.ndarray, actions: np.ndarray) -> np.ndarray:
        return np.hstack([states, self.codec.encode_features(actions)]).astype(float)

    @abstractmethod
    def _build_normal_equations(
        self, rows: np.ndarray, changes: np.ndarray
    ) -> tuple[np.ndarray, np.ndarray, dict]:
        """The normal equations before the ridge, and any other state that predictions need."""

    @abstractmethod
    def _compute_basis_and_norms(self, rows: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
        """Return the basis that multiplies the weights, and each row's squared elliptical norm."""


class KernelizedRegulator(_Regulator):
    """The form with explicit `features`. The default ones suit a linear system."""

    def __init__(
        self,
        action_space: spaces.Space,
        noise: float,
        weight_bound: float,
        features: Features = compute_affine_features,
        ridge: float | None = None,
        delta: float = 0.05,
    ) -> None:
        super().__init__(action_space, noise, weight_bound, ridge, delta)
        self.features = features

    def _build_normal_equations(
        self, rows: np.ndarray, changes: np.ndarray
    ) -> tuple[np.ndarray, np.ndarray, dict]:
        phi = self.features(rows)
        return phi.T @ phi, phi.T @ changes, {}

    def _compute_basis_and_norms(self, rows: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
        phi = self.features(rows)
        return phi, np.square(phi @ self._fit_state["whitening"]).sum(axis=1)


class GaussianProcess(_Regulator):
    """The same regression through a `kernel`. Its cost is cubic, so it fits at most `max_points` steps."""

    def __init__(
        self,
        action_space: spaces.Space,
        noise: float,
        weight_bound: float,
        kernel: Kernel,
        ridge: float | None = None,
        delta: float = 0.05,
        max_points: int = 500,
    ) -> None:
        super().__init__(action_space, noise, weight_bound, ridge, delta)
        self.kernel, self.max_points = kernel, max_points

    def _build_normal_equations(
        self, rows: np.ndarray, changes: np.ndarray
    ) -> tuple[np.ndarray, np.ndarray, dict]:
        indices = np.linspace(0, len(rows) - 1, min(len(rows), self.max_points)).astype(int)
        return self.kernel(rows[indices], rows[indices]), changes[indices], {"points": rows[indices]}

    def _compute_basis_and_norms(self, rows: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
        cross_covariance = self.kernel(rows, self._fit_state["points"])
        blocks = np.array_split(rows, -(-len(rows) // 64))
        prior_variances = np.concatenate([self.kernel(block, block).diagonal() for block in blocks])
        return cross_covariance, (
            prior_variances - np.square(cross_covariance @ self._fit_state["whitening"]).sum(axis=1)
        ) / self.ridge

"""Full states from recordings of some coordinates, such as velocities from positions."""

import numpy as np
import torch
from torch.nn import functional

from sb3_mobile.nets.fitting import FitConfig, fit_network
from sb3_mobile.nets.layers import GatedMLPEnsemble, Standardizer


def compute_window_features(
    rows: np.ndarray, step_indices: np.ndarray, centers: np.ndarray, offsets: range
) -> np.ndarray:
    """Return each center's row, and the change in the step that begins at each offset from it.

    Beyond an episode's boundary, its first or last change is repeated.
    """
    episode_indices = np.cumsum(np.diff(step_indices, prepend=-2) != 1)
    first, stop = (np.searchsorted(episode_indices, episode_indices[centers], s) for s in ("left", "right"))
    starts = ((centers + offset).clip(first, stop - 2) for offset in offsets)
    return np.hstack([rows[centers], *(rows[start + 1] - rows[start] for start in starts)])


def estimate_states(
    known_windows: np.ndarray, known_states: np.ndarray, query_windows: np.ndarray, config: FitConfig
) -> tuple[np.ndarray, np.ndarray]:
    """Regress states on windows: linearly, which extrapolates to unfamiliar states, plus a network.

    Return the estimates for `query_windows`, and the residuals on `known_windows`.
    """
    window_scale, state_scale = Standardizer(known_windows.shape[1]), Standardizer(known_states.shape[1])
    window_scale.fit_statistics(known_windows)
    state_scale.fit_statistics(known_states)
    inputs, targets = window_scale(known_windows), state_scale(known_states)
    gram = inputs.double().T.cov(correction=0) + 1e-4 * torch.eye(inputs.shape[1])
    coefficients = torch.linalg.solve(gram, (inputs.T @ targets).double() / len(inputs)).float()
    network = GatedMLPEnsemble(inputs.shape[1], (64, 64), targets.shape[1])

    def compute_loss(inputs: torch.Tensor, residuals: torch.Tensor) -> torch.Tensor:
        return functional.smooth_l1_loss(network(inputs)[0], residuals, beta=0.05)

    indices = torch.randint(len(inputs), (config.steps, config.batch_size))
    columns = inputs, targets - inputs @ coefficients
    fit_network("state estimator", network, compute_loss, columns, indices, config)
    with torch.no_grad():
        estimates, fitted = (
            state_scale.restore_units(rows @ coefficients + network(rows)[0]).numpy()
            for rows in (window_scale(query_windows), inputs)
        )
    return estimates, known_states - fitted

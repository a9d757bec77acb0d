"""The best parametric model of the real steps: the mixture, extended where the fit tests reject it."""

from dataclasses import dataclass
from functools import cached_property

import numpy as np
from scipy import sparse

from sb3_mobile.pac.tabular.confidence import PSEUDO_COUNT, TINY
from sb3_mobile.pac.tabular.ensemble import TabularEnsemble
from sb3_mobile.pac.tabular.goodness_of_fit import assess_outcome_fit
from sb3_mobile.pac.tabular.interpolation import fit_log_linear_model

EM_ITERATIONS = 60
MAX_SPLIT_COUNT = 8
SPLIT_P_VALUE = 0.01


@dataclass(frozen=True)
class MixtureFit:
    components: np.ndarray  # (rows, outcomes, components)
    features: sparse.csr_array  # (rows, regions)
    responsibilities: np.ndarray  # (regions, components): expected counts, with the pseudo-count

    @cached_property
    def probabilities(self) -> np.ndarray:
        return self._mix_components(self.responsibilities)

    def sample_probabilities(self, rng: np.random.Generator) -> np.ndarray:
        return self._mix_components(rng.gamma(self.responsibilities))

    def _mix_components(self, unnormalized_weights: np.ndarray) -> np.ndarray:
        weights = unnormalized_weights / unnormalized_weights.sum(axis=1, keepdims=True)
        return np.einsum("rok,rk->ro", self.components, self.features @ weights)

    def compute_log_likelihood(self, counts: np.ndarray) -> float:
        return float((counts * np.log(self.probabilities + TINY)).sum())


def fit_mixture(components: np.ndarray, features: sparse.csr_array, counts: np.ndarray) -> MixtureFit:
    """Fit the weights by expectation maximization. `counts` must be 0 at unsupported outcomes."""
    rows, outcomes = np.nonzero(counts)
    likelihoods, entry_features = components[rows, outcomes], features[rows]
    transposed_features = entry_features.T
    responsibilities = np.ones((features.shape[1], components.shape[2]))
    for _ in range(EM_ITERATIONS):
        weights = responsibilities / responsibilities.sum(axis=1, keepdims=True)
        ratios = counts[rows, outcomes] / (((entry_features @ weights) * likelihoods).sum(axis=1) + TINY)
        responsibilities = weights * (transposed_features @ (ratios[:, None] * likelihoods)) + PSEUDO_COUNT
    return MixtureFit(components, features, responsibilities)


def refine_mixture(ensemble: TabularEnsemble, fit: MixtureFit, counts: np.ndarray) -> MixtureFit:
    """Add a log-linear component, then split regions. Each change must improve the BIC."""
    parameter_penalty = np.log(1 + counts.sum()) / 2

    def is_improvement(candidate: MixtureFit, added_parameter_count: int) -> bool:
        gain = candidate.compute_log_likelihood(counts) - fit.compute_log_likelihood(counts)
        return gain > added_parameter_count * parameter_penalty

    components = np.dstack([fit.components, fit_log_linear_model(fit.components, counts)])
    candidate = fit_mixture(components, fit.features, counts)
    if is_improvement(candidate, components.shape[2]):
        fit = candidate
    for _ in range(MAX_SPLIT_COUNT):
        test = assess_outcome_fit(ensemble, fit.probabilities, fit.features, counts)
        if test.p_value >= SPLIT_P_VALUE:
            break
        candidate = fit_mixture(fit.components, _split_regions(fit.features, test.rows), counts)
        added_region_count = candidate.features.shape[1] - fit.features.shape[1]
        if added_region_count <= 0 or not is_improvement(
            candidate, added_region_count * (fit.components.shape[2] - 1)
        ):
            break
        fit = candidate
    return fit


def _split_regions(features: sparse.csr_array, rows: np.ndarray) -> sparse.csr_array:
    """Move `rows` to new copies of their regions."""
    is_moved = np.isin(np.arange(features.shape[0]), rows)[:, None]
    split = sparse.hstack([features.multiply(~is_moved), features.multiply(is_moved)], format="csr")
    is_retained = np.append(features.sum(axis=0) == 0, np.zeros(features.shape[1], bool))
    return split[:, np.flatnonzero(is_retained | (split.sum(axis=0) > 0))]

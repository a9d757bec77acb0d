"""An approximate posterior over the real MDP, which holds up when no mixture fits. No bound depends on it.

Each row has a Dirichlet prior around the refined mixture. Its concentration is inferred for each row, so the
estimate follows the mixture where that fits and the real counts where it does not.
"""

from functools import cached_property

import numpy as np
from scipy.special import gammaln, softmax

from sb3_mobile.pac.tabular.goodness_of_fit import MISFIT_P_VALUE, assess_start_fit
from sb3_mobile.pac.tabular.mdp import MDP
from sb3_mobile.pac.tabular.model_class import ModelClass
from sb3_mobile.pac.tabular.refinement import fit_mixture, refine_mixture
from sb3_mobile.pac.tabular.transition_counts import TransitionCounts

CONCENTRATIONS = 4.0 ** np.arange(8)
EM_ITERATIONS = 20


class ModelPosterior:
    def __init__(self, models: ModelClass, counts: TransitionCounts) -> None:
        self._ensemble = ensemble = models.ensemble
        self._counts = counts
        self._outcomes = ensemble.classify_outcomes(
            counts.rows, counts.next_states, counts.rewards, counts.terminated, match_rewards=False
        )
        self._table = ensemble.tabulate_outcomes(counts.rows, self._outcomes, counts.counts)
        supported_table = self._table * ensemble.possible
        self._user_mixture = fit_mixture(ensemble.probabilities, models.features, supported_table)
        self._refined_mixture = refine_mixture(ensemble, self._user_mixture, supported_table)
        self._unsupported_probability = (self._table[:, -1].sum() + 0.5) / (self._table.sum() + 1)
        self._concentration_probabilities = self._infer_concentrations()

        start_is_rejected = assess_start_fit(ensemble.start, counts.start_counts).p_value < MISFIT_P_VALUE
        self._start = counts.start_counts / counts.start_counts.sum() if start_is_rejected else ensemble.start
        self._is_unsupported = ~ensemble.possible[counts.rows, self._outcomes]
        self._rewards = self._estimate_rewards()

        prior = self._build_prior(self._refined_mixture.probabilities)
        shrinkage = self._concentration_probabilities / (CONCENTRATIONS + counts.row_counts[:, None])
        self._mean = self._normalize_rows(
            (shrinkage @ CONCENTRATIONS)[:, None] * prior + shrinkage.sum(axis=1, keepdims=True) * self._table
        )

    @cached_property
    def mean_mdp(self) -> MDP:
        return self._build_mdp(self._mean)

    def sample_mdp(self, rng: np.random.Generator) -> MDP:
        cumulative = self._concentration_probabilities.cumsum(axis=1)[:, :-1]
        concentrations = CONCENTRATIONS[(cumulative < rng.random((len(cumulative), 1))).sum(axis=1)]
        prior = self._build_prior(self._refined_mixture.sample_probabilities(rng))
        sample = rng.gamma(concentrations[:, None] * prior + self._table) + 1e-12 * prior
        return self._build_mdp(self._normalize_rows(sample))

    def estimate_theta(self) -> float:
        """Estimate the greatest L1 distance, over visited rows, to the most likely unrefined mixture."""
        ensemble, counts = self._ensemble, self._counts
        distances = np.abs(self._mean - self._user_mixture.probabilities).sum(axis=1)
        exact_outcomes = ensemble.classify_outcomes(
            counts.rows, counts.next_states, counts.rewards, counts.terminated
        )
        wrong_reward_counts = np.bincount(
            counts.rows, counts.counts * (exact_outcomes != self._outcomes), len(distances)
        )
        distances = np.maximum(distances, 2 * wrong_reward_counts / (counts.row_counts + 1))
        # The plain maximum would select sampling noise, so the row is chosen by a lower confidence bound.
        variance_factors = (
            self._concentration_probabilities / (CONCENTRATIONS + counts.row_counts[:, None] + 1)
        ).sum(axis=1)
        errors = np.sqrt(variance_factors) * np.sqrt(self._mean * (1 - self._mean).clip(0)).sum(axis=1)
        return float(distances[np.where(counts.row_counts > 0, distances - 2 * errors, -np.inf).argmax()])

    def _build_prior(self, mixture: np.ndarray) -> np.ndarray:
        prior = (1 - self._unsupported_probability) * mixture
        prior[:, -1] = self._unsupported_probability
        return prior

    def _normalize_rows(self, weights: np.ndarray) -> np.ndarray:
        weights[:, -1] *= self._table[:, -1] > 0  # Without an observation, its successor is unknown.
        return weights / weights.sum(axis=1, keepdims=True)

    def _infer_concentrations(self) -> np.ndarray:
        """Return each row's posterior over CONCENTRATIONS, under a prior that is fitted to all rows."""
        rows, outcomes = np.nonzero(self._table)
        visited, indices = np.unique(rows, return_inverse=True)
        prior = self._build_prior(self._refined_mixture.probabilities)[rows, outcomes, None] + 1e-100
        terms = gammaln(CONCENTRATIONS * prior + self._table[rows, outcomes, None]) - gammaln(
            CONCENTRATIONS * prior
        )
        log_likelihoods = gammaln(CONCENTRATIONS) - gammaln(
            CONCENTRATIONS + self._counts.row_counts[visited, None]
        )
        np.add.at(log_likelihoods, indices, terms)
        totals = np.ones(len(CONCENTRATIONS))
        for _ in range(EM_ITERATIONS):
            posterior = softmax(log_likelihoods + np.log(totals), axis=1)
            totals = posterior.sum(axis=0) + 1 / len(CONCENTRATIONS)
        probabilities = np.tile(totals / totals.sum(), (len(self._table), 1))
        probabilities[visited] = posterior
        return probabilities

    def _estimate_rewards(self) -> np.ndarray:
        """Shift each outcome's reward by its mean residual, shrunk toward the mean residual of all steps."""
        ensemble, counts = self._ensemble, self._counts
        weights = counts.counts * ~self._is_unsupported
        residuals = weights * (counts.rewards - ensemble.rewards[counts.rows, self._outcomes])
        sums = ensemble.tabulate_outcomes(counts.rows, self._outcomes, residuals)
        return ensemble.rewards + (sums + residuals.sum() / (weights.sum() + 1)) / (self._table + 1)

    def _build_mdp(self, probabilities: np.ndarray) -> MDP:
        """Expand the last outcome of each row into the unsupported outcomes that were observed there."""
        ensemble, counts, unsupported = self._ensemble, self._counts, self._is_unsupported
        rows = counts.rows[unsupported]
        return MDP(
            ensemble.horizon,
            ensemble.n_actions,
            self._start,
            np.append(np.nonzero(ensemble.possible)[0], rows),
            np.append(ensemble.successors[ensemble.possible], counts.successors[unsupported]),
            np.append(self._rewards[ensemble.possible], counts.rewards[unsupported]),
            np.append(
                probabilities[ensemble.possible],
                probabilities[rows, -1] * counts.counts[unsupported] / self._table[rows, -1],
            ),
        )

"""The mixtures M(W) that an ensemble and a feature map span. W is (K, d), with columns in the simplex."""

import numpy as np
from scipy import sparse

from sb3_mobile.pac.tabular.ensemble import TabularEnsemble
from sb3_mobile.pac.tabular.features import split_into_blocks
from sb3_mobile.pac.tabular.mdp import MDP, Plan
from sb3_mobile.pac.tabular.polytope import Polytope


class ModelClass:
    def __init__(self, ensemble: TabularEnsemble, features: sparse.csr_array, joint: bool = False) -> None:
        """`joint` keeps all of W in one block, for cuts that couple the regions."""
        self.ensemble = ensemble
        self.features = features
        self.blocks = split_into_blocks(features, ensemble.n_simulators, joint)
        self.shape = (ensemble.n_simulators, features.shape[1])

    def make_uniform_weights(self) -> np.ndarray:
        return np.full(self.shape, 1 / self.shape[0])

    def make_initial_polytopes(self) -> list[Polytope]:
        return [Polytope.from_simplices(len(block.columns), self.shape[0]) for block in self.blocks]

    def assemble_weights(self, points: list[np.ndarray]) -> np.ndarray:
        """W from one point for each block. Regions that hold no pair get uniform weights."""
        weights = self.make_uniform_weights()
        for block, point in zip(self.blocks, points, strict=True):
            weights[:, block.columns] = point.reshape(len(block.columns), -1).T
        return weights

    def compute_weight_bounds(self, polytopes: list[Polytope]) -> np.ndarray:
        """The least and the greatest value of each weight (2, K, d)."""
        return np.stack(
            [
                self.assemble_weights([limit(p.vertices, axis=0) for p in polytopes])
                for limit in (np.min, np.max)
            ]
        )

    def mix_probabilities(self, weights: np.ndarray) -> np.ndarray:
        """The outcome probabilities of M(W), (rows, outcomes)."""
        return self.ensemble.mix_probabilities(self.features @ weights.T)

    def build_mdp(self, weights: np.ndarray) -> MDP:
        return self.ensemble.build_mdp(self.mix_probabilities(weights))

    def compute_plan(self, weights: np.ndarray) -> Plan:
        return self.build_mdp(weights).compute_plan()

    def compute_measurement(self, visits: np.ndarray, values: np.ndarray) -> np.ndarray:
        """The paper's Z (K, d) for `visits` (horizon, rows). With the model's own it is dv/dW."""
        targets = self.ensemble.compute_simulator_targets(values)
        per_row = np.sum([visits[h, :, None] * x for h, x in enumerate(targets)], axis=0)
        return (self.features.T @ per_row).T

"""Branch and bound on max_W (v_W - v_W^pi), with both values taken at the same W."""

from dataclasses import dataclass
from functools import cached_property
from typing import Literal

import numpy as np

from sb3_mobile.pac.tabular.model_class import ModelClass
from sb3_mobile.pac.tabular.polytope import Polytope
from sb3_mobile.pac.tabular.relaxation import Relaxation

INITIAL_CELL_COUNT = 8
# A cell with more vertices than this counts as several towards `max_cells`.
VERTICES_PER_CELL = 64
# The forecast of cells is pessimistic at first, so "adaptive" stops only past this multiple of the budget.
MAX_FORECAST_RATIO = 16

Effort = Literal["minimal", "adaptive", "full"]


@dataclass(frozen=True)
class Bound:
    """Holds for every W in the confidence set."""

    gap: float
    lower: float  # on the policy's value
    upper: float  # on the optimal value


class _Node:
    """One block's polytope in a split tree. Cells share nodes, so that each is split once."""

    def __init__(self, polytope: Polytope, sensitivity: np.ndarray) -> None:
        self.polytope, self._sensitivity = polytope, sensitivity

    @cached_property
    def split_plane(self) -> tuple[float, np.ndarray, float]:
        """The range of values over the polytope, and the plane that halves it."""
        vertices = self.polytope.vertices
        effects = (vertices - vertices.mean(axis=0)) @ self._sensitivity
        normal = self._sensitivity @ np.linalg.eigh(effects.T @ effects)[1][:, -1]
        heights = vertices @ normal
        low, high = heights.min(), heights.max()
        return high - low, normal, (low + high) / 2

    @cached_property
    def children(self) -> list[_Node]:
        _, normal, middle = self.split_plane
        parts = self.polytope.cut(normal, middle), self.polytope.cut(-normal, -middle)
        return [_Node(part, self._sensitivity) for part in parts if not part.is_empty]


Cell = tuple[_Node, ...]


class BranchAndBound:
    def __init__(self, models: ModelClass, max_cells: int) -> None:
        self.models, self.max_cells = models, max_cells
        self.relaxation = Relaxation(models)

    def compute_bound(
        self,
        polytopes: list[Polytope],
        estimate: np.ndarray,
        policy: np.ndarray | float,
        target_gap: float,
        effort: Effort = "adaptive",
    ) -> Bound:
        """Split the worst cells until the gap is at most `target_gap`. The bound is valid wherever it stops.

        `policy` is a table of actions, or a known lower bound on a policy's value. `effort` is "minimal"
        (only the initial splits), "adaptive" (stop once `target_gap` appears unreachable) or "full".
        """
        vertices = sum(len(polytope.vertices) for polytope in polytopes) / len(polytopes)
        budget = int(self.max_cells / max(1, vertices / VERTICES_PER_CELL))
        cells: list[Cell] = [
            tuple(map(_Node, polytopes, self._compute_sensitivities(polytopes, estimate), strict=True))
        ]
        for _ in range(min(INITIAL_CELL_COUNT, budget).bit_length() - 1):
            cells = [half for cell in cells for half in _split_cell(cell)]
        upper, lower = self._evaluate_cells(cells, policy)

        while effort != "minimal" and len(cells) < budget:
            gaps = upper - lower
            # Half of the cells at a time, so that the budget goes to the worst.
            count = min(
                (gaps > target_gap).sum(), budget - len(cells), max(INITIAL_CELL_COUNT, len(cells) // 2)
            )
            worst, rest = np.split(np.argsort(-gaps), [count])
            splits = [(i, half) for i in worst for half in _split_cell(cells[i])]
            if len(splits) == count:
                break
            parents, children = [i for i, _ in splits], [half for _, half in splits]
            child_upper, child_lower = self._evaluate_cells(children, policy)
            cells = [cells[i] for i in rest] + children
            upper, lower = np.append(upper[rest], child_upper), np.append(lower[rest], child_lower)
            shrinkage = (child_upper - child_lower).sum() / gaps[parents].sum()
            if (
                effort == "adaptive"
                and _estimate_cell_count(upper - lower, target_gap, shrinkage) > MAX_FORECAST_RATIO * budget
            ):
                break
        return Bound(max(0.0, float((upper - lower).max())), float(lower.min()), float(upper.max()))

    def _evaluate_cells(self, cells: list[Cell], policy: np.ndarray | float) -> tuple[np.ndarray, np.ndarray]:
        polytopes = [[node.polytope for node in cell] for cell in cells]
        upper = self.relaxation.compute_bounds(polytopes)
        if isinstance(policy, np.ndarray):
            return upper, self.relaxation.compute_bounds(polytopes, policy)
        return upper, np.full(len(cells), policy)

    def _compute_sensitivities(self, polytopes: list[Polytope], estimate: np.ndarray) -> list[np.ndarray]:
        """For each block, a matrix A such that |A^T dw| estimates how far a change dw moves the bounds."""
        ensemble, mdp = self.models.ensemble, self.models.build_mdp(estimate)
        plan = mdp.compute_plan()
        candidate_policies = plan.actions, self.relaxation.compute_optimistic_actions(polytopes)
        visits = np.mean(
            [mdp.compute_occupancy(actions, random_action_probability=0.1) for actions in candidate_policies],
            axis=0,
        )
        moments = np.zeros((ensemble.n_rows, ensemble.n_simulators, ensemble.n_simulators))
        mass = np.zeros(ensemble.n_rows)
        for h, targets in enumerate(ensemble.compute_simulator_targets(plan.values)):
            centered = targets - targets.mean(axis=1, keepdims=True)
            length = np.linalg.norm(centered, axis=1) + 1e-12
            moments += np.einsum("r,rk,rl->rkl", visits[h] / length, centered, centered)
            mass += visits[h] * length
        matrices = []
        for block in self.models.blocks:
            moment = np.einsum("ri,rj,rkl->ikjl", block.features, block.features, moments[block.rows])
            scales, axes = np.linalg.eigh(moment.reshape(len(block.columns) * ensemble.n_simulators, -1))
            matrices.append(axes * np.sqrt(scales.clip(0) * mass[block.rows].sum()))
        return matrices


def _split_cell(cell: Cell) -> list[Cell]:
    i = max(range(len(cell)), key=lambda i: cell[i].split_plane[0])
    if cell[i].split_plane[0] < 1e-10:
        return [cell]
    return [(*cell[:i], half, *cell[i + 1 :]) for half in cell[i].children]


def _estimate_cell_count(gaps: np.ndarray, target_gap: float, shrinkage: float) -> float:
    """How many cells would bring every gap to `target_gap`, if each split multiplies a gap by `shrinkage`."""
    splits = np.log(np.maximum(gaps / target_gap, 1)) / -np.log(np.clip(shrinkage, 1e-9, 1 - 1e-9))
    return float(np.exp2(splits.clip(max=60)).sum())

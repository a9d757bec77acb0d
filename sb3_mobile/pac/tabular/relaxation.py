"""Value iteration that bounds every mixture in a cell at once. A cell is one polytope for each block.

Letting the weights vary with the step, the state and the action only enlarges the cell, so the
results are bounds: U >= v_W and L <= v_W^pi for every W in it.
"""

from collections.abc import Sequence

import numpy as np
from scipy import sparse

from sb3_mobile.pac.tabular.model_class import ModelClass
from sb3_mobile.pac.tabular.polytope import Polytope

# Elements in the largest temporary array; past the processor's cache, larger batches get slower.
BATCH_SIZE = 300_000


class Relaxation:
    def __init__(self, models: ModelClass) -> None:
        self.ensemble, self.blocks = models.ensemble, models.blocks
        self._backups = []  # for each block: values, with a 1 appended -> lifted targets
        for block in self.blocks:
            lifted = block.lift_features(self.ensemble.probabilities)
            row, outcome, coordinate = np.nonzero(lifted)
            probability, location = lifted[row, outcome, coordinate], (block.rows[row], outcome)
            continues = ~self.ensemble.terminated[location]
            target = coordinate * len(block.rows) + row
            data = np.concatenate([probability[continues], probability * self.ensemble.rewards[location]])
            sources = np.append(
                self.ensemble.successors[location][continues], [self.ensemble.n_states] * len(row)
            )
            shape = (lifted.shape[2] * len(block.rows), self.ensemble.n_states + 1)
            backup = sparse.csr_matrix((data, (np.append(target[continues], target), sources)), shape)
            backup.eliminate_zeros()
            self._backups.append(backup)

    def compute_bounds(
        self, cells: Sequence[Sequence[Polytope]], policy_actions: np.ndarray | None = None
    ) -> np.ndarray:
        """U for each cell or, given `policy_actions`, its L."""
        sizes = np.array([[len(polytope.vertices) for polytope in cell] for cell in cells])
        block_sizes = sizes * [len(block.rows) for block in self.blocks]
        array_sizes = np.maximum(block_sizes.max(axis=1), self.ensemble.n_rows)
        order = np.argsort(-array_sizes, kind="stable")
        result = np.empty(len(cells))
        while len(order):
            batch, order = np.split(order, [max(1, BATCH_SIZE // array_sizes[order[0]])])
            result[batch] = self._run_value_iteration([cells[i] for i in batch], policy_actions)[0]
        return result

    def compute_optimistic_actions(self, cell: Sequence[Polytope]) -> np.ndarray:
        """The policy that is greedy for U, (horizon, states)."""
        return self._run_value_iteration([cell], None)[1]

    def _run_value_iteration(
        self, cells: Sequence[Sequence[Polytope]], policy_actions: np.ndarray | None
    ) -> tuple[np.ndarray, np.ndarray]:
        n_states, n_actions = self.ensemble.n_states, self.ensemble.n_actions
        stacks = [_stack_vertices(polytopes) for polytopes in zip(*cells, strict=True)]
        values = np.zeros((n_states + 1, len(cells)))
        values[-1] = 1
        q = np.empty((n_states * n_actions, len(cells)))
        first_cell_actions = np.empty((self.ensemble.horizon, n_states), int)
        for h in reversed(range(self.ensemble.horizon)):
            for block, backup, vertices in zip(self.blocks, self._backups, stacks, strict=True):
                targets = (backup @ values).reshape(-1, len(block.rows), len(cells))
                if policy_actions is None:
                    q[block.rows] = _multiply_batches(vertices, targets).max(axis=1).T
                else:
                    taken = policy_actions[h, block.rows // n_actions] == block.rows % n_actions
                    values_taken = _multiply_batches(vertices, targets[:, taken]).min(axis=1).T
                    q[block.rows[taken]] = values_taken
            by_state = q.reshape(n_states, n_actions, -1)
            if policy_actions is None:
                values[:-1] = by_state.max(axis=1)
                first_cell_actions[h] = by_state[:, :, 0].argmax(axis=1)
            else:
                values[:-1] = by_state[np.arange(n_states), policy_actions[h]]
        return self.ensemble.start @ values[:-1], first_cell_actions


def _multiply_batches(vertices: np.ndarray, targets: np.ndarray) -> np.ndarray:
    """(cells, vertices, coordinates) and (coordinates, rows, cells) -> (cells, vertices, rows)."""
    return vertices @ np.ascontiguousarray(targets.transpose(2, 0, 1))


def _stack_vertices(polytopes: Sequence[Polytope]) -> np.ndarray:
    """The vertices of all polytopes in one array, padded by repeating a vertex."""
    sizes = np.array([len(polytope.vertices) for polytope in polytopes])
    index = (np.cumsum(sizes) - sizes)[:, None] + np.minimum(np.arange(sizes.max()), sizes[:, None] - 1)
    return np.concatenate([polytope.vertices for polytope in polytopes])[index]

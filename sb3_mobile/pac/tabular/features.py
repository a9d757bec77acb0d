"""The feature map phi as a sparse table (rows, d), and the blocks of weights that it couples."""

from collections.abc import Callable, Sequence
from dataclasses import dataclass
from itertools import batched
from typing import Any

import numpy as np
from numpy.typing import ArrayLike
from scipy import sparse
from scipy.sparse.csgraph import connected_components

from sb3_mobile.dynamics.simulators.checks import parse_feature_rows

Features = Callable[[Any, Any], Any] | ArrayLike | None

MAX_FEATURES = 1024
# Feature vectors are dense until they are tabulated, so they are read in chunks.
ROWS_PER_CHUNK = 4096
# Polytopes are kept as vertices, whose number grows exponentially with the dimension.
MAX_BLOCK_DIMENSION = 8


@dataclass(frozen=True)
class Block:
    """Columns of W that share one confidence set. A point of it is `W[:, columns].T.ravel()`."""

    columns: np.ndarray
    rows: np.ndarray
    features: np.ndarray  # (len(rows), len(columns))

    def lift_features(self, per_simulator: np.ndarray) -> np.ndarray:
        """Turn x (all rows, ..., K) into this block's phi x^T, flat, so that point . result = (W phi) . x."""
        lifted = np.einsum("rj,r...k->r...jk", self.features, per_simulator[self.rows])
        return lifted.reshape(*lifted.shape[:-2], -1)

    def flatten_weights(self, weights: np.ndarray) -> np.ndarray:
        return weights[:, self.columns].T.ravel()


def build_feature_table(features: Features, n_states: int, n_actions: int) -> sparse.csr_array:
    """Tabulate a function of (state, action), or an array of regions or vectors, by state or by pair."""
    if features is None:
        return sparse.csr_array(np.ones((n_states * n_actions, 1)))
    lookup = features if callable(features) else _make_lookup(np.asarray(features), n_states, n_actions)
    chunks = [
        parse_feature_rows([lookup(*divmod(row, n_actions)) for row in rows], MAX_FEATURES)
        for rows in batched(range(n_states * n_actions), ROWS_PER_CHUNK, strict=False)
    ]
    width = max(chunk.shape[1] for chunk in chunks)
    for chunk in chunks:
        chunk.resize(chunk.shape[0], width)
    return sparse.vstack(chunks, format="csr")


def _make_lookup(array: np.ndarray, n_states: int, n_actions: int) -> Callable[[int, int], Any]:
    by_pair = array.ndim == 3 or (array.ndim == 2 and array.dtype.kind in "biu")
    if array.ndim not in (1, 2, 3) or len(array) != n_states or (by_pair and array.shape[1] != n_actions):
        raise ValueError(
            f"features has shape {array.shape}. Give regions as integers ({n_states},) or "
            f"({n_states}, {n_actions}), or vectors as floats ({n_states}, d) or "
            f"({n_states}, {n_actions}, d)."
        )
    return lambda state, action: array[state, action] if by_pair else array[state]


def split_into_blocks(table: sparse.csr_array, n_simulators: int, joint: bool = False) -> list[Block]:
    """Group the columns that are active in one row: a partition has a block for each region."""
    active = (table > 0).astype(float)
    labels = connected_components(active.T @ active)[1] * (not joint)
    used, by_column = table.sum(axis=0) > 0, table.tocsc()
    blocks = []
    for label in np.unique(labels[used]):
        columns = np.flatnonzero(used & (labels == label))
        dimension = len(columns) * (n_simulators - 1)
        if dimension > MAX_BLOCK_DIMENSION:
            raise ValueError(
                f"{n_simulators} simulators on {len(columns)} linked feature(s) make {dimension} free "
                f"weights to bound together; the limit is {MAX_BLOCK_DIMENSION}. Use fewer of either. "
                'Soft features are linked where they overlap, and method="paper" links all regions.'
            )
        rows = np.unique(by_column[:, columns].indices).astype(int)
        blocks.append(Block(columns, rows, table[rows][:, columns].toarray()))
    return blocks


def check_nested(tables: Sequence[sparse.csr_array], n_actions: int) -> None:
    """Raise unless every table is a partition that only splits regions of the one before."""
    for i, table in enumerate(tables):
        if (table.data < 1).any():
            raise ValueError(f"partitions[{i}] has soft features; each pair must belong to one region.")
    for i in range(1, len(tables)):
        coarse, fine = tables[i - 1].argmax(axis=1), tables[i].argmax(axis=1)
        first_of_region = tables[i].argmax(axis=0)[fine]
        for row in np.flatnonzero(coarse != coarse[first_of_region])[:1]:
            one, other = (divmod(int(r), n_actions) for r in (first_of_region[row], row))
            raise ValueError(
                f"The partitions are not nested: the (state, action) pairs {one} and {other} share a "
                f"region in partitions[{i}] but not in partitions[{i - 1}]. Go from coarsest to finest."
            )

"""Polytopes of weights, kept as vertices and cut one half-space at a time.

Qhull needs full dimension and an interior point, and starts afresh at each cut. Weights lie in a
product of simplices, their sets get very thin, and a certificate makes thousands of cuts.
"""

import itertools
from collections.abc import Callable
from dataclasses import dataclass

import numpy as np

HalfSpace = tuple[np.ndarray, float]  # normal . w <= offset

EDGE_BATCH = 128


@dataclass(frozen=True)
class Polytope:
    vertices: np.ndarray  # (vertices, coordinates)
    incidence: np.ndarray  # (vertices, facets): 1 where the vertex lies on the facet
    dimension: int

    @classmethod
    def from_simplices(cls, count: int, size: int) -> Polytope:
        """The product of `count` probability simplices over `size` items."""
        corners = np.array(list(itertools.product(np.eye(size), repeat=count))).reshape(-1, count * size)
        return cls(corners, (corners == 0).astype(np.float32), count * (size - 1))

    @property
    def is_empty(self) -> bool:
        return len(self.vertices) == 0

    def cut(self, normal: np.ndarray, offset: float) -> Polytope:
        """The part where normal . w <= offset."""
        excess = self.vertices @ normal - offset
        outside = excess > 0
        if not outside.any():
            return self
        kept, dropped = np.flatnonzero(~outside), np.flatnonzero(outside)
        inner, outer = self._find_edges(kept, dropped)
        fraction = (excess[inner] / (excess[inner] - excess[outer]))[:, None]
        crossings = (1 - fraction) * self.vertices[inner] + fraction * self.vertices[outer]
        incidence = np.zeros((len(kept) + len(inner), self.incidence.shape[1] + 1), np.float32)
        incidence[: len(kept), :-1] = self.incidence[kept]
        incidence[len(kept) :, :-1] = self.incidence[inner] * self.incidence[outer]
        incidence[len(kept) :, -1] = 1
        vertices = np.concatenate([self.vertices[kept], crossings])
        return Polytope(vertices, incidence[:, incidence.any(axis=0)], self.dimension)

    def _find_edges(self, kept: np.ndarray, dropped: np.ndarray) -> np.ndarray:
        """The ends (2, edges) of each edge between two sets of vertices: they share all facets but one."""
        facets, edges = self.incidence[kept], []
        for start in range(0, len(dropped), EDGE_BATCH):
            batch = dropped[start : start + EDGE_BATCH]
            joined = np.flatnonzero(facets @ self.incidence[batch].T >= self.dimension - 1)
            edges.append([kept[joined // len(batch)], batch[joined % len(batch)]])
        return np.concatenate(edges, axis=1)

    def apply_cuts(self, separate: Callable[[np.ndarray], HalfSpace | None]) -> Polytope:
        """Apply the cuts that `separate(vertices)` finds, until it has none or vertices get too many."""
        polytope = self
        vertex_limit = 8 * 2.3**self.dimension
        for _ in range(30 * self.dimension + 1):
            if polytope.is_empty or len(polytope.vertices) > vertex_limit:
                break
            half_space = separate(polytope.vertices)
            if half_space is None:
                break
            polytope = polytope.cut(*half_space)
        return polytope

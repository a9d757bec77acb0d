import numpy as np
import pytest
from scipy.optimize import linprog

from sb3_mobile.pac.tabular.polytope import Polytope


def test_cut_removes_one_vertex_of_a_triangle():
    cut = Polytope.from_simplices(1, 3).cut(np.array([1.0, 0, 0]), 0.25)
    expected = [(0, 0, 1), (0, 1, 0), (0.25, 0, 0.75), (0.25, 0.75, 0)]
    assert sorted(map(tuple, cut.vertices)) == expected


def test_cut_excluding_every_vertex_is_empty():
    assert Polytope.from_simplices(2, 3).cut(np.ones(6), 1.9).is_empty


@pytest.mark.parametrize(("count", "size"), [(1, 2), (1, 3), (1, 6), (2, 3), (3, 2)])
@pytest.mark.parametrize("through_vertices", [False, True])
def test_vertices_agree_with_linear_programming(count, size, through_vertices):
    rng = np.random.default_rng(count * size)
    center = np.full(count * size, 1 / size)
    polytope, normals, offsets = Polytope.from_simplices(count, size), [], []
    for _ in range(12):
        if through_vertices:
            normal = rng.integers(-1, 2, count * size).astype(float)
            offset = max((polytope.vertices @ normal)[rng.integers(len(polytope.vertices))], normal @ center)
        else:
            normal = rng.normal(size=count * size)
            offset = normal @ center + 0.1
        polytope = polytope.cut(normal, offset + 1e-13)
        normals.append(normal)
        offsets.append(offset)
    sums = np.kron(np.eye(count), np.ones(size))
    for direction in rng.normal(size=(8, count * size)):
        best = linprog(direction, normals, offsets, sums, np.ones(count)).fun
        assert (polytope.vertices @ direction).min() == pytest.approx(best, abs=1e-7)

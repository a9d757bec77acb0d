"""Hierarchical array stores: HDF5, zarr and MATLAB. An array is read when it is first used."""

import math
import zipfile
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from pathlib import Path
from typing import Any

import numpy as np

from sb3_mobile.data.demonstrations.formats.limit import SizeLimit
from sb3_mobile.data.demonstrations.formats.table import LazyArray, Table
from sb3_mobile.data.demonstrations.names import get_role
from sb3_mobile.extras import import_extra


def _defer_read(shape: tuple[int, ...], dtype: Any, read: Callable[[], Any], limit: SizeLimit) -> Any:
    def count_and_read() -> Any:
        limit.count_stored(math.prod(shape) * dtype.itemsize)
        return read()

    # Structured arrays are tables, and variable-length ones are lists of episodes.
    return count_and_read() if dtype.names or dtype.kind == "O" else LazyArray(shape, dtype, count_and_read)


@contextmanager
def open_hdf5(path: Path, limit: SizeLimit, is_matlab: bool = False) -> Iterator[Any]:
    h5py = import_extra("h5py", "datasets")

    def open_child(group: Any, name: str) -> Any:
        return open_node(
            group[name] if isinstance(group.get(name, getlink=True), h5py.HardLink) else None, name
        )

    def open_node(node: Any, name: str) -> Any:
        if isinstance(node, h5py.Group):
            return Table((key for key in node if not key.startswith("#")), lambda key: open_child(node, key))
        if node is None or node.is_virtual or node.external:
            raise ValueError(f"{name!r} is a link, which could lead to another file. Links are not followed.")
        if not is_matlab:
            return _defer_read(node.shape or (), node.dtype, lambda: node[()], limit)
        # MATLAB stores matrices in column-major order, and cell arrays as references.
        shape = tuple(size for size in reversed(node.shape) if size != 1)
        values = _defer_read(shape, node.dtype, lambda: node[()].T.squeeze(), limit)
        return (
            [open_node(file[cell], name) for cell in values.flat] if node.dtype == h5py.ref_dtype else values
        )

    with h5py.File(path, "r") as file:
        root = open_node(file, "/")
        yield _unwrap_variable(root) if is_matlab else root


@contextmanager
def open_zarr(path: Path, limit: SizeLimit) -> Iterator[Any]:
    zarr = import_extra("zarr", "zarr")

    def open_node(node: Any, location: Any) -> Any:
        if isinstance(node, zarr.Array):
            return _defer_read(node.shape, node.dtype, lambda: node[...], limit)
        # Not node.keys(): it fails if a camera's codec is not installed.
        names = sorted(child.name for child in location.iterdir() if child.is_dir())
        return Table(names, lambda name: open_node(node[name], location / name))

    if path.is_dir():
        yield open_node(zarr.open(zarr.storage.LocalStore(path, read_only=True), mode="r"), path)
    else:
        with zarr.storage.ZipStore(path, mode="r") as store, zipfile.ZipFile(path) as archive:
            yield open_node(zarr.open(store, mode="r"), zipfile.Path(archive))


def read_matlab(path: Path, limit: SizeLimit) -> Any:
    """Read a MAT-file of version 7 or earlier."""
    from scipy.io import loadmat, matlab, whosmat
    from scipy.sparse import issparse

    def load_variables(names: list[str]) -> dict[str, Any]:
        limit.count_stored(sum(8 * math.prod(shapes[name]) for name in names))
        return loadmat(path, variable_names=names, simplify_cells=True)

    try:
        shapes = {name: shape for name, shape, _ in whosmat(path)}
        variables = load_variables([name for name, shape in shapes.items() if len(shape) < 4])
    except (matlab.MatReadError, TypeError, IndexError) as error:
        raise ValueError(f"It is truncated, damaged or not a MAT-file ({error}).") from error
    if "None" in shapes or any(isinstance(value, matlab.MatlabOpaque) for value in variables.values()):
        raise ValueError(
            "It holds a MATLAB object, such as a table or timeseries. Save matrices, or use writetable."
        )

    def read_variable(name: str) -> Any:
        if name in variables:
            return variables[name].toarray() if issparse(variables[name]) else variables[name]
        return LazyArray(shapes[name], np.dtype(float), lambda: load_variables([name])[name])

    return _unwrap_variable(Table(shapes, read_variable))


def _unwrap_variable(variables: Table) -> Any:
    """MATLAB requires a variable name, so an arbitrary one means nothing."""
    names = list(variables)
    return variables[names[0]] if len(names) == 1 and get_role(names[0]).kind is None else variables

"""numpy's .npy and .npz files, and our own file, which is an .npz."""

import io
import math
import zipfile
from collections.abc import Callable, Iterator
from pathlib import Path
from typing import IO, Any

import numpy as np

from sb3_mobile.data.demonstrations.episodes import FILE_KIND, FILE_VERSION, Demonstrations
from sb3_mobile.data.demonstrations.formats.limit import SizeLimit
from sb3_mobile.data.demonstrations.formats.pickles import read_pickle
from sb3_mobile.data.demonstrations.formats.table import LazyArray, Table
from sb3_mobile.data.files import HEADER_KEY, read_archive


def open_npy(open_file: Callable[[], IO[bytes]], size: int, limit: SizeLimit) -> Any:
    """Open an array of at most `size` bytes. Object arrays go through the restricted unpickler."""
    with open_file() as file:
        shape, dtype = _read_header(file)
        if dtype.hasobject:
            limit.count_stored(size)
            array = read_pickle(file)
            return array.item() if isinstance(array, np.ndarray) and array.ndim == 0 else array
        has_more_arrays = file.tell() + math.prod(shape) * dtype.itemsize < size

    if has_more_arrays:  # np.save was called on one open file for each episode.
        limit.count_stored(size)
        with open_file() as file:
            return list(_read_consecutive_arrays(io.BytesIO(file.read(size)), size))

    def read_array() -> np.ndarray:
        limit.count_stored(size)
        _check_size(shape, dtype, size)
        with open_file() as file:
            return np.lib.format.read_array(file, allow_pickle=False)

    return read_array() if dtype.names else LazyArray(shape, dtype, read_array)


def _read_consecutive_arrays(file: IO[bytes], size: int) -> Iterator[np.ndarray]:
    while (offset := file.tell()) < size:
        shape, dtype = _read_header(file)
        _check_size(shape, dtype, size - offset)
        file.seek(offset)
        yield np.lib.format.read_array(file, allow_pickle=False)


def _read_header(file: IO[bytes]) -> tuple[tuple[int, ...], np.dtype]:
    is_version_1 = np.lib.format.read_magic(file) == (1, 0)
    read_header = np.lib.format.read_array_header_1_0 if is_version_1 else np.lib.format.read_array_header_2_0
    shape, _, dtype = read_header(file)
    return shape, dtype


def _check_size(shape: tuple[int, ...], dtype: np.dtype, size: int) -> None:
    if math.prod(shape) * dtype.itemsize > size:
        raise ValueError(f"It is truncated or damaged: {size:,} bytes can't hold an array of shape {shape}.")


def read_npz(path: Path, archive: zipfile.ZipFile, limit: SizeLimit) -> Table | Demonstrations:
    # zipfile stops at a member's declared size, so the declaration can't understate it.
    sizes = {
        item.filename[:-4]: item.file_size for item in archive.infolist() if item.filename.endswith(".npy")
    }
    if not sizes:
        raise ValueError("It is a zip file without arrays. Unzip it.")
    if HEADER_KEY in sizes:
        limit.count_stored(sum(sizes.values()))
        return _read_saved(path)
    return Table(sizes, lambda name: open_npy(lambda: archive.open(f"{name}.npy"), sizes[name], limit))


def _read_saved(path: Path) -> Demonstrations:
    header, arrays, _ = read_archive(path, FILE_KIND, FILE_VERSION)
    steps = arrays["lengths"]

    def split_array(name: str, lengths: np.ndarray) -> Any:
        return tuple(np.split(arrays[name], np.cumsum(lengths)[:-1])) if name in arrays else None

    keys = header["keys"] and tuple(map(tuple, header["keys"]))
    terminated = tuple(arrays["terminated"].tolist()) if "terminated" in arrays else None
    parts = split_array("obs", steps + 1), split_array("acts", steps), split_array("time", steps + 1)
    return Demonstrations(*parts, keys, terminated=terminated)

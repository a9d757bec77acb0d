"""Pickles of plain containers and numpy arrays. Whatever else a pickle asks for is refused."""

import math
import pickle
import re
import zipfile
from collections import OrderedDict, defaultdict, deque
from pathlib import Path
from typing import IO, Any

import numpy as np

from sb3_mobile.data.demonstrations.formats.limit import SizeLimit


class _Dtype:
    """Replaces a dtype. The real one lets a pickle set its flags, and so pass bytes off as objects."""

    def __init__(self, code: str, *_: Any) -> None:
        self.real = np.dtype(str(code))
        if self.real.kind in "mM":  # The unit is in the state that is ignored, so these stay opaque.
            self.real = np.dtype("V8")

    def __setstate__(self, state: tuple) -> None:
        if state[1] == ">":
            self.real = self.real.newbyteorder(">")


class _Array(np.ndarray):
    """Replaces an array while it is unpickled."""

    def __setstate__(self, state: Any) -> None:
        version, shape, dtype, is_fortran, data = state
        if dtype.real.hasobject and len(data) != math.prod(shape):
            raise ValueError("It is damaged: an object array does not fit its shape.")
        super().__setstate__((version, shape, dtype.real, is_fortran, data))


def _from_buffer(buffer: Any, dtype: _Dtype, shape: Any, order: Any, axes: Any = None) -> np.ndarray:
    array = np.frombuffer(buffer, dtype.real)
    return array.reshape(shape, order=order) if axes is None else array.reshape(shape).transpose(axes)


def _scalar(dtype: _Dtype, data: bytes | str) -> Any:
    return np.frombuffer(data.encode("latin1") if isinstance(data, str) else data, dtype.real)[0]


class _Record(dict):
    """Replaces an object of another library. It keeps the attributes, and has none of the behavior."""

    def __init__(self, *_: Any) -> None:
        pass

    def __setstate__(self, state: Any) -> None:
        self.update(state if isinstance(state, dict) else {})


# What a saved SB3 buffer or a list of imitation's trajectories refers to.
RECORD_NAME = re.compile(
    r"(stable_baselines3\.common\.buffers|imitation\.data\.types|gym(nasium)?\.spaces|numpy\.random)\..*|torch\.device"
)
ALLOWED: dict[str, Any] = {
    **{f"builtins.{kind.__name__}": kind for kind in (list, dict, set, frozenset, complex, slice)},
    **{f"collections.{kind.__name__}": kind for kind in (OrderedDict, defaultdict, deque)},
    # How protocol 2 spells bytes.
    "_codecs.encode": lambda text, _: text.encode("latin1"),
    "builtins.bytes": lambda: b"",
    "numpy.dtype": _Dtype,
    # Only ever an argument of _reconstruct. Called, it would build object pointers from any bytes.
    "numpy.ndarray": None,
    "numpy.core.multiarray._reconstruct": lambda *_: _Array(0),
    "numpy.core.multiarray.scalar": _scalar,
    "numpy.core.numeric._frombuffer": _from_buffer,
}


class _PlainUnpickler(pickle.Unpickler):
    def find_class(self, module: str, name: str) -> Any:
        spelling = module.replace("numpy._core", "numpy.core").replace("__builtin__", "builtins")
        if RECORD_NAME.fullmatch(f"{module}.{name}"):
            return _Record
        if f"{spelling}.{name}" not in ALLOWED:
            raise ValueError(
                f"The pickle asks for {module}.{name}, and only plain containers and numpy arrays are "
                "loaded: anything else could run code. If you trust the file, pass its unpickled content."
            )
        return ALLOWED[f"{spelling}.{name}"]


def read_pickle(file: IO[bytes]) -> Any:
    """The pickled object, or the list of them where a recorder has dumped one after another."""
    objects = []
    while file.peek(1):  # type: ignore[attr-defined]
        try:
            objects.append(_PlainUnpickler(file, encoding="latin1").load())
        except (
            pickle.UnpicklingError,
            TypeError,
            AttributeError,
            LookupError,
            OverflowError,
            MemoryError,
        ) as error:
            raise ValueError(f"It is truncated, damaged or not a pickle ({error}).") from error
    return objects[0] if len(objects) == 1 else objects


def read_torch(path: Path, archive: zipfile.ZipFile, limit: SizeLimit) -> Any:
    """Read tensors, arrays and plain containers. Tensors are memory-mapped, so unused ones are not read."""
    import torch

    limit.count_stored(sum(item.file_size for item in archive.infolist() if item.filename.endswith(".pkl")))
    numpy_names = [name for name in ALLOWED if name.startswith("numpy.") and ALLOWED[name]]
    substitutes = [
        (ALLOWED[name], name.replace(".core", module))
        for name in numpy_names
        for module in (".core", "._core")
    ]
    try:
        with torch.serialization.safe_globals([*substitutes, _Array, (_Record, "numpy.ndarray")]):
            return torch.load(path, map_location="cpu", weights_only=True, mmap=True)
    except (pickle.UnpicklingError, RuntimeError) as error:
        name = re.search(r"GLOBAL (\S+)", str(error))
        cause = f"It asks for {name[1]}" if name else "It is damaged or holds other objects"
        raise ValueError(
            f"{cause}. Only tensors, arrays and plain containers are loaded: anything else could run code."
        ) from error

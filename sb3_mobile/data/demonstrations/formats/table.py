"""The table of named columns that every format yields, and the conversion of its values to numbers."""

import re
from collections.abc import Callable, Iterable, Iterator, Mapping, Sequence
from dataclasses import dataclass
from enum import StrEnum
from functools import cached_property
from typing import Any

import numpy as np

from sb3_mobile.data.demonstrations.names import is_image_name

Columns = Mapping[Any, Any]

MAX_AXIS_COUNT = 8
MIN_IMAGE_SIDE = 16
TEXT_SAMPLE_SIZE = 1000
# Columns are interleaved in blocks of rows that fit the processor's cache.
BLOCK_ROW_COUNT = 4096


class Table(Columns):
    """A mapping that reads a value on first use, so that unused ones are never read.

    Attributes:
        has_header: Whether the columns have a meaningful order, unlike the keys of a dict.
        is_clean: Whether the table was made from a `Demonstrations`.
    """

    def __init__(
        self,
        names: Iterable[Any],
        read: Callable[[Any], Any],
        *,
        has_header: bool = False,
        is_clean: bool = False,
    ) -> None:
        self._names, self._read, self.has_header, self.is_clean = (
            dict.fromkeys(names),
            read,
            has_header,
            is_clean,
        )
        self._values: dict[Any, Any] = {}

    def __getitem__(self, name: Any) -> Any:
        if name not in self._names:
            raise KeyError(name)
        if name not in self._values:
            self._values[name] = self._read(name)
        return self._values[name]

    def __contains__(self, name: object) -> bool:
        return name in self._names

    def __iter__(self) -> Iterator[Any]:
        return iter(self._names)

    def __len__(self) -> int:
        return len(self._names)


@dataclass
class LazyArray:
    """An array on disk, whose shape is known before it is read."""

    shape: tuple[int, ...]
    dtype: np.dtype
    read: Callable[[], Any]

    @cached_property
    def values(self) -> np.ndarray:
        return np.asarray(self.read())

    def __array__(self, dtype: Any = None, copy: bool | None = None) -> np.ndarray:
        return np.array(self.values, dtype, copy=copy)

    def __len__(self) -> int:
        return self.shape[0]


class ValueType(StrEnum):
    NUMBER = "numbers"
    DATE = "dates"
    TEXT = "text"
    IMAGE = "images, which are read only if named in columns="
    SCALAR = "not one value for each row"
    EMPTY = "empty in every row"


def get_value_type(values: Any) -> ValueType:
    """Classify a column. NUMBER includes numbers with typing errors, which `to_numbers` reports."""
    if values is None or is_image(values):
        return ValueType.IMAGE
    if not (shape := get_shape(values)):
        return ValueType.SCALAR
    dtype = getattr(values, "dtype", None)
    if isinstance(dtype, np.dtype) and dtype.kind in "mM":
        return ValueType.DATE
    if len(shape) > 1 or not shape[0] or isinstance(values, Mapping):
        return ValueType.NUMBER
    array = np.asarray(values) if isinstance(dtype, np.dtype) else values
    if isinstance(array, np.ndarray) and array.dtype.kind in "biufc":
        return ValueType.EMPTY if array[0] != array[0] and np.isnan(array).all() else ValueType.NUMBER
    cells = [str(c) for c in array[:: len(array) // TEXT_SAMPLE_SIZE + 1] if c is not None and c == c]
    numeric_count = sum(re.match(r"\W*\d|True$|False$|tensor\(", cell) is not None for cell in cells)
    return (
        ValueType.NUMBER if 10 * numeric_count > len(cells) else ValueType.TEXT if cells else ValueType.EMPTY
    )


def has_header(table: Any) -> bool:
    return isinstance(table, Table) and table.has_header


def is_array(values: Any) -> bool:
    """Return whether `values` is one array or tensor, and not a container of them."""
    return hasattr(values, "dtype") and values.dtype != np.dtype(object)


def is_image(values: Any) -> bool:
    shape = get_shape(values)[1:]
    first = values[0] if isinstance(values, list) and values else values
    is_bytes = len(shape) == 3 and str(getattr(first, "dtype", "")).endswith("uint8")
    return is_bytes or sum(side >= MIN_IMAGE_SIDE for side in shape) >= 2


def get_shape(values: Any) -> tuple[int, ...]:
    """Return the shape, going by the first items alone. A mapping counts as a vector of unknown width, 0."""
    if isinstance(values, np.ndarray) and values.dtype != object:
        return values.shape
    if isinstance(values, Mapping) or hasattr(values, "unwrap"):  # imitation's DictObs
        return 0, 0
    shape: tuple[int, ...] = ()
    while len(shape) < MAX_AXIS_COUNT:
        if isinstance(values, list | tuple):
            shape, values = (*shape, len(values)), values[0] if values else None
        elif isinstance(values, np.ndarray) and values.dtype == object and values.size:
            shape, values = shape + values.shape, values.flat[0] if values.ndim else None
        else:
            return shape + (
                (0,)
                if isinstance(values, Mapping) or hasattr(values, "unwrap")
                else tuple(getattr(values, "shape", ()))
            )
    return shape


def transpose_records(records: Sequence[Any]) -> Table:
    """View a list of dicts, one for each step, as a dict of lists. An absent value is None."""
    if not all(isinstance(record, Mapping) for record in records):
        raise ValueError("The list mixes dicts with other values. Expected one dict for each step.")

    def read_column(name: Any) -> Any:
        values = [record.get(name) for record in records]
        return transpose_records(values) if all(isinstance(value, Mapping) for value in values) else values

    return Table(dict.fromkeys(name for record in records for name in record), read_column)


def flatten_columns(
    table: Columns, names: Iterable[Any], requested: Any = None, prefix: str = "", skip_images: bool = True
) -> dict[Any, Any]:
    """Return the values of `names`, nested ones under paths such as "obs/arm/joints".

    A column that is named like an image is None, and is not opened, unless `requested` names it.
    """
    if prefix.count("/") > MAX_AXIS_COUNT:
        raise ValueError(f"The keys are nested too deeply: {prefix}")
    columns: dict[Any, Any] = {}
    for name in names:
        is_skipped = (
            skip_images
            and is_image_name(name)
            and not any(str(name) in str(column) for column in requested or ())
        )
        values = None if is_skipped else table[name]
        if hasattr(values, "unwrap"):  # imitation's DictObs
            values = values.unwrap()  # type: ignore[union-attr]
        elif (
            isinstance(values, list | tuple | np.ndarray)
            and get_shape(values)[1:] == (0,)
            and len(values)
            and isinstance(values[0], Mapping)
        ):
            values = transpose_records(list(values))
        if isinstance(values, Mapping):
            columns |= flatten_columns(values, values, requested, f"{prefix}{name}/", skip_images)
        else:
            columns[f"{prefix}{name}" if prefix else name] = values
    return columns


def to_numbers(values: Any, name: Any) -> np.ndarray:
    """Convert a column to real numbers or bools, or raise an error that names the first invalid cell."""
    if hasattr(values, "detach"):  # A torch tensor, which may be mapped from a file.
        values = values.detach().cpu()
        return (values.float() if str(values.dtype) == "torch.bfloat16" else values).numpy().copy()
    if isinstance(values, np.ma.MaskedArray):
        return np.ma.filled(values.astype(np.float64), np.nan)
    if isinstance(values, list) or getattr(values, "dtype", None) == np.dtype(object):
        if len(values) and hasattr(values[0], "detach"):
            values = [to_numbers(value, name) for value in values]
        elif get_shape(values)[1:] in ((), (1,)) and len({getattr(value, "ndim", 0) for value in values}) > 1:
            # VecEnv recordings mix scalars with arrays of one element.
            values = [value.item() if getattr(value, "size", 0) == 1 else value for value in values]
    if isinstance(values, LazyArray):
        values = values.values
    try:
        array = np.asarray(values)
        if array.dtype.kind in "OU":
            array = np.array(array.tolist(), np.float64)
    except (TypeError, ValueError) as error:
        raise ValueError(
            _describe_invalid_cell(values, name)
            or f"Column {name!r} is not numbers in rows of one width ({error})."
        ) from error
    if array.dtype.kind not in "biuf":
        raise ValueError(f"The values of {name!r} are not real numbers, but of type {array.dtype}.")
    return array


def _describe_invalid_cell(values: Any, name: Any) -> str | None:
    for row, cell in enumerate([values] if isinstance(values, str) else values):
        try:
            np.array(cell, np.float64)
        except TypeError, ValueError:
            return (
                f"Column {name!r} has {cell!r:.60} in data row {row} (counted from 0), which is not a plain "
                "number. Correct it, or choose other columns with columns=."
            )
    return None


def to_integers(values: Any, name: Any) -> np.ndarray:
    numbers = to_numbers(values, name).ravel()
    if (
        numbers.dtype.kind == "f"
        and not (is_valid := np.isfinite(numbers) & (numbers == numbers.round())).all()
    ):
        raise ValueError(
            f"{name!r} must hold whole numbers, but row {is_valid.argmin()} is {numbers[~is_valid][0]}."
        )
    return numbers.astype(np.int64)


def stack_columns(columns: Columns, is_time_last: bool, indices: Sequence[int] | None = None) -> np.ndarray:
    """Flatten the columns in C order and join them as (rows, width) floats. Then select `indices`."""
    parts = {name: to_numbers(values, name) for name, values in columns.items()}
    for name, part in parts.items():
        if not part.ndim or not part.size:
            raise ValueError(
                f"The values of {name!r} are empty or have no rows: their shape is {part.shape}."
            )
    blocks = [np.moveaxis(part, -1, 0) if is_time_last else part for part in parts.values()]
    row_counts = {name: len(block) for name, block in zip(parts, blocks, strict=True)}
    if len(set(row_counts.values())) > 1:
        raise ValueError(
            "Expected observations under a key such as 'obs', or keys that have the same number of rows. "
            f"The row counts are {row_counts}. Name the observation's keys with columns=."
        )
    dtype = np.float32 if all(block.dtype == np.float32 for block in blocks) else np.float64
    blocks = [block.reshape(len(block), -1) for block in blocks]
    if len(blocks) == 1:
        rows = np.asarray(blocks[0], dtype, order="C")
    else:
        rows = np.empty((len(blocks[0]), sum(block.shape[1] for block in blocks)), dtype)
        for start in range(0, len(rows), BLOCK_ROW_COUNT):
            chunk = slice(start, start + BLOCK_ROW_COUNT)
            np.concatenate([block[chunk] for block in blocks], axis=1, out=rows[chunk])
    if indices is None:
        return rows
    if invalid := [index for index in indices if not -rows.shape[1] <= index < rows.shape[1]]:
        raise ValueError(f"There is no column {invalid[0]}: the indices run from 0 to {rows.shape[1] - 1}.")
    return rows.take(indices, axis=1)

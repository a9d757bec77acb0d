"""Parquet and Arrow files, and the directories of LeRobot, Hugging Face datasets, imitation and Minari.

The directories are read directly, because those libraries' own loaders can run code that they name.
"""

import json
from collections.abc import Iterable
from pathlib import Path
from typing import Any

import numpy as np

from sb3_mobile.data.demonstrations.formats.frames import convert_series
from sb3_mobile.data.demonstrations.formats.limit import SizeLimit
from sb3_mobile.data.demonstrations.formats.table import Table
from sb3_mobile.data.demonstrations.names import get_natural_key, is_image_name
from sb3_mobile.extras import import_extra

LEROBOT_FIRST_COLUMNS = ["observation.state", "observation.environment_state"]


def read_arrow_files(paths: list[Path], limit: SizeLimit, requested: Any = None) -> Any:
    """Read Parquet, Feather or Arrow stream files that share a schema, as one table."""
    pyarrow = import_extra("pyarrow", "datasets")
    parts = [_read_file(path, limit, requested or ()) for path in paths]
    if not parts:
        raise ValueError("It has no data files.")
    return convert_arrow_table(pyarrow.concat_tables([table for table, _ in parts]), parts[0][1])


def read_lerobot_directory(directory: Path, limit: SizeLimit, requested: Any) -> Any:
    return read_arrow_files(
        sorted(directory.glob("data/**/*.parquet"), key=get_natural_key), limit, requested
    )


def read_huggingface_directory(directory: Path, limit: SizeLimit, requested: Any) -> Any:
    entries = json.loads((directory / "state.json").read_bytes())["_data_files"]
    return read_arrow_files([directory / Path(entry["filename"]).name for entry in entries], limit, requested)


def read_minari_directory(directory: Path, limit: SizeLimit) -> list[Table]:
    """Read one numbered subdirectory for each episode, with one row for each observation."""
    episodes = sorted((path for path in directory.iterdir() if path.name.isdigit()), key=get_natural_key)
    return [read_arrow_files(sorted(path.glob("part-*"), key=get_natural_key), limit) for path in episodes]


def _read_file(path: Path, limit: SizeLimit, requested: Any) -> tuple[Any, list[str]]:
    """Return the file's columns other than images, and the names of all its columns."""
    pyarrow = import_extra("pyarrow", "datasets")

    def select_names(schema: Any) -> list[str]:
        images = {field.name for field in schema if is_image_name(field.name) or "binary" in str(field.type)}
        return [name for name in schema.names if name in requested or name not in images]

    with pyarrow.OSFile(str(path)) as file:
        magic = file.read(4)
        file.seek(0)
        if magic == b"PAR1":
            parquet = import_extra("pyarrow.parquet", "datasets").ParquetFile(file)
            schema, metadata = parquet.schema_arrow, parquet.metadata
            names = select_names(schema)
            skipped_prefixes = tuple(f"{name}." for name in {*schema.names} - {*names})
            for group in map(metadata.row_group, range(metadata.num_row_groups)):
                for chunk in map(group.column, range(group.num_columns)):
                    if not f"{chunk.path_in_schema}.".startswith(skipped_prefixes):
                        limit.count_stored(max(chunk.total_uncompressed_size, 4 * chunk.num_values))
            return parquet.read(names), schema.names
        open_reader = pyarrow.ipc.open_file if magic == b"ARRO" else pyarrow.ipc.open_stream
        schema = open_reader(file).schema
        file.seek(0)
        indices = [schema.get_field_index(name) for name in select_names(schema)]
        reader = open_reader(file, options=pyarrow.ipc.IpcReadOptions(included_fields=indices))
        batches: Iterable[Any] = (
            map(reader.get_batch, range(reader.num_record_batches)) if magic == b"ARRO" else reader
        )
        counted = []
        for batch in batches:  # Arrow files do not declare their decompressed size.
            limit.count_stored(batch.nbytes)
            counted.append(batch)
        return pyarrow.Table.from_batches(counted, reader.schema), schema.names


def convert_arrow_table(table: Any, names: list[str] | None = None) -> Any:
    """View a pyarrow table as a `Table`. A name that it lacks is a column that was not read."""
    pyarrow = import_extra("pyarrow", "datasets")
    if not table.num_rows:
        raise ValueError("The table is empty: it has no rows of observations.")
    columns = dict(zip(table.column_names, table.columns, strict=True))
    names = sorted(names or columns, key=lambda name: (*LEROBOT_FIRST_COLUMNS, name).index(name))
    if (index := columns.get("__index_level_0__")) is not None:  # The unnamed index of a DataFrame.
        names.append("timestamp" if pyarrow.types.is_temporal(index.type) else "index")
        columns.setdefault(names[-1], index)
    names = [name for name in names if not name.startswith("__index_level_")]

    def convert_column(column: Any) -> Any:
        if pyarrow.types.is_struct(column.type):
            children = dict(zip((field.name for field in column.type), column.flatten(), strict=True))
            return Table(children, lambda name: convert_column(children[name]))
        if isinstance(column.type, pyarrow.BaseExtensionType):
            return convert_column(column.cast(column.type.storage_type))
        if not hasattr(column.type, "value_field"):
            if column.type in (pyarrow.string(), pyarrow.large_string()) or (
                column.null_count and column.type == "bool"
            ):
                return convert_series(column.to_pandas())
            return column.to_numpy(zero_copy_only=False)
        compute = import_extra("pyarrow.compute", "datasets")
        lengths = compute.list_value_length(column).fill_null(0).to_numpy()
        values = convert_column(compute.list_flatten(column))
        if isinstance(values, np.ndarray) and (lengths == lengths[0]).all():
            return values.reshape(len(lengths), lengths[0], *values.shape[1:])
        if isinstance(values, np.ndarray) and values.ndim == 1 and np.isin(lengths, (0, lengths.max())).all():
            rows = np.full((len(lengths), lengths.max()), np.nan)  # A null vector is a dropout.
            rows[lengths > 0] = values.reshape(-1, lengths.max())
            return rows
        return (
            np.split(values, np.cumsum(lengths)[:-1])
            if isinstance(values, np.ndarray)
            else column.to_pylist()
        )

    result = Table(
        names, lambda name: convert_column(columns[name]) if name in columns else None, has_header=True
    )
    if {
        "obs",
        "acts",
        "terminal",
    } <= columns.keys() and "infos" in columns:  # imitation: an episode in each row.
        return [
            {name: result[name][row] for name in ("obs", "acts", "terminal")} for row in range(table.num_rows)
        ]
    return result

"""Selection of the reader for a file or directory."""

import bz2
import csv
import glob
import gzip
import itertools
import lzma
import os
import re
import zipfile
from collections import Counter
from collections.abc import Iterator
from contextlib import ExitStack, contextmanager
from pathlib import Path
from typing import Any

from sb3_mobile.data.demonstrations.formats import arrays, arrow, documents, hierarchies
from sb3_mobile.data.demonstrations.formats.frames import convert_frame
from sb3_mobile.data.demonstrations.formats.limit import SizeLimit
from sb3_mobile.data.demonstrations.formats.pickles import read_pickle, read_torch
from sb3_mobile.data.demonstrations.formats.ros import read_bag
from sb3_mobile.data.demonstrations.formats.table import Table, stack_columns
from sb3_mobile.data.demonstrations.formats.text import read_text
from sb3_mobile.data.demonstrations.names import get_natural_key, get_role, is_image_name
from sb3_mobile.data.demonstrations.recording import LoadContext
from sb3_mobile.data.files import CORRUPTION_ERRORS

DECOMPRESSORS: dict[str, Any] = {".gz": gzip.open, ".bz2": bz2.open, ".xz": lzma.open}
BINARY_SUFFIXES = {".npy", ".npz", ".h5", ".hdf5", ".parquet", ".feather", ".pt", ".pth"}
WORKBOOK_SUFFIXES = {".xlsx", ".xlsm", ".xlsb", ".xls", ".ods"}
ZARR_METADATA = {".zgroup", ".zarray", "zarr.json"}
# Files that accompany recordings. Any other file in a directory must be readable.
AUXILIARY_NAME = re.compile(
    r"(readme|licen[cs]e|notes|meta(data)?|config|settings|params|info|stats|summary)(\b|_).*|__pycache__"
    r"|.*\.(md|rst|pdf|docx?|html|xml|urdf|ya?ml|toml|ini|cfg|log|py|ipynb|sh|m|db|png|jpe?g|gif|svg|mp4|avi|mov|mkv|webm)",
    re.IGNORECASE,
)


class _PathError(ValueError):
    """An error whose message already names the file."""


@contextmanager
def open_path(path: Path, limit: SizeLimit, context: LoadContext) -> Iterator[Any]:
    """Yield the content of a file, or the paths in a directory. Errors in the block name the file."""
    path = _resolve_path(path)
    try:
        with ExitStack() as stack:
            yield (_open_directory if path.is_dir() else _open_file)(path, limit, context, stack)
    except _PathError, PermissionError:
        raise
    except ValueError as error:
        raise _PathError(f"{path}: {error}") from error
    except (*CORRUPTION_ERRORS, lzma.LZMAError, csv.Error, OSError, RecursionError) as error:
        raise _PathError(f"{path}: It is truncated or damaged ({error}).") from error


def _resolve_path(path: Path) -> Path:
    minari_root = Path(os.environ.get("MINARI_DATASETS_PATH", "~/.minari/datasets")).expanduser()
    if path.expanduser().exists():
        return path.expanduser()
    if (minari_root / path / "data" / "metadata.json").exists():
        return minari_root / path
    raise FileNotFoundError(f"There is no file, directory or local Minari dataset {str(path)!r}.")


def _strip_compression(path: Path) -> Path:
    return path.with_suffix("") if path.suffix.lower() in DECOMPRESSORS else path


def _open_file(path: Path, limit: SizeLimit, context: LoadContext, stack: ExitStack) -> Any:
    """Go by the first bytes where a format has a signature, as suffixes are often wrong."""
    suffix = _strip_compression(path).suffix.lower()
    with DECOMPRESSORS.get(path.suffix.lower(), open)(path, "rb") as file:
        magic = file.read(10)
        if suffix in WORKBOOK_SUFFIXES:
            return documents.read_workbook(path, limit, context)
        if magic.startswith((b"\x89MCAP", b"#ROSBAG")) or suffix == ".db3":
            return read_bag(path, limit, context.columns, context.action_columns)
        if magic.startswith((b"\x89HDF", b"MATLAB 7.3")):
            return stack.enter_context(
                hierarchies.open_hdf5(path, limit, is_matlab=magic.startswith(b"MATLAB"))
            )
        if suffix == ".mat":
            return hierarchies.read_matlab(path, limit)
        if magic.startswith((b"PAR1", b"ARROW1")) or suffix == ".arrow":
            return arrow.read_arrow_files([path], limit, context.columns)
        if magic.startswith(b"PK\x03\x04"):
            archive = stack.enter_context(zipfile.ZipFile(path))
            if ZARR_METADATA.intersection(archive.namelist()):
                return stack.enter_context(hierarchies.open_zarr(path, limit))
            if any(name.endswith("/data.pkl") for name in archive.namelist()):
                return read_torch(path, archive, limit)
            return arrays.read_npz(path, archive, limit)
        # In a compressed file, seeking decompresses and discards, and stops at the end of the data.
        size = file.seek(limit.max_bytes + 1) if path.suffix.lower() in DECOMPRESSORS else path.stat().st_size
        if magic.startswith(b"\x93NUMPY"):
            return arrays.open_npy(
                lambda: DECOMPRESSORS.get(path.suffix.lower(), open)(path, "rb"), size, limit
            )
        limit.count_stored(size)
        file.seek(0)
        if magic.startswith(b"\x80") or suffix in (".pkl", ".pickle"):
            return read_pickle(file)
        if suffix in BINARY_SUFFIXES:
            raise ValueError(f"It is empty, damaged or not a {suffix} file.")
        if suffix in (".json", ".jsonl", ".ndjson"):
            return documents.read_json(file)
        return read_text(file)


def _open_directory(directory: Path, limit: SizeLimit, context: LoadContext, stack: ExitStack) -> Any:
    if any((directory / name).exists() for name in ZARR_METADATA):
        return stack.enter_context(hierarchies.open_zarr(directory, limit))
    if (directory / "meta" / "info.json").exists():
        return arrow.read_lerobot_directory(directory, limit, context.columns)
    if (directory / "state.json").exists() and any(directory.glob("*.arrow")):
        return arrow.read_huggingface_directory(directory, limit, context.columns)
    if (directory / "metadata.yaml").exists() and any(
        p.suffix in (".db3", ".mcap", ".zstd") for p in directory.iterdir()
    ):
        return read_bag(directory, limit, context.columns, context.action_columns)
    for data in (directory / "data", directory):
        if (data / "main_data.hdf5").exists():
            return stack.enter_context(hierarchies.open_hdf5(data / "main_data.hdf5", limit))
        if (data / "metadata.json").exists() and any(data.glob("0/part-*")):
            return arrow.read_minari_directory(data, limit)
    paths = _list_data_paths(directory, context)
    stems = [_strip_compression(path).stem for path in paths]
    if len(set(stems)) < len(stems):
        ((repeated_stem, _),) = Counter(stems).most_common(1)
        duplicates = [path.name for path, stem in zip(paths, stems, strict=True) if stem == repeated_stem]
        raise ValueError(
            f"{duplicates} could be one episode in two formats. Pass a list of the episodes' paths."
        )
    prefixes = [stems[0][: separator.end()] for separator in re.finditer(r"[\W_]", stems[0])]
    prefix = max((p for p in prefixes if all(stem.startswith(p) for stem in stems)), key=len, default="")
    files = {stem.removeprefix(prefix): path for stem, path in zip(stems, paths, strict=True)}
    kinds = {get_role(name).kind for name in files}
    has_siblings = any(
        other.is_dir() and other != directory and (other / paths[0].name).exists()
        for other in _list_siblings(directory)
    )
    is_by_column = ("obs" in kinds and len(kinds) > 1) or (
        has_siblings and not re.search(r"\d", "".join(files))
    )
    if len(files) == 1 or not is_by_column:
        context.add_note("Read the files {}.", [path.name for path in paths])
        return paths
    return _join_column_files(files, lambda path: stack.enter_context(open_path(path, limit, context)))


def _list_siblings(directory: Path) -> Iterator[Path]:
    """Yield a few directories whose names differ from this one's only in their numbers."""
    pattern = re.sub(r"\d+", "[0-9]*", glob.escape(directory.name))
    return itertools.islice(directory.parent.glob(pattern), 2) if "*" in pattern else iter(())


def _list_data_paths(directory: Path, context: LoadContext) -> list[Path]:
    paths = sorted((p for p in directory.iterdir() if not p.name.startswith((".", "~"))), key=get_natural_key)
    data_paths = [path for path in paths if not _is_auxiliary(path)]
    stems = {path.stem for path in data_paths if path.suffix.lower() != ".json"}
    data_paths = [path for path in data_paths if path.suffix.lower() != ".json" or path.stem not in stems]
    context.add_note(
        "Ignored the files {}: not recordings.", [p.name for p in sorted({*paths} - {*data_paths})]
    )
    if not data_paths:
        raise ValueError("The directory has no episode files.")
    return data_paths


def _is_auxiliary(path: Path) -> bool:
    if AUXILIARY_NAME.fullmatch(path.name) or (path.is_dir() and is_image_name(path.name)):
        return True
    return path.is_dir() and all(
        _is_auxiliary(child) for child in path.iterdir() if not child.name.startswith(".")
    )


def _join_column_files(files: dict[str, Path], open_file: Any) -> Table:
    """Read files such as observations.npy and actions.npy as the columns of one table."""

    def read_column(name: str) -> Any:
        content = open_file(files[name])
        if not hasattr(content, "iloc"):
            return content
        table = convert_frame(content)
        markers = [column for column in table if get_role(column).kind in ("time", "step", "episode")]
        if markers and get_role(name).kind in ("obs", None):
            raise ValueError(
                f"{files[name].name} has its own columns {markers}, so it cannot be joined with the other "
                "files row by row. Pass a list of the observations' files."
            )
        if markers and get_role(name).kind == "actions":
            table = Table([column for column in table if column not in markers], table.__getitem__)
        rows = stack_columns(table, is_time_last=False)
        return rows[:, 0] if rows.shape[1] == 1 else rows

    return Table(files, read_column)

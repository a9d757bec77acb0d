"""Atomic writes, and the versioned, pickle-free archive that all of this package's files use."""

import json
import os
import stat
import uuid
import zipfile
import zlib
from collections.abc import Iterator, Mapping
from contextlib import contextmanager, nullcontext
from pathlib import Path
from typing import Any, BinaryIO

import numpy as np

PathLike = str | os.PathLike[str]
PathOrFile = PathLike | BinaryIO

HEADER_KEY = "__sb3_mobile__"
# What zipfile and numpy raise on bytes that are truncated or corrupt.
CORRUPTION_ERRORS = (zipfile.BadZipFile, zlib.error, EOFError, NotImplementedError)


@contextmanager
def open_atomic_writer(path: PathLike, mode: int = 0o666) -> Iterator[BinaryIO]:
    """Yield a binary file that replaces `path` once it is complete. After an error, `path` is unchanged.

    An existing file keeps its permissions. A new one gets `mode`, less the umask.
    """
    target = Path(path).expanduser().resolve()
    target.parent.mkdir(parents=True, exist_ok=True)
    temporary = target.with_name(f".{uuid.uuid4().hex}.tmp")
    existing = target.stat() if target.exists() else None
    creation_mode = 0o600 if existing else mode
    try:
        with open(temporary, "xb", opener=lambda name, flags: os.open(name, flags, creation_mode)) as file:
            if existing:
                _copy_permissions(existing, temporary)
            yield file
            file.flush()
            os.fsync(file.fileno())
        temporary.replace(target)
    finally:
        temporary.unlink(missing_ok=True)


def _copy_permissions(source: os.stat_result, path: Path) -> None:
    mode = stat.S_IMODE(source.st_mode)
    if path.stat().st_gid != source.st_gid:
        try:
            os.chown(path, -1, source.st_gid)
        except PermissionError:
            mode &= ~stat.S_IRWXG  # The group bits would otherwise apply to another group.
    path.chmod(mode)


def write_archive(
    path: PathOrFile, kind: str, version: int, header: Mapping[str, Any], arrays: Mapping[str, np.ndarray]
) -> None:
    """Write a JSON header and plain arrays as an npz file, to exactly `path`."""
    metadata = json.dumps({"kind": kind, "version": version, "header": header}).encode()
    members = {**arrays, HEADER_KEY: np.frombuffer(metadata, np.uint8)}
    # Not np.savez: it takes array names as keywords, so "file" would conflict with its own parameter.
    context = open_atomic_writer(path) if isinstance(path, str | os.PathLike) else nullcontext(path)
    with context as file, zipfile.ZipFile(file, "w") as archive:
        for name, array in members.items():
            with archive.open(f"{name}.npy", "w", force_zip64=True) as member:
                np.lib.format.write_array(member, np.asarray(array), allow_pickle=False)


def read_archive(
    path: PathOrFile, kind: str, max_version: int
) -> tuple[dict[str, Any], dict[str, np.ndarray], int]:
    """Return the header, the arrays and the version of a file from `write_archive`, or raise ValueError."""
    with (
        Path(path).expanduser().open("rb")
        if isinstance(path, str | os.PathLike)
        else nullcontext(path) as file
    ):
        with _translate_read_errors(path, kind):
            archive = np.lib.npyio.NpzFile(file, allow_pickle=False)
            metadata = json.loads(archive[HEADER_KEY].tobytes()) if HEADER_KEY in archive.files else None
        if metadata is None:
            raise ValueError(f"{path} is not a {kind} file saved by sb3-mobile.")
        if metadata["kind"] != kind:
            raise ValueError(f"{path} is a {metadata['kind']} file, not a {kind} file.")
        if metadata["version"] > max_version:
            raise ValueError(
                f"{path} is a {kind} file of version {metadata['version']}, newer than this sb3-mobile "
                f"reads (up to {max_version}). Upgrade sb3-mobile."
            )
        with _translate_read_errors(path, kind):
            arrays = {name: archive[name] for name in archive.files if name != HEADER_KEY}
    return metadata["header"], arrays, metadata["version"]


@contextmanager
def _translate_read_errors(path: PathOrFile, kind: str) -> Iterator[None]:
    try:
        yield
    except (*CORRUPTION_ERRORS, ValueError, OSError) as error:
        raise ValueError(f"{path} is truncated, damaged or not a {kind} file ({error}).") from error

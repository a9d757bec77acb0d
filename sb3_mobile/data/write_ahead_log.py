"""An append-only file of records that survives a crash at any moment, and has one writer at a time.

The file is `FILE_SIGNATURE` followed by frames: `FRAME_MARKER`, the payload's size and CRC-32, and the
payload. A payload is one line of JSON followed by arrays in the .npy format, without pickles. The first
frame holds the log's kind and version; each later frame holds one record.
"""

import io
import json
import os
import struct
import zlib
from collections.abc import Callable, Iterable, Iterator, Mapping
from contextlib import contextmanager, suppress
from pathlib import Path
from typing import Any, NamedTuple, Self

import numpy as np
from filelock import FileLock, Timeout

from sb3_mobile.data.files import PathLike, open_atomic_writer

FILE_SIGNATURE = b"sb3-mobile write-ahead log\n"
FRAME_MARKER = b"\x93WAL"
FRAME_HEADER = struct.Struct("<4sQI")


class StorageError(OSError):
    """Data could not be written, for example because the disk is full."""


class LogRecord(NamedTuple):
    metadata: Mapping[str, Any]
    """Must be JSON-serializable."""
    arrays: Mapping[str, np.ndarray]


class WriteAheadLog:
    """A context manager that holds the log's lock, and creates the file if it is missing or empty.

    Args:
        path: The log file. The lock is the file `.<name>.lock` beside it.
        kind: Names the content, in error messages and in the file. A log of another kind is refused.
        version: The version of the caller's record schema. A newer log is refused; for an older one,
            `stored_version` tells the caller to migrate it with `replace_records`.
        convert_file: Reads the records of a file at `path` that is not a log, or raises. The log then
            replaces that file atomically. Without it, such a file is refused.
    """

    def __init__(
        self,
        path: PathLike,
        kind: str,
        version: int,
        convert_file: Callable[[Path], Iterable[LogRecord]] | None = None,
    ) -> None:
        self.path = Path(path).expanduser().resolve()
        self.kind, self.version, self.stored_version = kind, version, version
        self._convert_file = convert_file
        self._lock_path = self.path.with_name(f".{self.path.name}.lock")
        self._lock: FileLock | None = None
        self._valid_size: int | None = None  # None while the log is closed

    def __enter__(self) -> Self:
        self.path.parent.mkdir(parents=True, exist_ok=True)
        lock = FileLock(self._lock_path, thread_local=False)
        try:
            lock.acquire(timeout=0)
        except Timeout as error:
            raise ValueError(
                f"{self.path} is locked by another run. Stop it, or choose another path."
            ) from error
        self._lock = lock
        try:
            self._recover_file()
        except BaseException:
            self.__exit__()
            raise
        return self

    def __exit__(self, *exception_info: object) -> None:
        if self._lock is not None:
            self._lock.release()
        self._lock = self._valid_size = None

    def read_records(self) -> list[LogRecord]:
        """Return every complete record, oldest first."""
        return [_decode_payload(payload) for payload in self._split_frames(self.path.read_bytes())[0][1:]]

    def append_record(self, record: LogRecord) -> None:
        """Return once `record` is on disk. An OSError, such as a full disk, leaves earlier records intact."""
        if self._valid_size is None:
            raise RuntimeError(f"{self.path} is not open. Call append_record inside a `with` block.")
        frame = _encode_frame(record)
        with self.path.open("r+b") as file:
            file.truncate(self._valid_size)  # Removes a torn frame left by a crash or a failed append.
            file.seek(self._valid_size)
            file.write(frame)
            file.flush()
            os.fsync(file.fileno())
        self._valid_size += len(frame)

    def replace_records(self, records: Iterable[LogRecord]) -> None:
        """Atomically rewrite the log, at the current version, to migrate or compact it."""
        if self._lock is None:
            raise RuntimeError(f"{self.path} is not open. Call replace_records inside a `with` block.")
        with open_atomic_writer(self.path) as file:
            file.write(
                FILE_SIGNATURE + _encode_frame(LogRecord({"kind": self.kind, "version": self.version}, {}))
            )
            file.writelines(map(_encode_frame, records))
            size = file.tell()
        self._valid_size, self.stored_version = size, self.version
        sync_directory(self.path.parent)

    def delete_files(self) -> None:
        """Remove the log and its lock file, once the records are stored elsewhere."""
        self.path.unlink(missing_ok=True)
        with suppress(OSError):  # Windows cannot unlink an open file.
            self._lock_path.unlink()

    def _recover_file(self) -> None:
        content = self.path.read_bytes() if self.path.exists() else b""
        if not content:
            self.replace_records([])
            return
        if not content.startswith(FILE_SIGNATURE) and self._convert_file is not None:
            self.replace_records(self._convert_file(self.path))
            return
        payloads, valid_size = self._split_frames(content)
        header = _decode_payload(payloads[0]).metadata
        if header["kind"] != self.kind:
            raise ValueError(f"{self.path} is a {header['kind']} file, not a {self.kind} file.")
        if header["version"] > self.version:
            raise ValueError(
                f"{self.path} is a {self.kind} file of version {header['version']}, newer than this "
                f"sb3-mobile reads (up to {self.version}). Upgrade sb3-mobile."
            )
        self.path.open("r+b").close()  # A read-only file must fail before the caller has data to append.
        self._valid_size, self.stored_version = valid_size, header["version"]

    def _split_frames(self, content: bytes) -> tuple[list[bytes], int]:
        """Return the payloads, and the offset at which the last complete frame ends."""
        payloads, offset = [], len(FILE_SIGNATURE)
        while (payload := _read_payload(content, offset)) is not None:
            payloads.append(payload)
            offset += FRAME_HEADER.size + len(payload)
        if not content.startswith(FILE_SIGNATURE) or not payloads:
            raise ValueError(f"{self.path} is truncated, damaged or not a {self.kind} file.")
        # A crash tears only the last frame. A valid frame after an invalid one means corruption.
        later_offset = offset
        while (later_offset := content.find(FRAME_MARKER, later_offset + 1)) >= 0:
            if _read_payload(content, later_offset) is not None:
                raise ValueError(
                    f"{self.path} is corrupt at byte {offset:,}, after {len(payloads) - 1:,} intact records. "
                    "It was not modified. Restore a backup, or truncate a copy at that byte."
                )
        return payloads, offset


@contextmanager
def convert_write_errors(path: Path) -> Iterator[None]:
    """Raise `StorageError` for an OSError, so that callers can tell it from an env's."""
    try:
        yield
    except OSError as error:
        storage_error = StorageError(f"Cannot write to {path}: {error.strerror or error}.")
        storage_error.errno = error.errno
        raise storage_error from error


def sync_directory(path: Path) -> None:
    """A rename is durable only once its directory is synchronized."""
    if os.name == "posix":
        descriptor = os.open(path, os.O_RDONLY)
        try:
            os.fsync(descriptor)
        finally:
            os.close(descriptor)


def _encode_frame(record: LogRecord) -> bytes:
    buffer = io.BytesIO()
    buffer.write(json.dumps([dict(record.metadata), list(record.arrays)]).encode() + b"\n")
    for array in record.arrays.values():
        np.lib.format.write_array(buffer, np.asarray(array), allow_pickle=False)
    payload = buffer.getvalue()
    return FRAME_HEADER.pack(FRAME_MARKER, len(payload), zlib.crc32(payload)) + payload


def _read_payload(content: bytes, offset: int) -> bytes | None:
    """Return the payload of the frame at `offset`, or None if the frame is incomplete or fails its CRC."""
    start = offset + FRAME_HEADER.size
    if start > len(content):
        return None
    marker, size, checksum = FRAME_HEADER.unpack_from(content, offset)
    if marker != FRAME_MARKER or not 0 < size <= len(content) - start:
        return None
    payload = content[start : start + size]
    return payload if zlib.crc32(payload) == checksum else None


def _decode_payload(payload: bytes) -> LogRecord:
    buffer = io.BytesIO(payload)
    metadata, names = json.loads(buffer.readline())
    return LogRecord(metadata, {name: np.lib.format.read_array(buffer, allow_pickle=False) for name in names})

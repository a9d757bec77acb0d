"""Output directories and files locked by one process. Locks are taken before any env is built."""

import errno
import hashlib
import json
from collections.abc import Iterable, Iterator
from contextlib import contextmanager, suppress
from pathlib import Path
from typing import Any

import numpy as np
from filelock import FileLock, Timeout

from sb3_mobile.data.files import open_atomic_writer

SETTINGS_FILE, LOCK_FILE = "settings.json", ".lock"
VERSION = 1
SETTING_DESCRIPTIONS = {
    "comparison": "list of steps, GAIL's seconds, expert's return and observed coordinates",
    "mobile_config": "config",
}


def compute_fingerprint(arrays: Iterable[np.ndarray]) -> str:
    digest = hashlib.sha256()
    for array in arrays:
        digest.update(str(array.shape).encode() + array.tobytes())
    return digest.hexdigest()[:16]


def list_temporary_files(directory: Path) -> list[Path]:
    """Return the files that `open_atomic_writer` leaves when its process is killed."""
    return list(directory.glob(f".{'[0-9a-f]' * 32}.tmp"))


def read_settings(directory: Path) -> dict[str, Any]:
    try:
        settings = json.loads((directory / SETTINGS_FILE).read_bytes())
        version = int(settings["version"])
    except (FileNotFoundError, NotADirectoryError, ValueError, KeyError, TypeError) as error:
        raise ValueError(
            f"{directory} is not a run's directory: it has no readable {SETTINGS_FILE}."
        ) from error
    if version > VERSION:
        raise ValueError(f"{directory} was written by a newer sb3-mobile. Upgrade sb3-mobile.")
    return settings


def check_output_directory(directory: Path, identity: dict[str, Any], resume: bool) -> None:
    """Refuse a directory that holds anything, unless it is this same run and `resume` is set."""
    if directory.is_file():
        raise ValueError(f"{directory} is a file. Choose a new or empty directory.")
    if not directory.exists() or set(directory.iterdir()) <= {
        directory / LOCK_FILE,
        *list_temporary_files(directory),
    }:
        return
    if not resume:
        advice = "Continue with resume=True, or choose" if (directory / SETTINGS_FILE).exists() else "Choose"
        raise ValueError(f"{directory} is not empty. {advice} another directory.")
    stored = read_settings(directory)
    for name, value in json.loads(json.dumps(identity)).items():
        if stored.get(name) == value:
            continue
        cause = f"its {SETTING_DESCRIPTIONS.get(name, name)} is {stored.get(name)}, and this one's is {value}"
        if name == "env" and isinstance(value, dict):  # Keyword values can be credentials.
            cause = f"its env or env arguments differ from these (see {SETTINGS_FILE})"
        if name == "demonstrations":
            cause = f"these demonstrations differ from {stored.get('source') or 'its own'} as they were then"
        raise ValueError(f"{directory} holds another run: {cause}.")


@contextmanager
def lock_output_directory(directory: Path, resume: bool) -> Iterator[None]:
    """Keep other processes out of `directory`. If it is new, it is removed again unless it gains a file."""
    check_output_directory(directory, {}, resume)
    created = [path for path in (directory, *directory.parents) if not path.exists()]
    try:
        with _hold_lock(directory / LOCK_FILE, f"Another process is running in {directory}."):
            check_output_directory(directory, {}, resume)
            yield
    finally:
        with suppress(OSError):
            for path in created:
                path.rmdir()


def write_run_settings(directory: Path, identity: dict[str, Any], **details: Any) -> None:
    """Create the settings file, unless it exists."""
    path, env = directory / SETTINGS_FILE, identity.get("env")
    has_env_arguments = isinstance(env, dict) and env["kwargs"]  # They can be credentials.
    if not path.exists():
        with open_atomic_writer(path, 0o600 if has_env_arguments else 0o666) as file:
            file.write(json.dumps({"version": VERSION} | identity | details, indent=2).encode())


@contextmanager
def record_run_settings(
    directory: Path, identity: dict[str, Any], resume: bool, **details: Any
) -> Iterator[None]:
    """Check that the locked `directory` is this run's. A new one stores `identity` and `details`."""
    check_output_directory(directory, identity, resume)
    write_run_settings(directory, identity, **details)
    try:
        yield
    except Exception as error:
        if {entry.name for entry in directory.iterdir()} <= {SETTINGS_FILE, LOCK_FILE}:
            # Nothing is lost, and corrected arguments can use the directory.
            (directory / SETTINGS_FILE).unlink()
        elif getattr(error, "errno", None) not in (errno.ENOSPC, errno.EDQUOT):
            error.add_note(f"The run so far is saved in {directory}. Continue with resume=True.")
        raise


@contextmanager
def reserve_new_file(path: Path, description: str, suffixes: tuple[str, ...]) -> Iterator[None]:
    """Refuse `path` unless it is new and its directory is writable, and keep other commands from using it."""
    with _hold_lock(path.with_name(f".{path.name}{LOCK_FILE}"), f"Another process is writing {path}."):
        if path.exists() or path.is_symlink() or path.suffix.lower() not in suffixes:
            raise ValueError(
                f"{description} must be a new {' or '.join(suffixes)} file, which {path} is not."
            )
        yield


@contextmanager
def _hold_lock(path: Path, busy_message: str) -> Iterator[None]:
    path.parent.mkdir(parents=True, exist_ok=True)
    try:
        held = FileLock(path).acquire(timeout=0)
    except Timeout as error:
        raise ValueError(busy_message) from error
    with held:
        try:
            yield
        finally:
            # filelock retries if the file that it locked was unlinked. Windows cannot unlink an open file.
            with suppress(OSError):
                path.unlink()

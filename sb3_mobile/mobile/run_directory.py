"""A run's output directory: its latest checkpoint, and a write-ahead log of the real steps since then."""

from collections.abc import Iterator, Mapping, Sequence
from contextlib import ExitStack, contextmanager, suppress
from functools import partial
from pathlib import Path
from typing import Any

import numpy as np

from sb3_mobile.data.collector import Collector
from sb3_mobile.data.demonstrations import Demonstrations
from sb3_mobile.data.files import PathLike, open_atomic_writer
from sb3_mobile.data.output_directory import (
    SETTINGS_FILE,
    check_output_directory,
    compute_fingerprint,
    list_temporary_files,
    lock_output_directory,
    write_run_settings,
)
from sb3_mobile.data.transitions import Transitions
from sb3_mobile.data.write_ahead_log import (
    LogRecord,
    StorageError,
    WriteAheadLog,
    convert_write_errors,
    sync_directory,
)
from sb3_mobile.mobile.checkpoint import read_checkpoint

MODEL_FILE, LOG_FILE, METRICS_FILE = "model.zip", "steps.wal", "metrics.csv"
LOG_KIND, LOG_VERSION = "MobILE step log", 1


def describe_run(demos: Demonstrations, seed: int | None, observed: Sequence[int] | None) -> dict[str, Any]:
    """Return the constructor arguments that identify a run. Its checkpoint holds the spaces."""
    return {
        "demonstrations": compute_fingerprint(demos),
        "seed": None if seed is None else int(seed),
        "observed": None if observed is None else np.asarray(observed).tolist(),
    }


class RunDirectory:
    """It is locked only during a call on the model, so a notebook can build the same model again.

    A log record holds one step of every copy of the env, and the collector's counters after it. The log is
    emptied after each checkpoint.

    :param identity: settings that a run must share with the stored one to resume it
    """

    def __init__(self, path: PathLike, identity: Mapping[str, Any] | None = None) -> None:
        self.path, self.identity = Path(path).expanduser().absolute(), dict(identity or {})
        self.details: dict[str, Any] = {}
        """Further entries for a new run's settings file."""
        self._log = WriteAheadLog(self.path / LOG_FILE, LOG_KIND, LOG_VERSION)
        self._is_locked = False
        self._log_version: tuple[int, ...] = ()
        self._durable_step_count, self._metrics_row_count = 0, -1

    @property
    def has_checkpoint(self) -> bool:
        return (self.path / MODEL_FILE).exists()

    @contextmanager
    def lock(self, resume: bool = True) -> Iterator[None]:
        """Refuse another run's directory, and keep other processes out. It is reentrant."""
        if self._is_locked:
            yield
            return
        with lock_output_directory(self.path, resume):
            check_output_directory(self.path, self.identity, resume)
            try:
                self._is_locked = True
                yield
            finally:
                self._is_locked = False

    def read_state(self, identity: Mapping[str, Any]) -> dict[str, Any] | None:
        """Return the checkpoint of the run with this further `identity`, or None for a new run."""
        self.identity |= identity
        check_output_directory(self.path, self.identity, resume=True)
        for path in list_temporary_files(self.path):
            path.unlink()
        return read_checkpoint(self.path / MODEL_FILE) if self.has_checkpoint else None

    def replay_log(self, collector: Collector) -> list[Transitions]:
        """Give `collector` the logged steps that its checkpoint lacks, and return them."""
        records, replayed = [], []
        if self._log.path.exists():
            with self._log:
                records = self._log.read_records()
        for metadata, arrays in records:
            if metadata["first_step"] < collector.step_count:
                continue  # The process died between writing the checkpoint and emptying the log.
            if metadata["first_step"] > collector.step_count or not self.has_checkpoint:
                raise ValueError(
                    f"{self._log.path} continues from real step {metadata['first_step']:,}, but {MODEL_FILE} "
                    "is missing or older. Restore the checkpoint that the run wrote last."
                )
            replayed.append(Transitions(**arrays))
            collector.replay_buffer.append_steps(replayed[-1])
            collector.load_state_dict(metadata["collector"])
        self._durable_step_count, self._log_version = collector.step_count, self._read_log_version()
        return replayed

    @contextmanager
    def record_changes(self, model: Any, collector: Collector) -> Iterator[None]:
        """Log each real step in the block, and checkpoint the `MobILE` after it, even after an exception."""
        with ExitStack() as stack:
            if collector.step_listener is None:  # Otherwise a callback made this call, inside another.
                stack.enter_context(self._open_log(model, collector))
            try:
                yield
            finally:
                self.write_checkpoint(model)

    def write_checkpoint(self, model: Any) -> None:
        """Call inside `record_changes`."""
        with convert_write_errors(self.path):
            model.save(self.path / MODEL_FILE)
            sync_directory(self.path)  # The checkpoint must be durable before the log is emptied.
            self._durable_step_count = model.real_step_count
            self._log.replace_records([])
            if len(history := model.history) != self._metrics_row_count:
                # On Windows a spreadsheet that has the file open locks it. The checkpoint holds the metrics.
                with suppress(PermissionError), open_atomic_writer(self.path / METRICS_FILE) as file:
                    history.to_csv(file, index=False, float_format="%.6g")
                self._metrics_row_count = len(history)

    def describe_durable_steps(self, step_count: int) -> str:
        if not self.has_checkpoint:
            return "No new real step was taken. Free some space, then run again."
        return (
            f"{self._durable_step_count:,} of the {step_count:,} real steps taken are safe on disk. "
            "Free some space, then resume the run."
        )

    @contextmanager
    def _open_log(self, model: Any, collector: Collector) -> Iterator[None]:
        with self.lock(), ExitStack() as stack:
            if self._read_log_version() != self._log_version:
                raise ValueError(
                    f"{self.path} has changed since this model last used it. To continue from its current "
                    "state, call MobILE(..., output_directory=...) again."
                )
            is_new = not self.has_checkpoint
            try:
                with convert_write_errors(self.path):
                    write_run_settings(self.path, self.identity, **self.details)
                    stack.enter_context(self._log)
                collector.step_listener = partial(self._append_steps, collector)
                yield
            except Exception as error:
                if is_new and not collector.step_count and not len(collector.replay_buffer):
                    self._delete_files()  # Nothing is lost, and corrected arguments can use the directory.
                if isinstance(error, StorageError):
                    error.add_note(self.describe_durable_steps(model.real_step_count))
                raise
            finally:
                collector.step_listener, self._log_version = None, self._read_log_version()

    def _append_steps(self, collector: Collector, steps: Transitions) -> None:
        metadata = {
            "first_step": collector.step_count - collector.env.num_envs,
            "collector": collector.state_dict(),
        }
        with convert_write_errors(self.path):
            self._log.append_record(LogRecord(metadata, vars(steps)))
        self._durable_step_count = collector.step_count

    def _read_log_version(self) -> tuple[int, ...]:
        """It changes with every step and every checkpoint."""
        if not self._log.path.exists():
            return ()
        status = self._log.path.stat()
        return status.st_ino, status.st_size, status.st_mtime_ns

    def _delete_files(self) -> None:
        self._log.delete_files()
        for name in (METRICS_FILE, MODEL_FILE, SETTINGS_FILE):
            (self.path / name).unlink(missing_ok=True)
        self._metrics_row_count = -1

"""The logger of a run, and its TensorBoard directory."""

import sys
from contextlib import suppress
from pathlib import Path

from stable_baselines3.common.logger import HumanOutputFormat, Logger, configure
from stable_baselines3.common.utils import get_latest_run_id

DEFAULT_LOG_NAME = "MobILE"


class RunLogger:
    """Numbers TensorBoard runs as SB3 does. A model continues its own run, even if a later one exists."""

    def __init__(self, custom_logger: Logger | None) -> None:
        self.custom_logger = custom_logger
        self.run_name, self.run_id = DEFAULT_LOG_NAME, 0
        """`run_id` is 0 until a TensorBoard directory has been created."""
        self._logger: Logger | None = None

    def select_run(self, run_name: str, starts_new_run: bool) -> None:
        if starts_new_run or run_name != self.run_name:
            if self._logger is not None:
                self._logger.close()
            self.run_name, self.run_id, self._logger = run_name, 0, None

    def get_logger(self, verbose: int, tensorboard_log: str | None) -> Logger:
        if self.custom_logger is not None:
            return self.custom_logger
        if self._logger is None and tensorboard_log is None:
            # SB3's configure() would leave a temporary directory behind.
            self._logger = Logger(None, [HumanOutputFormat(sys.stdout)] if verbose else [])
        elif self._logger is None:
            formats = ["stdout", "tensorboard"] if verbose else ["tensorboard"]
            self._logger = configure(str(self._create_run_directory(Path(str(tensorboard_log)))), formats)
        return self._logger

    def _create_run_directory(self, root: Path) -> Path:
        if self.run_id and (directory := root / f"{self.run_name}_{self.run_id}").is_dir():
            return directory
        self.run_id = get_latest_run_id(str(root), self.run_name)
        while True:
            self.run_id += 1
            with suppress(FileExistsError):  # A parallel run took this id first.
                (directory := root / f"{self.run_name}_{self.run_id}").mkdir(parents=True)
                return directory

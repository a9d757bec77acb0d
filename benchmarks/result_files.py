"""A suite's results: one tidy CSV file, with a row for each time that a run was scored."""

from pathlib import Path

import pandas as pd
from filelock import FileLock

from sb3_mobile.data.files import open_atomic_writer
from sb3_mobile.tools.comparison.runner import read_curves

RUN_KEY = ["task", "method", "seed"]


def read_runs(path: Path) -> dict[tuple[str, str, int], pd.DataFrame]:
    """Return each stored run's rows, by (task, method, seed)."""
    return dict(iter(read_curves(path).groupby(RUN_KEY))) if path.exists() else {}


def append_run(path: Path, rows: pd.DataFrame) -> None:
    """Add a finished run atomically. Several processes may append to one file."""
    path.parent.mkdir(parents=True, exist_ok=True)
    with FileLock(path.with_name(f".{path.name}.lock")):
        frames = [read_curves(path), rows] if path.exists() else [rows]
        with open_atomic_writer(path) as file:
            pd.concat(frames).to_csv(file, index=False)

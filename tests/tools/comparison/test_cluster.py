"""A real scheduler and two worker processes, on 127.0.0.1 alone."""

import os
import signal
from dataclasses import dataclass
from pathlib import Path

import pandas as pd
import pytest

from sb3_mobile import load_demonstrations
from sb3_mobile.tools.comparison.methods import MobILEMethod
from sb3_mobile.tools.comparison.runner import read_curves, run_sweep
from sb3_mobile.tools.comparison.task import Task
from tests.toys import INSTANT, Point, record_point_demos

distributed = pytest.importorskip("distributed")


def test_cluster_matches_local_results_after_a_worker_is_killed(tmp_path):
    @dataclass(frozen=True)
    class WorkerKillingMethod(MobILEMethod):
        def train(self, task, seed, curve):
            if seed == 1 and not Path(tmp_path / "killed").exists():
                Path(tmp_path / "killed").touch()
                os.kill(os.getpid(), signal.SIGKILL)
            super().train(task, seed, curve)

    task, kwargs = (
        Task("Point", Point, load_demonstrations(record_point_demos()), -4.5, 80),
        {"config": INSTANT},
    )
    list(run_sweep(task, [MobILEMethod(kwargs=kwargs)], range(3), tmp_path / "local", jobs=1))
    with distributed.LocalCluster(
        n_workers=2,
        threads_per_worker=1,
        host="127.0.0.1",
        dashboard_address=None,
        scheduler_kwargs={"dashboard_address": "127.0.0.1:0"},
        local_directory=tmp_path / "workers",
    ) as cluster:
        methods = [WorkerKillingMethod(kwargs=kwargs)]
        list(run_sweep(task, methods, range(3), tmp_path / "cluster", scheduler=cluster.scheduler_address))
    assert (tmp_path / "killed").exists()
    local, remote = (
        pd.concat(map(read_curves, sorted((tmp_path / name).iterdir()))).drop(columns=["seconds", "peak_mb"])
        for name in ("local", "cluster")
    )
    pd.testing.assert_frame_equal(local, remote, check_exact=True)

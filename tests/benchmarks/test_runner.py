from functools import partial

import gymnasium as gym
import numpy as np
import pandas as pd
import pytest

from benchmarks.generalization.curves import run_benchmark
from benchmarks.run import run_suite
from sb3_mobile.mobile import algorithm
from sb3_mobile.tools.comparison.runner import read_curves
from tests.toys import HORIZON, INSTANT, QUICK, Point, record_point_demos


def test_suite_appends_each_run_once(tmp_path, monkeypatch):
    monkeypatch.setattr(algorithm, "MobILEConfig", lambda: QUICK)
    monkeypatch.setitem(gym.registry, "Point-v0", gym.envs.registration.EnvSpec("Point-v0", Point))
    rows, lengths = np.concatenate(record_point_demos()), np.full(8, HORIZON)
    np.savez(tmp_path / "Point-v0.npz", obs=rows, lengths=lengths, returns=np.full(8, -4.5))
    run_custom_suite = partial(run_suite, "custom", tmp_path, tmp_path, steps=300, stop_seeds=1, jobs=1)
    run_custom_suite(seeds=1)
    first_run = (tmp_path / "custom.csv").read_text()
    run_custom_suite(seeds=2)
    assert (tmp_path / "custom.csv").read_text().startswith(first_run)
    for kwargs in ({"steps": 200}, {"stop_seeds": 2}):
        with pytest.raises(ValueError, match="other steps or stop seeds"):
            run_custom_suite(seeds=2, **kwargs)

    results = read_curves(tmp_path / "custom.csv")
    final = results[results.at_budget]
    assert final.steps.tolist() == [300, 300] and final.score.tolist() == pytest.approx([1, 1], abs=0.2)
    assert results[results.stop != ""][["seed", "stop"]].to_numpy().tolist() == [[0, "converged"]]
    assert (tmp_path / "custom.png").read_bytes().startswith(b"\x89PNG")


def test_curves_are_appended_and_scoring_does_not_change_the_run(tmp_path, monkeypatch):
    monkeypatch.setattr(algorithm, "MobILEConfig", lambda: INSTANT)
    path = tmp_path / "curves.csv"
    for label, point_count in (("dense", 3), ("sparse", 1), ("dense", 3)):
        run_benchmark(path, ("cartpole:120",), label=label, point_count=point_count)
    curves = pd.read_csv(path)
    assert curves.groupby("method").steps.agg(list).to_dict() == {"dense": [40, 80, 120], "sparse": [120]}
    dense_score, sparse_score = curves.score[curves.at_budget]
    assert dense_score == sparse_score
    with pytest.raises(SystemExit, match="another budget"):
        run_benchmark(path, ("cartpole",), steps=80, label="dense")

import pandas as pd
import pytest

from benchmarks.pac.__main__ import main, run_study, summarize_runs
from benchmarks.pac.baselines import compute_simulator_only_losses, run_tabular_learner
from benchmarks.pac.lakes import TASKS
from benchmarks.pac.studies import Study


def test_a_stopped_study_resumes_without_repeating_a_run(tmp_path):
    calls = []

    def run(case, seed):
        calls.append(seed)
        if len(calls) == 3:
            raise KeyboardInterrupt
        return {"episodes": 10 * seed, "false_certificate": seed == 0}

    study, path = Study(run, ["A"], seeds=3), tmp_path / "study.csv"
    with pytest.raises(KeyboardInterrupt):
        run_study(study, path, None, redo=False)
    summary = summarize_runs(run_study(study, path, None, redo=False))
    assert calls == [0, 1, 2, 2]
    assert summary.loc["A"].tolist() == ["10 (0 to 20)", "1 of 3"]


def test_the_command_writes_a_row_for_each_run(tmp_path):
    main(("random_weights",), tmp_path, seeds=2)
    assert pd.read_csv(tmp_path / "random_weights.csv")["status"].tolist() == ["conditional"] * 2
    with pytest.raises(SystemExit, match="Unknown studies: lake"):
        main(("lake",), tmp_path)


def test_baselines_are_suboptimal_or_need_many_episodes():
    task = TASKS["A"]()
    assert min(compute_simulator_only_losses(task).values()) > 0.1
    episodes, policy = run_tabular_learner(task, seed=0)
    assert episodes > 10_000
    assert task.compute_loss(policy) <= 0.1

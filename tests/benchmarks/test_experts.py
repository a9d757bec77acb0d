import pytest

from benchmarks import experts
from benchmarks.tasks import load_task


def train_cartpole_expert(monkeypatch, directory, target_return):
    monkeypatch.setitem(
        experts.TRAINING_CONFIGS,
        "CartPole-v1",
        experts.ExpertTrainingConfig(target_return, 0.99, 1, max_steps=1),
    )
    experts.make_demonstrations("CartPole-v1", directory, episode_count=3)


def test_expert_file_loads_as_a_task(monkeypatch, tmp_path):
    train_cartpole_expert(monkeypatch, tmp_path, target_return=5)
    task = load_task(tmp_path / "CartPole-v1.npz")
    assert len(task.demos) == len(task.demos.actions) == 3
    # CartPole pays 1 a step.
    assert task.expert_return == pytest.approx(sum(map(len, task.demos.actions)) / 3)


def test_expert_below_target_return_writes_no_file(monkeypatch, tmp_path):
    with pytest.raises(RuntimeError, match="did not reach a return of 501"):
        train_cartpole_expert(monkeypatch, tmp_path, target_return=501)
    assert not list(tmp_path.iterdir())

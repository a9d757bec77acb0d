"""A short check of the core and the mujoco extra, which `make test` also runs on Python 3.15."""

import subprocess
import sys
from pathlib import Path

import gymnasium as gym
import numpy as np
import pytest

from sb3_mobile import MobILE, example_demonstrations
from sb3_mobile.cli import main
from sb3_mobile.data.episodes import PolicyActionFunction, collect_episodes


def test_command_learns_pendulum(tmp_path):
    arguments = ["train", "Pendulum-v1", "example:Pendulum-v1", "--steps", "1000", "--out", str(tmp_path)]
    assert main(arguments) == 0
    model = MobILE.load(tmp_path / "model.zip")
    episodes = collect_episodes(
        [gym.make("Pendulum-v1") for _ in range(20)], PolicyActionFunction(model), first_seed=50_000
    )
    assert np.mean([episode.total_reward for episode in episodes]) > -260


def test_mujoco_task_completes_a_round():
    model = MobILE("Hopper-v5", example_demonstrations("Hopper-v5")).learn(100)
    assert model.action_space.contains(model.predict(model.demonstrations[0][0])[0])
    assert model.history["steps"].tolist() == [100]


@pytest.mark.parametrize("path", ["imitation.py", "imitation/__init__.py"])
def test_user_module_named_imitation_is_not_imported(tmp_path, path):
    (tmp_path / path).parent.mkdir(exist_ok=True)
    (tmp_path / path).write_text("raise SystemExit('imported')")
    script = f"import sys; sys.path.append({str(Path(__file__).parents[1])!r}); from sb3_mobile import MobILE"
    subprocess.run([sys.executable, "-c", script], cwd=tmp_path, check=True)

"""Checkpoints and interruptions preserve every real step."""

import io
import signal
import subprocess
import sys
import zipfile
from dataclasses import replace
from pathlib import Path

import gymnasium as gym
import numpy as np
import pytest
import torch
from gymnasium import spaces
from stable_baselines3 import PPO, SAC
from stable_baselines3.common.vec_env import DummyVecEnv, VecMonitor

from sb3_mobile import Demonstrations, MobILE, example_demonstrations
from sb3_mobile.data.files import write_archive
from sb3_mobile.mobile.checkpoint import KIND, VERSION, read_checkpoint, write_checkpoint
from sb3_mobile.rewards import MMDConfig
from tests.toys import (
    INSTANT,
    QUICK,
    Point,
    compute_expert_action,
    compute_final_error,
    have_equal_weights,
    make_test_model,
    record_episode,
    record_point_demos,
    stored_steps,
    weights,
)


@pytest.mark.parametrize(
    "kwargs",
    [
        {"planner": PPO, "policy_kwargs": {"net_arch": [8], "activation_fn": torch.nn.ReLU}},
        {"planner": SAC, "planner_kwargs": {"ent_coef": "auto"}},
        {"config": replace(INSTANT, discriminator=MMDConfig(step_size=0.5), cloning=None)},
    ],
    ids=["PPO", "SAC", "MMD"],
)
def test_loaded_run_resumes_exactly(kwargs, tmp_path):
    model = make_test_model(**kwargs).learn(80)
    model.save(tmp_path / "run")
    loaded = MobILE.load(tmp_path / "run", Point())
    assert have_equal_weights(loaded, model) and loaded.config == model.config
    assert have_equal_weights(loaded.learn(80), model.learn(80))
    assert loaded.num_timesteps == 160


def test_run_with_terminations_and_assessments_resumes_exactly_in_a_new_process(tmp_path):
    model = make_test_model(gym.make("CartPole-v1"), example_demonstrations("CartPole-v1")).learn(200)
    model.save(tmp_path / "run.zip")
    script = (
        "import sys, torch; from sb3_mobile import MobILE; torch.set_num_threads(1);"
        "MobILE.load(sys.argv[1], 'CartPole-v1').learn(120).save(sys.argv[1])"
    )
    subprocess.run([sys.executable, "-c", script, tmp_path / "run.zip"], check=True)
    assert have_equal_weights(MobILE.load(tmp_path / "run.zip"), model.learn(120))
    assert MobILE.load(tmp_path / "run.zip").history.equals(model.history)


@pytest.mark.parametrize(
    ("version", "expected_action"),
    [
        (1, [0.300230, -0.190796]),
        (2, [0.270193, -0.213450]),
        (3, [0.309827, -0.154761]),
        (4, [0.309180, -0.156246]),
        (5, [0.318893, -0.148654]),
    ],
)
def test_checkpoint_of_each_version_migrates(version, expected_action):
    model = MobILE.load(Path(__file__).parents[1] / f"fixtures/checkpoint_v{version}.zip", Point())
    assert (model.num_timesteps, len(stored_steps(model))) == (400, 400)
    assert model.predict(np.float32([0.9, -0.95]))[0] == pytest.approx(expected_action, abs=1e-5)
    assert model.history.steps.tolist() == [100, 200, 300, 400]
    assert model.config.planning.pathwise == (version > 1)
    assert compute_final_error(model) < 0.3
    assert compute_final_error(model.learn(100)) < 0.3
    assert model.history["imitation/planning_in_full"].iloc[-1] == (version < 3)


@pytest.mark.parametrize(
    "space", [spaces.Discrete(9, dtype=np.int32), spaces.MultiDiscrete([3, 3], dtype=np.int8)]
)
def test_in_memory_checkpoint_preserves_discrete_dtype_and_column_names(space):
    model = make_test_model(
        Point(space), Demonstrations(tuple(record_point_demos()), names=("x", "y"))
    ).learn(40)
    model.save(buffer := io.BytesIO())
    loaded = MobILE.load(buffer)
    assert loaded.action_space == space and loaded.action_space.dtype == space.dtype
    assert loaded.demonstrations.names == ("x", "y")
    assert have_equal_weights(MobILE.load(buffer, Point(space)).learn(40), model.learn(40))


def test_checkpoint_without_discrete_dtype_accepts_its_env(tmp_path):
    make_test_model(Point(spaces.Discrete(9))).save(tmp_path / "run")
    env = Point(spaces.Discrete(9, dtype=np.int32))
    assert MobILE.load(tmp_path / "run", env).learn(5).num_timesteps == 5


def test_loaded_run_trains_offline_without_an_env(tmp_path):
    model = make_test_model().learn(40)
    model.save(tmp_path / "run")
    loaded = MobILE.load(tmp_path / "run", device="cpu")
    assert have_equal_weights(loaded.learn_offline(1), model.learn_offline(1))
    loaded.set_demonstrations(record_point_demos(2))
    with pytest.raises(ValueError, match="loaded without an env"):
        loaded.learn(10)


def test_checkpoint_has_no_code_and_load_names_missing_arguments(tmp_path):
    custom_arguments = {
        "termination": lambda states: states[:, 0] > 9,
        "planner_kwargs": {"learning_rate": lambda _: 1e-3},
    }
    make_test_model(**custom_arguments).learn(40).save(tmp_path / "run")
    with np.load(tmp_path / "run.zip", allow_pickle=False) as archive:
        assert all(archive[name].dtype.kind in "biuf" for name in archive.files)
    with pytest.raises(ValueError, match=r"termination=\.\.\., planner_kwargs=\.\.\."):
        MobILE.load(tmp_path / "run", Point())
    assert MobILE.load(tmp_path / "run", Point(), **custom_arguments).learn(40).num_timesteps == 80


def test_invalid_checkpoints_raise_descriptive_errors(tmp_path):
    make_test_model().save(path := tmp_path / "run.zip")
    with pytest.raises(ValueError, match="spaces do not match"):
        MobILE.load(path, "Pendulum-v1")
    path.write_bytes(path.read_bytes()[:5000])
    with pytest.raises(ValueError, match="truncated"):
        MobILE.load(path)
    PPO("MlpPolicy", Point()).save(path)
    with pytest.raises(ValueError, match="not a MobILE checkpoint"):
        MobILE.load(path)
    write_archive(path, KIND, VERSION + 1, {}, {})
    with pytest.raises(ValueError, match="newer"):
        MobILE.load(path)
    write_archive(path, KIND, VERSION, {"tree": ["class", "subprocess.Popen"]}, {})
    with pytest.raises(ValueError, match="damaged"):
        MobILE.load(path)


@pytest.mark.parametrize("name", ["policy_kwargs", "planner_kwargs", "tensorboard_log"])
def test_checkpoint_cannot_import_modules_or_set_other_arguments(name, tmp_path, monkeypatch):
    (tmp_path / "planted.py").write_text("")
    monkeypatch.syspath_prepend(tmp_path)
    extractor_kwargs = {"features_extractor_class": PPO, "features_extractor_kwargs": {"env": "planted:X-v0"}}
    values = {"policy_kwargs": extractor_kwargs, "planner_kwargs": {"policy_kwargs": extractor_kwargs}}
    make_test_model().save(path := tmp_path / "run.zip")
    state = read_checkpoint(path)
    state["arguments"][name] = values.get(name, str(tmp_path))
    write_checkpoint(path, state)
    with pytest.raises((TypeError, ValueError), match=r"not callable|damaged"):
        MobILE.load(path)
    assert "planted" not in sys.modules


def test_kill_during_save_preserves_the_previous_checkpoint(tmp_path):
    script = (
        "import os, signal, sys; from tests.toys import make_test_model; model = make_test_model().learn(40);"
        "model.save(sys.argv[1]); os.fsync = lambda _: os.kill(os.getpid(), signal.SIGKILL);"
        "model.learn(40).save(sys.argv[1])"
    )
    path = tmp_path / "run.zip"
    assert subprocess.run([sys.executable, "-c", script, path]).returncode == -signal.SIGKILL
    assert zipfile.is_zipfile(path) and MobILE.load(path).num_timesteps == 40


class FaultInjection(gym.Wrapper):
    def __init__(self, at_step, error):
        super().__init__(Point())
        self.countdown, self.error = at_step, error

    def step(self, action):
        self.countdown -= 1
        if self.countdown == 0 and self.error is not FloatingPointError:
            raise self.error
        observation, *rest = self.env.step(action)
        return observation * (np.nan if self.countdown == 0 else 1), *rest


@pytest.mark.parametrize(
    ("error", "expected_steps"), [(KeyboardInterrupt, 54), (OSError, 54), (FloatingPointError, 55)]
)
def test_exception_during_collection_preserves_steps(error, expected_steps, tmp_path):
    model = make_test_model(FaultInjection(55, error))
    with pytest.raises(error, match="The env returned" if error is FloatingPointError else None):
        model.learn(200)
    assert (model.status, model.num_timesteps, len(stored_steps(model))) == (
        "interrupted",
        expected_steps,
        54,
    )
    model.save(tmp_path / "run")
    for run in (model, MobILE.load(tmp_path / "run", Point())):
        steps = stored_steps(run.learn(50))
        assert len(steps) == 104 and weights(run).isfinite().all()
        assert np.allclose(steps.next_states, steps.states + 0.2 * steps.actions, atol=1e-6)


@pytest.mark.parametrize("wrap", [lambda venv: venv, VecMonitor], ids=["bare", "VecMonitor"])
def test_failed_reset_preserves_the_terminal_step(wrap):
    class FailingResetPoint(Point):
        def reset(self, **kwargs):
            if self.actions:
                raise OSError
            return super().reset(**kwargs)

    model = make_test_model(wrap(DummyVecEnv([FailingResetPoint])))
    with pytest.raises(OSError):
        model.learn(40)
    assert model.num_timesteps == len(stored_steps(model)) == 20


def test_sensor_sentinel_is_never_stored():
    class SentinelObservation(gym.ObservationWrapper):
        def observation(self, observation):
            return observation + (3e38 if len(self.env.actions) == 5 and self.env.age else 0)

    model = make_test_model(SentinelObservation(Point()))
    with pytest.raises(FloatingPointError, match="The env returned"):
        model.learn(40)
    assert np.abs(stored_steps(model.learn(80)).next_states).max() < 10


def test_goal_classifier_is_restored_after_loading(tmp_path):
    class GoalReachingPoint(Point):
        def step(self, action):
            state, reward, _, truncated, info = super().step(action)
            return state, reward, bool(state[0] > 0.8), truncated, info

    demos = [np.array(record_episode(GoalReachingPoint(), compute_expert_action, seed)) for seed in range(5)]
    make_test_model(GoalReachingPoint(), demos, QUICK).learn(200).save(tmp_path / "run")
    goals = (
        MobILE.load(tmp_path / "run", GoalReachingPoint())
        .learn_offline(1)
        ._run.learner.expert.goal_classifier
    )
    assert goals(np.float32([[0.9, -0.9]])).all()


def test_interrupted_training_repeats_the_round():
    interrupts = [KeyboardInterrupt]

    def termination(states):
        if interrupts:
            raise interrupts.pop()
        return np.zeros(len(states), bool)

    model = make_test_model(termination=termination)
    untrained = weights(model)
    with pytest.raises(KeyboardInterrupt):
        model.learn(40)
    assert torch.equal(weights(model), untrained)
    assert not torch.equal(weights(model.learn(0)), untrained) and model.num_timesteps == 40


def test_stored_run_with_history_and_constraints_opens():
    model = MobILE.load(Path(__file__).parents[1] / "fixtures/checkpoint_v5_features.zip", Point())
    assert model.predict([0.9, -0.95], episode_start=True)[0] == pytest.approx([0.007594, 0.024108], abs=1e-5)
    assert model.has_constraints and model.learn(40).resolved_config.rounds.max_action_change == 0.5

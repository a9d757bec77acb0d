"""The arguments that `learn` and `train` share with SB3 and imitation."""

from dataclasses import asdict

import pytest
from sb3_contrib import MaskablePPO, RecurrentPPO
from stable_baselines3.common.callbacks import EvalCallback
from stable_baselines3.common.logger import KVWriter, Logger
from stable_baselines3.common.monitor import Monitor

from sb3_mobile import MobILE
from tests.toys import INSTANT, Point, have_equal_weights, make_test_model


@pytest.mark.parametrize(("budget", "expected_steps"), [(80, [40, 80]), (90, [40, 80, 90]), (30, [30])])
def test_evaluation_at_step_n_sees_the_policy_of_learn_n(budget, expected_steps, tmp_path):
    class SavingEvalCallback(EvalCallback):
        def _on_step(self):
            if self.n_calls % self.eval_freq == 0:
                self.model.save(tmp_path / str(self.num_timesteps))
            return super()._on_step()

    callback = SavingEvalCallback(
        Monitor(Point()), eval_freq=40, n_eval_episodes=1, log_path=tmp_path, verbose=0
    )
    make_test_model().learn(budget, callback)
    assert callback.evaluations_timesteps == expected_steps and callback.eval_freq == 40
    for step in expected_steps:
        assert have_equal_weights(MobILE.load(tmp_path / str(step)), make_test_model().learn(step))


def test_tensorboard_runs_are_numbered_and_each_model_continues_its_own(tmp_path):
    events = pytest.importorskip("tensorboard.backend.event_processing.event_accumulator")
    root = tmp_path / "logs"
    first = make_test_model(tensorboard_log=root).learn(40)
    first.save(tmp_path / "first")
    second = make_test_model(tensorboard_log=root).learn(10)
    MobILE.load(tmp_path / "first", Point(), tensorboard_log=root).learn(5)
    second.learn(7, reset_num_timesteps=True).learn(2, tb_log_name="tuning")
    logged_steps = {
        run.name: [
            event.step for event in events.EventAccumulator(str(run)).Reload().Scalars("rollout/noise")
        ]
        for run in root.iterdir()
    }
    assert logged_steps == {"MobILE_1": [40, 45], "MobILE_2": [10], "MobILE_3": [7], "tuning_1": [9]}


def test_reset_num_timesteps_keeps_the_real_step_count(tmp_path):
    make_test_model().learn(40).learn(30, reset_num_timesteps=True).save(tmp_path / "run")
    model = MobILE.load(tmp_path / "run")
    assert (model.num_timesteps, model.real_step_count, model.history.steps.tolist()) == (30, 70, [40, 70])


@pytest.mark.parametrize(("log_interval", "expected_steps"), [(2, [80]), (None, [])])
def test_log_interval_counts_rounds(log_interval, expected_steps):
    steps = []

    class StepRecorder(KVWriter):
        def write(self, key_values, key_excluded, step=0):
            steps.append(step)

    model = make_test_model(custom_logger=Logger(None, [StepRecorder()])).learn(
        120, log_interval=log_interval
    )
    assert steps == expected_steps and len(model.history) == 3


def test_train_passes_round_indices_to_a_function_of_one_argument():
    model, calls = make_test_model(), []
    model.train(100, callback=lambda round_index: calls.append((round_index, len(model.history))))
    assert calls == [(0, 1), (1, 2), (2, 3)]
    model.train(100, callback=lambda local_variables, global_variables: False)
    assert (model.status, model.num_timesteps) == ("callback", 101)


def test_config_accepts_a_nested_dict():
    assert make_test_model(config=asdict(INSTANT)).config == INSTANT
    with pytest.raises(ValueError, match=r"config\.planning has no field 'update'"):
        make_test_model(config={"planning": {"update": 1}})
    with pytest.raises(TypeError, match="MobILEConfig or a nested dict"):
        make_test_model(config=INSTANT.planning)


def test_recurrent_and_masked_algorithms_are_rejected():
    with pytest.raises(ValueError, match="is recurrent"):
        make_test_model(policy=RecurrentPPO("MlpLstmPolicy", Point()))
    for planner in (RecurrentPPO, MaskablePPO, "PPO"):
        with pytest.raises(ValueError, match="planner must be"):
            make_test_model(planner=planner)

"""Interoperability with SB3's callbacks, loggers, policies and envs."""

import re
import subprocess
import sys
import tempfile
from dataclasses import replace
from pathlib import Path

import numpy as np
import pytest
import torch
from gymnasium import spaces
from sb3_contrib import TRPO
from stable_baselines3 import PPO, SAC
from stable_baselines3.common.callbacks import (
    BaseCallback,
    CheckpointCallback,
    EvalCallback,
    StopTrainingOnRewardThreshold,
)
from stable_baselines3.common.evaluation import evaluate_policy
from stable_baselines3.common.monitor import Monitor
from stable_baselines3.common.policies import ActorCriticPolicy
from stable_baselines3.common.torch_layers import BaseFeaturesExtractor
from stable_baselines3.common.vec_env import DummyVecEnv, VecNormalize

from sb3_mobile import MobILE
from sb3_mobile.data.transitions import StatePairs
from tests.toys import (
    INSTANT,
    QUICK,
    Observed,
    Point,
    compute_final_error,
    have_equal_weights,
    make_test_model,
    random_log,
    record_point_demos,
    replace_round_config,
    stored_steps,
)

STATES = np.random.default_rng(0).normal(size=(30, 2)).astype(np.float32)
ASYMMETRIC_BOX = spaces.Box(np.float32([-3, 0]), np.float32([1, 0.5]))


def predict_actions(model, observations=STATES):
    return model.predict(observations, deterministic=True)[0]


def test_eval_callback_counts_real_steps_and_does_not_affect_training(tmp_path):
    evaluation = EvalCallback(
        Monitor(Point()), eval_freq=30, deterministic=False, log_path=tmp_path, verbose=0
    )
    model = make_test_model().learn(100, [evaluation, CheckpointCallback(50, tmp_path)], progress_bar=True)
    assert evaluation.evaluations_timesteps == [30, 60, 90, 100]
    assert have_equal_weights(model, make_test_model().learn(100))
    assert MobILE.load(tmp_path / "rl_model_50_steps.zip").num_timesteps == 50


def test_reward_threshold_stops_the_whole_run(tmp_path):
    stop = StopTrainingOnRewardThreshold(-12)
    evaluation = EvalCallback(Monitor(Point()), stop, eval_freq=70, best_model_save_path=tmp_path, verbose=0)
    model = make_test_model(config=QUICK).learn(5000, evaluation)
    assert model.status == "callback" and model.num_timesteps == evaluation.num_timesteps < 1000
    assert evaluate_policy(model, Monitor(Point()))[0] > -14
    assert have_equal_weights(model, MobILE.load(tmp_path / "best_model"))


def test_evaluating_in_the_training_env_is_rejected():
    env = Point()
    with pytest.raises(ValueError, match="its own env"):
        make_test_model(env).learn(40, EvalCallback(Monitor(env)))


def test_whole_episodes_ends_rounds_at_episode_boundaries():
    class RolloutEndRecorder(BaseCallback):
        steps = ()

        def _on_step(self):
            return True

        def _on_rollout_end(self):
            self.steps += (self.num_timesteps,)

    recorder = RolloutEndRecorder()
    make_test_model(Point(horizon=25), config=replace_round_config(INSTANT, whole_episodes=True)).learn(
        110, recorder
    )
    assert recorder.steps == (50, 100, 110)


def test_one_tensorboard_run_with_documented_metrics_and_no_temporary_directories(tmp_path, monkeypatch):
    events = pytest.importorskip("tensorboard.backend.event_processing.event_accumulator")
    make_test_model().learn(40)  # Lets torch make its own cache directory first.
    (scratch := tmp_path / "scratch").mkdir()
    monkeypatch.setattr(tempfile, "tempdir", str(scratch))
    make_test_model(verbose=1).learn(40)
    make_test_model(tensorboard_log=tmp_path / "logs").learn(80).learn(40).save(tmp_path / "run")
    MobILE.load(tmp_path / "run", Point(), tensorboard_log=tmp_path / "logs").learn(40)
    (run,) = (tmp_path / "logs").iterdir()
    log = events.EventAccumulator(str(run)).Reload()
    assert [event.step for event in log.Scalars("imitation/distance")] == [40, 80, 120, 160]
    assert not list(scratch.iterdir())
    manual = (Path(__file__).parents[2] / "docs/sb3.md").read_text()
    documented = set(re.findall(r"`((?:assessment|imitation|model|rollout)/\w+)`", manual))
    assert set(log.Tags()["scalars"]) == documented


class TanhExtractor(BaseFeaturesExtractor):
    def __init__(self, observation_space):
        super().__init__(observation_space, 4)
        self.layer = torch.nn.Linear(2, 4)

    def forward(self, observations):
        return self.layer(observations).tanh()


@pytest.mark.parametrize(
    ("algorithm", "planner", "policy_kwargs"),
    [
        (PPO, TRPO, {"net_arch": [8], "activation_fn": torch.nn.ReLU}),
        (PPO, TRPO, {"net_arch": []}),
        (PPO, TRPO, {"features_extractor_class": TanhExtractor}),
        (SAC, SAC, {"net_arch": [8]}),
    ],
)
def test_warm_start_copies_the_policy_and_skips_the_warmup(algorithm, planner, policy_kwargs):
    trained = algorithm("MlpPolicy", Point(ASYMMETRIC_BOX), policy_kwargs=policy_kwargs)
    for weight in trained.policy.parameters():
        torch.nn.init.normal_(weight, std=0.3)
    before = predict_actions(trained)
    model = make_test_model(
        Point(ASYMMETRIC_BOX), config=replace_round_config(INSTANT, noise=0), policy=trained, planner=planner
    )
    assert np.allclose(predict_actions(model), before, atol=1e-5)
    first_round = stored_steps(model.learn(80))[:40]
    assert np.allclose(first_round.actions, predict_actions(trained, first_round.states), atol=1e-5)
    assert np.array_equal(predict_actions(trained), before) and not np.allclose(
        predict_actions(model), before
    )


def test_incompatible_policy_is_rejected():
    with pytest.raises(ValueError, match="planner="):
        make_test_model(policy=SAC("MlpPolicy", Point()))
    with pytest.raises(ValueError, match="action space"):
        make_test_model(policy=PPO("MlpPolicy", Point(ASYMMETRIC_BOX)))


@pytest.mark.parametrize("planner", [TRPO, SAC])
def test_inference_policy_matches_the_training_policy(planner):
    model = make_test_model(Point(ASYMMETRIC_BOX), planner=planner).learn(40)
    inner = model._run.learner.policy
    unit_actions = inner.network.predict(inner.scale(STATES).numpy(), deterministic=True)[0]
    assert np.allclose(predict_actions(model), inner.codec.denormalize_actions(unit_actions), atol=1e-5)


def test_exported_algorithm_loads_without_this_package_and_trains(tmp_path):
    model = make_test_model(
        Point(ASYMMETRIC_BOX), policy=ActorCriticPolicy, policy_kwargs={"net_arch": [8]}
    ).learn(40)
    exported = model.to_sb3(n_steps=128)
    assert type(exported) is TRPO
    exported.save(tmp_path / "plain.zip")
    script = (
        "import sys; sys.modules['sb3_mobile'] = None; from sb3_contrib import TRPO;"
        "print(*TRPO.load(sys.argv[1]).predict([0.5, 0.25], deterministic=True)[0])"
    )
    output = subprocess.check_output([sys.executable, "-c", script, tmp_path / "plain.zip"], text=True)
    assert np.allclose(np.float32(output.split()), model.predict([0.5, 0.25])[0])
    before = predict_actions(model)
    assert not np.allclose(predict_actions(exported.learn(128)), before)
    assert np.array_equal(predict_actions(model), before)


def test_sac_rewards_are_relabeled_after_discriminator_updates():
    config = replace(INSTANT, planning=replace(INSTANT.planning, updates=18, bonus_weight=0))
    learner = make_test_model(config=config, planner=SAC).learn(40)._run.learner
    buffer, scale = learner.optimizer.algorithm.replay_buffer, learner.policy.scale
    assert buffer.full
    states = (
        scale.restore_units(torch.tensor(x).flatten(0, 1)).numpy()
        for x in (buffer.observations, buffer.next_observations)
    )
    expected = learner.optimizer.env.reward_scale * learner.imitation.component.reward(StatePairs(*states))
    assert np.allclose(buffer.rewards.ravel(), expected, atol=1e-4)


SCALAR_BOX = spaces.Box(-np.inf, np.inf, (1,))
FORMS = {
    "Dict": (
        spaces.Dict([("y", SCALAR_BOX), ("x", SCALAR_BOX)]),
        lambda o: {"y": o[..., 1:], "x": o[..., :1]},
    ),
    "matrix": (spaces.Box(-np.inf, np.inf, (2, 1)), lambda o: o[..., None]),
    "float64": (spaces.Box(-np.inf, np.inf, (2,), np.float64), lambda o: 1000 + 10 * o.astype(float)),
}


@pytest.mark.parametrize("form", FORMS)
def test_other_forms_of_observation(form, tmp_path):
    space, convert = FORMS[form]
    demos = [{"obs": convert(episode)} for episode in record_point_demos()]
    model = make_test_model(DummyVecEnv([lambda: Observed(space, convert)] * 2), demos, QUICK).learn(400)
    model.save(tmp_path / "run")
    for policy in (model, model.to_sb3(), MobILE.load(tmp_path / "run")):
        assert compute_final_error(policy, Observed(space, convert)) < 0.3


def test_vec_normalize_learns_its_statistics_from_added_experience():
    space, convert = FORMS["float64"]
    env = VecNormalize(DummyVecEnv([lambda: Observed(space, convert)]))
    make_test_model(env, list(map(convert, record_point_demos()))).add_experience(
        *random_log(Observed(space, convert), 200)
    )
    assert env.obs_rms.mean == pytest.approx([1000, 1000], abs=5)


def test_vec_normalize_keeps_stored_steps_raw_and_policy_inputs_normalized():
    space, convert = FORMS["float64"]
    env = VecNormalize(DummyVecEnv([lambda: Monitor(Observed(space, convert))]))
    model = make_test_model(env, [convert(episode) for episode in record_point_demos()], QUICK).learn(400)
    assert stored_steps(model).states.mean() == pytest.approx(1000, abs=10)
    env.training = False
    for policy in (model, model.to_sb3()):
        assert evaluate_policy(policy, env)[0] > -9  # The expert gets about -4.5, and the zero action -28.

"""Delay, hidden velocities and rotations that wrap."""

import io
from dataclasses import replace

import gymnasium as gym
import numpy as np
import pytest
import torch
from gymnasium import spaces
from stable_baselines3 import PPO
from stable_baselines3.common.evaluation import evaluate_policy
from stable_baselines3.common.vec_env import DummyVecEnv, VecNormalize

from sb3_mobile import FeatureConfig, MobILE
from sb3_mobile.data.episodes import PolicyActionFunction, collect_episodes
from sb3_mobile.data.spaces import create_action_codec
from sb3_mobile.data.transitions import StatePairs
from sb3_mobile.dynamics.feature_detection import FeatureDetector
from sb3_mobile.mobile.learner import UnusedFeaturesWarning
from sb3_mobile.nets.features import FeatureMap
from tests.toys import (
    INSTANT,
    UNIT_BOX,
    Point,
    collect_random_transitions,
    have_equal_weights,
    make_test_model,
    record_plant_expert,
    replace_round_config,
)

WITH_HISTORY = replace(INSTANT, features=FeatureConfig(2, 1, {0: 2 * np.pi}))


def detect_features(env, steps=None):
    steps = steps or collect_random_transitions(env, 500)
    indices, codec = list(range(steps.states.shape[1])), create_action_codec(env.action_space)
    return FeatureDetector().detect_features(FeatureConfig(), steps, steps, indices, codec)


@pytest.mark.parametrize(
    ("env_id", "kwargs", "expected"),
    [
        ("sb3_mobile/Tank-v0", {}, (0, 0)),
        ("sb3_mobile/Tank-v0", {"sensor_noise": 0.02}, (0, 0)),
        ("sb3_mobile/Tank-v0", {"action_delay_steps": 10}, (0, 10)),
        ("sb3_mobile/BallAndBeam-v0", {"hide_velocities": True}, (1, 0)),
        ("sb3_mobile/BallAndBeam-v0", {"hide_velocities": True, "action_delay_steps": 4}, (1, 4)),
        ("Pendulum-v1", {}, (0, 0)),
        ("CartPole-v1", {}, (0, 0)),
        ("Hopper-v5", {}, (0, 0)),
    ],
)
def test_history_is_detected_only_where_it_is_needed(env_id, kwargs, expected):
    features = detect_features(gym.make(env_id, **kwargs))
    assert (features.observation_history, features.action_history) == expected
    assert not features.angle_periods and not features.quaternion_indices


@pytest.mark.parametrize(("period", "low"), [(2 * np.pi, 0), (2 * np.pi, -np.pi), (360, 0), (360, -180)])
def test_wrapping_angles_and_flipping_quaternions_become_continuous(period, low):
    turns = np.linspace(0, 2, 101)
    quaternions = np.column_stack([np.cos(np.pi * turns), np.sin(np.pi * turns), 0 * turns, 0 * turns])
    rows = np.column_stack([turns * period % period + low, quaternions * np.sign(quaternions[:, :1] + 1e-9)])
    rows = np.float32(np.column_stack([rows, np.resize([0, 5], 101)]))
    steps = replace(collect_random_transitions(Point(), 100), **vars(StatePairs.from_episodes([rows])))
    features = detect_features(Point(), replace(steps, previous_states=steps.states))
    assert (features.angle_periods, features.quaternion_indices) == (((0, period),), (1,))
    frames = features.compute_frames(torch.tensor(rows)).numpy()
    assert np.abs(np.diff(np.delete(frames, 5, axis=1), axis=0)).max() < 0.13
    assert features.decode_states(frames)[30:45, 0] == pytest.approx(rows[30:45, 0], abs=1e-3)
    assert features.decode_states(frames)[1:20] == pytest.approx(rows[1:20], abs=1e-3)


def test_history_matches_worked_numbers():
    steps = collect_random_transitions(Point(), 3)
    states = np.float32([[0, 0], [1, 10], [3, 30], [7, 70]])
    steps = replace(
        steps, states=states[:3], next_states=states[1:], actions=np.float32([[1, 0], [0, 1], [-1, 0]])
    )
    features = FeatureMap(2, 2, observation_history=1, action_history=2)
    transformed = features.transform_steps(steps, create_action_codec(UNIT_BOX))
    assert transformed.states.tolist() == [[0] * 8, [1, 10, 1, 10, 1, 0, 0, 0], [3, 30, 2, 20, 0, 1, 1, 0]]
    assert features.list_column_delays().tolist() == [0, 0, 1, 1, 1, 1, 2, 2]
    assert transformed.next_states[-1].tolist() == [7, 70, 4, 40, -1, 0, 0, 1]
    assert np.array_equal(transformed.next_states[:-1], transformed.states[1:])


def test_plant_with_delay_and_hidden_velocity_is_learnt():
    kwargs = {"action_delay_steps": 4, "hide_velocities": True}
    env = gym.make("sb3_mobile/BallAndBeam-v0", **kwargs)
    model = MobILE(env, record_plant_expert("sb3_mobile/BallAndBeam-v0", **kwargs)).learn(1000)
    assert evaluate_policy(model, env, warn=False)[0] > 0.93 * env.spec.max_episode_steps


@pytest.mark.parametrize("is_normalized", [False, True])
def test_predict_reproduces_the_assessed_actions(is_normalized):
    env = DummyVecEnv([Point, Point])
    model = make_test_model(VecNormalize(env) if is_normalized else env, config=WITH_HISTORY).learn(80)
    model.assess_policy(2)
    steps, compute_actions = model.experience[-40:], PolicyActionFunction(model)
    for step in range(20):
        compute_actions.select_episodes(np.ones(2, bool), is_start=step == 0)
        rows = steps[2 * step : 2 * step + 2]
        assert compute_actions(rows.states) == pytest.approx(rows.actions, abs=1e-4)


def test_loop_without_state_is_refused():
    model = make_test_model(config=WITH_HISTORY)
    for call in (model.predict, model.policy.predict, model.to_sb3().predict):
        with pytest.raises(ValueError, match="needs the episode's history"):
            call(np.zeros(2))
    assert len(collect_episodes([Point(horizon=3), Point()], PolicyActionFunction(model), 0)[1].actions) == 20


def test_run_with_history_is_saved_and_can_warm_start_another():
    model = make_test_model(config=WITH_HISTORY).learn(80)
    model.save(buffer := io.BytesIO())
    expected = model.predict([0.3, 0.1], episode_start=True)[0]
    assert make_test_model(policy=model.policy).predict([0.3, 0.1], episode_start=True)[0] == pytest.approx(
        expected
    )
    assert have_equal_weights(MobILE.load(buffer, Point()).learn(40), model.learn(40))


def test_policy_with_angles_trains_on_in_sb3(tmp_path):
    model = make_test_model(
        Point(spaces.Discrete(9)), config=replace(INSTANT, features=FeatureConfig(angles={1: 2.0}))
    )
    model.learn(40).to_sb3(PPO, n_steps=64).learn(64).save(tmp_path / "ppo")
    observations = np.random.randn(50, 2)
    for policy in (model, PPO.load(tmp_path / "ppo")):
        actions = (
            policy.predict(rows, deterministic=True)[0]
            for rows in (observations, observations + np.array([0, 2]))
        )
        assert np.array_equal(*actions)


@pytest.mark.parametrize(
    ("kwargs", "message"),
    [
        ({"config": {"features": {"angles": {2: 360}}}}, "distinct indices below 2"),
        ({"config": {"features": {"action_history": 65}}}, "from 0 to 64"),
        ({"config": WITH_HISTORY, "termination": lambda states: states[:, 0] > 9}, "no custom components"),
    ],
)
def test_invalid_features_are_refused(kwargs, message):
    with pytest.raises(ValueError, match=message):
        make_test_model(**kwargs)


def test_features_that_a_custom_component_prevents_are_reported():
    env = gym.make("sb3_mobile/Tank-v0", action_delay_steps=2)
    model = MobILE(
        env,
        record_plant_expert("sb3_mobile/Tank-v0", 2),
        config=replace_round_config(INSTANT, schedule=((0, 200),)),
        termination=lambda states: states[:, 0] > 99,
    )
    with pytest.warns(UnusedFeaturesWarning, match="action_history=2"):
        model.learn(200)


def test_refilled_level_is_no_angle():
    rows = np.float32(np.column_stack([320 - 5 * (np.arange(200) % 61), np.zeros(200)]))
    steps = replace(collect_random_transitions(Point(), 199), **vars(StatePairs.from_episodes([rows])))
    assert detect_features(Point(), steps).angle_periods == ()


def test_delay_is_detected_after_a_short_first_call():
    env, demos = (
        gym.make("sb3_mobile/Tank-v0", action_delay_steps=2),
        record_plant_expert("sb3_mobile/Tank-v0", 2),
    )
    model = MobILE(env, demos, config=replace_round_config(INSTANT, schedule=((0, 500),))).learn(100)
    assert model.resolved_config.features.action_history == 0
    assert model.learn(400).learn(20).resolved_config.features.action_history == 2

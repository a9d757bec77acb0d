"""The policy takes observations in the same units and order through every route."""

import io

import gymnasium as gym
import numpy as np
import pytest
import torch
from gymnasium import spaces
from gymnasium.wrappers import FlattenObservation, TransformObservation
from sb3_contrib import TRPO
from stable_baselines3 import PPO, SAC
from stable_baselines3.common.torch_layers import BaseFeaturesExtractor
from stable_baselines3.common.vec_env import DummyVecEnv, VecNormalize

from sb3_mobile import Demonstrations
from tests.toys import (
    QUICK,
    Observed,
    Point,
    compute_final_error,
    have_equal_weights,
    make_test_model,
    random_log,
    record_point_demos,
)

POSITIONS = np.random.default_rng(0).uniform(-1, 1, (30, 2))
PLANE, LINE = spaces.Box(-np.inf, np.inf, (2,), np.float64), spaces.Box(-np.inf, np.inf, (1,))


def predict_actions(model, observations):
    return model.predict(observations, deterministic=True)[0]


def reload_model(model, env=None, **kwargs):
    model.save(buffer := io.BytesIO())
    buffer.seek(0)
    return type(model).load(buffer, env, **kwargs)


def make_affine_task(offset, scale):
    def convert(positions):
        return np.asarray(offset) + np.asarray(scale) * positions.astype(float)

    return lambda: Observed(PLANE, convert), list(map(convert, record_point_demos())), convert(POSITIONS)


@pytest.mark.parametrize(("offset", "scale"), [([5.4e6, 0], [1, 1e-10]), ([-3e100, 0], [1e90, 1e-200])])
def test_any_float64_offset_and_scale_is_learnt(offset, scale):
    make_env, demos, observations = make_affine_task(offset, scale)
    model = make_test_model(make_env(), demos, QUICK).learn(300)
    assert compute_final_error(model, make_env()) < 0.3
    steps = model.experience
    assert np.allclose((steps.next_states - steps.states) / scale, 0.2 * steps.actions, atol=1e-4)
    assert model.distance(np.concatenate(demos)) < 0.01 < model.distance(observations)
    assert np.ptp(model.reward_fn(steps.states, None, steps.next_states, None)) > 0.05
    exported = reload_model(model.to_sb3(PPO))
    for copy in (
        reload_model(model),
        exported,
        make_test_model(make_env(), demos[:2], policy=exported.policy),
    ):
        assert np.allclose(
            predict_actions(copy, observations), predict_actions(model, observations), atol=1e-4
        )


@pytest.mark.parametrize(
    ("planner", "kwargs"),
    [(TRPO, {"n_steps": 32, "batch_size": 32}), (SAC, {"learning_starts": 16, "batch_size": 8})],
)
def test_exported_algorithm_trains_on_offset_observations(planner, kwargs):
    make_env, demos, observations = make_affine_task(5.4e9, 1)
    model = make_test_model(make_env(), demos, planner=planner).learn(40)
    learner = model._run.learner.policy
    inputs = learner.scale(model._env.encoder.encode_states(observations)).numpy()
    assert np.allclose(
        predict_actions(model, observations), predict_actions(learner.network, inputs), atol=1e-4
    )
    actions = predict_actions(model.to_sb3(**kwargs).learn(32), observations)
    assert len(np.unique(actions, axis=0)) > 20 and not np.allclose(
        actions, predict_actions(model, observations)
    )


def test_custom_components_and_added_experience_use_raw_units():
    batches = []

    class RecordingComponent:
        def fit(self, replay):
            batches.append(replay.previous_states)

        def update(self, *steps):
            batches.extend(batch.states for batch in steps)

        def predict(self, states, actions, previous_states):
            batches.append(states)
            return states + 0.2 * actions, np.zeros(len(states))

        def reward(self, steps):
            batches.append(steps.next_states)
            return np.zeros(len(steps))

        def __call__(self, states):
            batches.append(states)
            return np.zeros(len(states), bool)

    make_env, demos, _ = make_affine_task(5.4e9, 1)
    components = dict.fromkeys(("dynamics", "bonus", "discriminator", "termination"), RecordingComponent())
    model, log = make_test_model(make_env(), demos, **components), random_log(make_env(), 40)
    model.add_experience(*log)
    assert np.abs(model.experience.states - log[0]).max() < 1e-5
    model.learn(40)
    assert len(batches) > 10 and np.abs(np.vstack(batches) - 5.4e9).max() < 20


def test_unobserved_coordinate_is_centered_on_a_reset():
    make_env, demos, _ = make_affine_task(5.4e9, 1)
    model = make_test_model(
        make_env(), [episode[:, :1] for episode in demos], observed=[0], check_units=False
    )
    steps = model.learn(30).experience
    assert np.allclose(steps.next_states - steps.states, 0.2 * steps.actions, atol=1e-4)


@pytest.mark.parametrize("value", [np.inf, -np.inf, np.nan, 3e38])
def test_predict_refuses_non_finite_observations(value):
    with pytest.raises(ValueError, match="NaN, infinity or a magnitude above 1e15"):
        make_test_model().predict([[0, 0], [0, value]])


@pytest.mark.parametrize("offset", [100, 5.4e6])
def test_vec_normalize_units_survive_loading_and_warm_starts(offset):
    make_env, demos, raw = make_affine_task(offset, 3)
    env = VecNormalize(DummyVecEnv([make_env]))
    model = make_test_model(env, demos).learn(80)
    normalized = env.normalize_obs(raw)
    expected = predict_actions(model, normalized)
    for new_env in (None, make_env(), VecNormalize(DummyVecEnv([make_env]))):
        loaded = reload_model(model, new_env)
        assert np.array_equal(loaded.get_vec_normalize_env().normalize_obs(raw), normalized)
        assert np.array_equal(predict_actions(loaded, normalized), expected)
    for source in (model, model.to_sb3(PPO)):
        assert np.allclose(
            predict_actions(make_test_model(make_env(), demos, policy=source), raw), expected, atol=1e-3
        )


@pytest.mark.parametrize(
    ("algorithm", "kwargs"), [(PPO, {"n_steps": 64, "n_epochs": 1}), (SAC, {"buffer_size": 99})]
)
def test_loaded_policy_without_its_vec_normalize_is_rejected(algorithm, kwargs):
    env = VecNormalize(DummyVecEnv([Point]))
    trained = algorithm("MlpPolicy", env, policy_kwargs={"net_arch": [8]}, **kwargs).learn(64)
    with pytest.raises(ValueError, match="trained under a VecNormalize"):
        make_test_model(policy=reload_model(trained), planner=algorithm)
    model = make_test_model(env, policy=reload_model(trained), planner=algorithm)
    assert np.allclose(predict_actions(model, POSITIONS), predict_actions(trained, POSITIONS), atol=1e-5)


def split_position(positions):
    return {"x": positions[..., :1], "y": positions[..., 1:]}


def make_dict_env(keys):
    return Observed(spaces.Dict([(key, LINE) for key in keys]), split_position)


def test_dict_key_order_does_not_change_actions():
    demos, observations = (
        [{"obs": split_position(episode)} for episode in record_point_demos()],
        split_position(POSITIONS),
    )
    model = make_test_model(make_dict_env("xy"), demos).learn(40)
    loaded = reload_model(model, make_dict_env("yx"))
    for copy in (
        loaded,
        loaded.to_sb3(),
        make_test_model(make_dict_env("yx"), demos, policy=model.to_sb3(PPO)),
    ):
        assert np.allclose(
            predict_actions(copy, observations), predict_actions(model, observations), atol=1e-5
        )
    assert np.allclose(loaded.learn(40).experience.states, model.learn(40).experience.states, atol=1e-5)
    other_keys = PPO("MultiInputPolicy", make_dict_env("xz"))
    with pytest.raises(ValueError, match="observation keys"):
        make_test_model(make_dict_env("xy"), demos, policy=other_keys)


DISCRETE_FORMS = {
    "Discrete": (spaces.Discrete(16), lambda cell: cell),
    "MultiDiscrete": (spaces.MultiDiscrete([4, 4]), lambda cell: np.stack(np.divmod(cell, 4), axis=-1)),
}


@pytest.mark.parametrize("form", DISCRETE_FORMS)
def test_discrete_observations_train_as_behind_flatten_observation(form):
    space, convert = DISCRETE_FORMS[form]

    def make_env():
        return TransformObservation(gym.make("FrozenLake-v1", is_slippery=False), convert, space)

    indices = convert(np.array([0, 4, 8, 9, 13, 14, 15]))
    one_hot = np.float32([spaces.flatten(space, observation) for observation in indices])
    model = make_test_model(make_env(), Demonstrations((indices.reshape(7, -1),))).learn(80)
    reference = make_test_model(FlattenObservation(make_env()), Demonstrations((one_hot,))).learn(80)
    assert have_equal_weights(model, reference)
    assert np.array_equal(predict_actions(reload_model(model), indices), predict_actions(reference, one_hot))
    model.add_experience(indices[:-1], [1, 1, 2, 1, 2, 2], indices[1:])
    assert np.array_equal(model.experience.states[:6], one_hot[:-1])
    with pytest.raises(ValueError, match="row 6 is not in"):
        make_test_model(make_env(), Demonstrations((indices.reshape(7, -1) + (np.arange(7) == 6)[:, None],)))


def test_dict_with_scalar_box_and_discrete_key():
    def convert(position):
        return {
            "side": (position[..., 0] > 0).astype(np.int64),
            "x": position[..., 0],
            "y": position[..., 1:],
        }

    space = spaces.Dict(side=spaces.Discrete(2), x=spaces.Box(-np.inf, np.inf, ()), y=LINE)
    demos = [{"obs": convert(episode)} for episode in record_point_demos()]
    model = make_test_model(Observed(space, convert), demos, QUICK).learn(300)
    for policy in (model, reload_model(model), model.to_sb3(PPO, n_steps=64, learning_rate=1e-5).learn(64)):
        assert compute_final_error(policy, Observed(space, convert)) < 0.3


@pytest.mark.parametrize("make_layer", [lambda: torch.nn.BatchNorm1d(16), lambda: torch.nn.Dropout(0.5)])
def test_features_extractor_with_mode_dependent_layers(make_layer):
    modes = set()

    class Extractor(BaseFeaturesExtractor):
        def __init__(self, observation_space):
            super().__init__(observation_space, 16)
            self.layers = torch.nn.Sequential(torch.nn.Linear(2, 16), make_layer(), torch.nn.Tanh())

        def forward(self, observations):
            modes.add(self.layers[1].training)
            return self.layers(observations)

    model = make_test_model(config=QUICK, policy_kwargs={"features_extractor_class": Extractor}).learn(300)
    assert compute_final_error(model) < 0.3 and modes == {False}

import json
from dataclasses import replace

import numpy as np
import onnxruntime
import pytest
from gymnasium import spaces
from gymnasium.vector.utils import batch_space
from stable_baselines3 import SAC
from stable_baselines3.common.vec_env import DummyVecEnv, VecNormalize

from sb3_mobile import Demonstrations, FeatureConfig
from tests.toys import INSTANT, Observed, Point, make_test_model, record_point_demos, replace_round_config

ODD_BOX = spaces.Box(np.array([[0.0], [-0.01]]), np.array([[1000.0], [0.03]]), dtype=np.float64)
WITH_HISTORY = replace(INSTANT, features=FeatureConfig(2, 1, {0: 2 * np.pi}))
DICT_SPACE = spaces.Dict(
    [("y", spaces.Box(-9, 9, ())), ("history", spaces.Box(-9, 9, (1, 1))), ("side", spaces.Discrete(2))]
)


def create_observed_model(space, convert):
    env = Observed(space, convert)
    demos = [
        np.array([spaces.flatten(space, convert(state)) for state in each]) for each in record_point_demos()
    ]
    return make_test_model(env, demos)


def convert_to_dict(state):
    return {"y": np.float32(state[1]), "history": state[:1, None], "side": int(state[0] > 0.5)}


MODELS = {
    "SAC": lambda: make_test_model(Point(ODD_BOX), planner=SAC),
    "Discrete and VecNormalize": lambda: make_test_model(
        VecNormalize(DummyVecEnv([lambda: Point(spaces.Discrete(9))]))
    ),
    "MultiDiscrete and history": lambda: make_test_model(
        Point(spaces.MultiDiscrete([3, 3])), config=WITH_HISTORY
    ),
    "rate limit": lambda: make_test_model(
        Point(ODD_BOX), config=replace_round_config(WITH_HISTORY, max_action_change=0.01)
    ),
    "Dict": lambda: create_observed_model(DICT_SPACE, convert_to_dict),
    "offset": lambda: create_observed_model(
        spaces.Box(1e7 - 9, 1e7 + 9, (2,), np.float64), lambda x: 1e7 + x.astype(float)
    ),
}


@pytest.mark.parametrize("name", MODELS)
def test_onnxruntime_matches_predict(name, tmp_path):
    model = MODELS[name]().learn(40)
    model.export_onnx(tmp_path / "policy.onnx")
    session, state = onnxruntime.InferenceSession(tmp_path / "policy.onnx"), None
    input_names, space = [each.name for each in session.get_inputs()], batch_space(model.observation_space, 5)
    history = (
        np.zeros((5, session.get_inputs()[-2].shape[1]), np.float32)
        if "episode_start" in input_names
        else None
    )
    space.seed(0)
    for step in range(6):
        observations, is_start = space.sample(), (np.arange(5) == step) | (step == 0)
        inputs = (
            [observations[key] for key in model.observation_space]
            if isinstance(observations, dict)
            else [observations]
        )
        actions, *rest = session.run(None, dict(zip(input_names, [*inputs, history, is_start], strict=False)))
        history, normalizer = rest[0] if rest else None, model.get_vec_normalize_env()
        expected, state = model.predict(
            normalizer.normalize_obs(observations) if normalizer else observations, state, is_start
        )
        assert actions == pytest.approx(expected, rel=1e-4, abs=1e-6)
        assert all(model.action_space.contains(action) for action in actions)


def test_actions_are_clipped_and_columns_are_named(tmp_path):
    model = make_test_model(demos=Demonstrations(tuple(record_point_demos()), names=("x", "y")))
    model._run.latest_weights["action_net.bias"] += 5
    model.export_onnx(path := tmp_path / "policy.onnx")
    session = onnxruntime.InferenceSession(path)
    assert session.run(None, {"observations": np.zeros((1, 2), np.float32)})[0].tolist() == [[1, 1]]
    assert json.loads(session.get_modelmeta().custom_metadata_map["observation_names"]) == ["x", "y"]
    assert b"onnx_export.py" not in path.read_bytes()

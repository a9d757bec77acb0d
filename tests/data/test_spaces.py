import numpy as np
import pytest
from gymnasium import spaces
from hypothesis import given, settings
from hypothesis import strategies as st

from sb3_mobile.data.spaces import create_action_codec, flatten_observations


@settings(derandomize=True, max_examples=60, deadline=None)
@given(st.floats(-1e4, 1e4), st.floats(1e-2, 1e4), st.sampled_from([np.float32, np.float64]))
def test_explored_actions_stay_inside_any_bounds(low, size, dtype):
    space = spaces.Box(dtype(low), dtype(low + size), (2, 3), dtype)
    codec, rng = create_action_codec(space), np.random.default_rng(0)
    actions = codec.add_noise(rng.uniform(-1, 1, (20, 6)), np.full(20, 3.0), np.inf, rng)
    assert all(map(space.contains, actions))


def test_box_actions_map_to_unit_form_and_back():
    codec = create_action_codec(spaces.Box(np.float32([0, -4, 7]), np.float32([10, 0, 7])))
    assert codec.normalize_actions(np.array([[10, -3, 7]])).tolist() == [[1, -0.5, 0]]
    assert codec.denormalize_actions(np.array([[1, -0.5, 1]])).tolist() == [[10, -3, 7]]


def test_multi_discrete_actions_are_one_hot_groups():
    codec = create_action_codec(spaces.MultiDiscrete([2, 3]))
    assert codec.encode_features(np.array([[1, 0]])).tolist() == [[0, 1, 1, 0, 0]]
    assert codec.select_actions(np.array([[0.1, 0.2, 0, 0, 5]])).tolist() == [[1, 2]]


@pytest.mark.parametrize("batch", [False, True])
def test_flattening_agrees_with_gymnasium(batch):
    space = spaces.Dict({"b": spaces.Box(0, 1, (2, 2)), "a": spaces.Box(0, 1, (3,))}, seed=0)
    one = space.sample()
    given = {key: value[None] for key, value in one.items()} if batch else one
    assert flatten_observations(space, given).tolist() == [spaces.flatten(space, one).tolist()]

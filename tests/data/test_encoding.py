import numpy as np
import pytest
from gymnasium import spaces
from hypothesis import given, settings
from hypothesis import strategies as st

from sb3_mobile import example_demonstrations
from sb3_mobile.data.encoding import fit_state_encoder

SIGNAL = np.sin(np.linspace(0, 20, 400))


def fit_encoder(*columns, dtype=np.float64):
    rows = np.stack(columns, axis=1)
    space = spaces.Box(-np.inf, np.inf, (len(columns),), dtype)
    return fit_state_encoder(space, rows, list(range(len(columns))), rows[0]), rows


@settings(derandomize=True, max_examples=100, deadline=None)
@given(st.integers(-250, 250), st.sampled_from([0, 1, -1e3, 1e5, -1e8, 1e11]))
def test_encoded_states_resolve_any_offset_and_scale(exponent, offset_ratio):
    scale = 10.0**exponent
    encoder, rows = fit_encoder(scale * (offset_ratio + SIGNAL), SIGNAL)
    states = encoder.encode_states(rows)
    assert 1e-9 < states[:, 0].std() < 1e7
    assert np.abs((encoder.decode_states(states) - rows)[:, 0] / scale).max() < 1e-2
    assert np.array_equal(states[:, 1], SIGNAL.astype(np.float32))


@pytest.mark.parametrize("env_id", ["CartPole-v1", "Pendulum-v1", "Hopper-v5"])
def test_ordinary_tasks_use_the_identity(env_id):
    assert fit_encoder(*np.concatenate(example_demonstrations(env_id).episodes).T)[0].is_identity


def test_constants_and_rounding_error_are_not_amplified():
    rounding_error = 1e-17 * np.random.default_rng(0).normal(size=400)
    assert fit_encoder(SIGNAL, rounding_error, 0 * SIGNAL, 9.81 + 0 * SIGNAL)[0].is_identity


def test_float32_space_that_rounds_away_the_signal_is_rejected():
    with pytest.raises(ValueError, match=r"Coordinate 1 .*dtype=np\.float64"):
        fit_encoder(SIGNAL, 5.4e6 + SIGNAL, dtype=np.float32)

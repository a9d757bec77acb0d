import numpy as np
from stable_baselines3.common.vec_env import DummyVecEnv

from sb3_mobile.data.transitions import ActionSource, Transitions
from tests.toys import HORIZON, Point, make_test_model


def test_window_indices_stay_inside_interleaved_episodes():
    rows = np.zeros((5, 1))
    steps = Transitions(
        rows, rows, rows, np.zeros(5, bool), np.array([0, 0, 1, 1, 2]), rows, np.array([7, 3, 7, 3, 7])
    )
    indices, is_stored = steps.get_window_indices([-1, 2])
    assert indices.tolist() == [[0, 4], [1, 3], [0, 4], [1, 3], [2, 4]]
    assert is_stored.tolist() == [[False, True], [False, False], [True, False], [True, False], [True, False]]


def test_stored_steps_form_sequences_across_copies_and_interruptions():
    model = make_test_model(DummyVecEnv([Point, Point])).learn(30).learn(200)
    earlier = model.experience
    model.add_experience(earlier.states[:20:2], earlier.actions[:20:2], earlier.next_states[:20:2])
    steps = model.experience
    following, is_stored = (column[:, 0] for column in steps.get_window_indices([1]))
    assert np.array_equal(steps.states[following[is_stored]], steps.next_states[is_stored])
    assert np.array_equal(steps.env_indices[following], steps.env_indices)
    assert [len(states) - 1 for _, states in steps.paths()] == [10, 15, 15] + [HORIZON] * 10
    expected = {ActionSource.EXTERNAL, ActionSource.RANDOM, ActionSource.EXPLORATION, ActionSource.EVALUATION}
    assert set(steps.sources) >= expected

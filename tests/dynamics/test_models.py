from functools import partial

import gymnasium as gym
import numpy as np
import pytest
import torch
from gymnasium import spaces

from sb3_mobile.data.experience import parse_experience
from sb3_mobile.data.transitions import StatePairs
from sb3_mobile.dynamics import EnsembleConfig, GaussianEnsemble, InverseModel, LearntTermination
from sb3_mobile.dynamics.action_regularization import ActionRegularizer
from sb3_mobile.dynamics.ensemble import decompose_uncertainty
from tests.toys import UNIT_BOX, Point, collect_random_transitions

PLANE = spaces.Box(-np.inf, np.inf, (2,))


def create_steps(step):
    states, actions = np.random.uniform(-1, 1, (2, 3000, 2)).astype(np.float32)
    return parse_experience(PLANE, UNIT_BOX, states, actions, step(states, actions), None)


def fit_ensemble(step):
    steps, ensemble = create_steps(step), GaussianEnsemble(2, UNIT_BOX, EnsembleConfig(hidden=(32, 32)))
    ensemble.fit(steps)
    return ensemble


def sample_predictions(ensemble, state, action):
    states = np.tile(np.float32(state), (2000, 1))
    return ensemble.predict(states, np.tile(np.float32(action), (2000, 1)), states)


def test_error_decomposes_into_aleatoric_and_epistemic_uncertainty():
    means = torch.tensor([[[0.0, 0.0]], [[0.2, 0.8]]])  # Standard deviations of 0.1 and 0.4.
    noise, uncertainty = decompose_uncertainty(means, torch.full((2, 1, 2), 0.5), 3, 0.3)
    assert noise[0].tolist() == pytest.approx([0.4, 0])  # sqrt(0.5^2 - 0.3^2), and nothing left.
    assert uncertainty.item() == pytest.approx((0.01 / 0.25 + 0.16 / 0.09) ** 0.5)


def test_ensemble_separates_aleatoric_from_epistemic_uncertainty():
    ensemble = fit_ensemble(lambda s, a: s + 0.1 * a + 0.1 * (s[:, :1] > 0) * np.random.randn(*s.shape))
    (noiseless, _), (noisy, noisy_uncertainty) = (
        sample_predictions(ensemble, [x, 0], [1, 0]) for x in (-0.6, 0.6)
    )
    assert noiseless.mean(axis=0) == pytest.approx([-0.5, 0], abs=0.02)
    assert noiseless.std(axis=0).max() < 0.02
    assert noisy.std(axis=0) == pytest.approx([0.1, 0.1], abs=0.03)
    assert sample_predictions(ensemble, [-6, 6], [1, 0])[1].mean() > 3 * noisy_uncertainty.mean()


def test_predictions_stop_exactly_where_the_env_clips():
    ensemble = fit_ensemble(lambda s, a: np.minimum(s + 0.5 * a, 1))
    assert (sample_predictions(ensemble, [0.9, 0], [1, 0])[0][:, 0] == 1).all()


@pytest.mark.parametrize("space", [UNIT_BOX, spaces.MultiDiscrete([3, 3])])
def test_inverse_model_recovers_actions(space):
    steps = collect_random_transitions(Point(space), 700)
    inverse = InverseModel(2, space)
    inverse.fit(steps[:600], steps)
    assert inverse.compute_error(steps[600:]) < 0.03


def test_termination_is_learnt_from_terminal_states():
    steps, termination = collect_random_transitions(gym.make("CartPole-v1"), 1500), LearntTermination(4)
    states = np.float32([[0, 0, 0, 0], [0, -1, 0.26, 1.5], [0, 1, -0.26, -1.5]])
    termination.fit(steps[:5])
    assert not termination(states).any()
    termination.fit(steps)
    assert termination(states).tolist() == [False, True, True]


def test_ineffective_actions_are_clipped_only_if_expert_actions_are_small():
    def step(s, a):
        return s + 0.1 * np.c_[a[:, 0], np.minimum(a[:, 1], 0.3)]

    ensemble = fit_ensemble(step)
    pairs = StatePairs(*np.zeros((2, 10, 2), np.float32))
    small_actions, large_actions = (torch.tensor([[first, 0.9]] * 10) for first in (0.2, 0.9))
    clip_actions = partial(ActionRegularizer().clip_ineffective_actions, ensemble, create_steps(step), pairs)
    assert clip_actions(small_actions)[0].tolist() == pytest.approx([0.2, 0.26])
    assert torch.equal(clip_actions(large_actions), large_actions)


def test_weak_actuator_is_not_ineffective():
    def step(states, actions):
        return states + 0.1 * np.c_[actions[:, 0], 0.2 * actions[:, 1] + states[:, 0]]

    pairs, actions = StatePairs(*np.zeros((2, 10, 2), np.float32)), torch.tensor([[0.2, 0.9]] * 10)
    clipped = ActionRegularizer().clip_ineffective_actions(
        fit_ensemble(step), create_steps(step), pairs, actions
    )
    assert torch.equal(clipped, actions)

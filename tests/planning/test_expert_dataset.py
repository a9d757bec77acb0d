from dataclasses import replace

import gymnasium as gym
import numpy as np
import pytest

from sb3_mobile import Demonstrations, example_demonstrations, load_demonstrations
from sb3_mobile.data.encoding import StateEncoder
from sb3_mobile.data.transitions import UNKNOWN_AGE
from sb3_mobile.planning.expert_dataset import ExpertDataset
from tests.toys import collect_random_transitions


def test_expert_is_sampled_at_the_learner_step_indices():
    expert = ExpertDataset(
        Demonstrations((np.arange(4.0)[:, None], np.arange(9.0)[:, None])),
        None,
        StateEncoder.create_identity(1),
        None,
    )
    assert expert.episode_step_indices[expert.sample_indices_at_steps(np.array([0, 2, 7]))].tolist() == [
        0,
        2,
        7,
    ]
    assert len(set(expert.sample_indices_at_steps(np.full(200, 50)))) == 11


def test_velocities_are_estimated_from_recorded_positions():
    full_states = example_demonstrations("CartPole-v1")[0]
    expert = ExpertDataset(
        Demonstrations((full_states[:, [0, 2]],)), [0, 2], StateEncoder.create_identity(4), None
    )
    estimate = expert.impute_unobserved_states(
        collect_random_transitions(gym.make("CartPole-v1"), 1000)
    ).states
    assert np.abs(estimate - full_states[:-1]).mean(axis=0) == pytest.approx(0, abs=0.03)


def test_single_demonstration_has_a_small_self_distance():
    expert = ExpertDataset(
        Demonstrations((np.linspace(0, 1, 100)[:, None],)), None, StateEncoder.create_identity(1), None
    )
    assert expert.distance.between_demonstrations < 0.15


@pytest.mark.parametrize("order", ["sequential", "interleaved", "shuffled"])
def test_unobserved_coordinates_are_estimated_from_steps_in_any_order(order):
    steps = collect_random_transitions(gym.make("Pendulum-v1"), 1000)
    if order == "interleaved":
        steps = steps[np.arange(1000).reshape(5, -1).T.ravel()]
    if order == "shuffled":
        steps = replace(
            steps[np.random.permutation(1000)],
            ages=np.full(1000, UNKNOWN_AGE),
            episode_indices=np.arange(1000),
        )
    demos = example_demonstrations("Pendulum-v1")[:5]
    expert = ExpertDataset(
        load_demonstrations(demos, columns=[0, 1]), [0, 1], StateEncoder.create_identity(3), 200
    )
    velocities = np.concatenate([episode[:-1, 2] for episode in demos])
    assert np.abs(expert.impute_unobserved_states(steps).states[:, 2] - velocities).mean() < 0.5

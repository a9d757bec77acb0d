from dataclasses import replace

import gymnasium as gym
import numpy as np
import pytest
import torch

from sb3_mobile.data.transitions import UNKNOWN_AGE, ImaginedSteps, StatePairs, Transitions
from sb3_mobile.rewards import (
    DisagreementBonus,
    GoalStateClassifier,
    MMDConfig,
    MMDDiscriminator,
    NeuralDiscriminator,
)
from sb3_mobile.rewards.distance import ImitationDistance
from sb3_mobile.rewards.mmd import project_on_ball, take_ascent_step
from tests.toys import collect_random_transitions, record_episode


def sample_gaussian_pairs(center, count=500):
    return StatePairs(*np.random.normal(center, 0.3, (2, count, 2)).astype(np.float32))


def test_projection_on_the_ball():
    assert project_on_ball(torch.tensor([3.0, 4.0]), 1).tolist() == pytest.approx([0.6, 0.8])
    assert project_on_ball(torch.tensor([0.3, 0.4]), 1).tolist() == pytest.approx([0.3, 0.4])


def test_exact_and_gradient_ascent_updates():
    w, discrepancy = torch.tensor([1.0, 0.0]), torch.tensor([0.0, 2.0])
    assert take_ascent_step(w, discrepancy, eta=1, radius=1).tolist() == [0, 1]
    assert take_ascent_step(w, discrepancy, eta=0.25, radius=1).tolist() == [0.75, 0.5]


def test_fourier_features_approximate_the_gaussian_kernel():
    mmd = MMDDiscriminator(1, MMDConfig(features=20_000, bandwidths=(1.0,)))
    expert, learner = (StatePairs(*np.full((2, 4, 1), x, np.float32)) for x in (0, 5))
    mmd.update(expert, learner)
    # The two points are one bandwidth apart, so k = exp(-1/2) and MMD^2 = 2 - 2k.
    assert mmd.w.square().sum().item() == pytest.approx(2 - 2 * np.exp(-0.5), abs=0.03)


@pytest.mark.parametrize(
    "make_discriminator",
    [NeuralDiscriminator, MMDDiscriminator, lambda width: MMDDiscriminator(width, MMDConfig(step_size=0.2))],
)
def test_discriminator_reward_is_higher_near_the_expert(make_discriminator):
    discriminator = make_discriminator(2)
    for _ in range(5):
        discriminator.update(sample_gaussian_pairs(1), sample_gaussian_pairs(-1))
    near, between, far = (discriminator.reward(sample_gaussian_pairs(center)) for center in (1, 0, -1))
    assert 1 >= near.max() >= near.mean() > between.mean() > far.mean() >= far.min() >= 0
    assert near.mean() > far.mean() + 0.4


def test_disagreement_bonus_is_scaled_by_the_maximum():
    def make_steps(*uncertainty):
        return ImaginedSteps(None, None, None, np.array(uncertainty))

    bonus = DisagreementBonus(quantile=1)
    bonus.update(make_steps(1.0, 4.0))
    assert bonus.reward(make_steps(0.0, 1.0, 8.0)).tolist() == [0, 0.25, 1]


def test_imitation_distance_counts_both_directions():
    distance = ImitationDistance([np.array([[-1.0], [1.0]])])
    assert distance(np.array([[-1.0], [1.0]])) == 0
    assert distance(np.array([[1.0]])) == pytest.approx((0 + (2 + 0) / 2) / 2)


def make_terminal_steps(states, step_index):
    states = np.float32(states)
    return Transitions(
        states, states, states, np.ones(len(states), bool), np.full(len(states), step_index), states
    )


def test_termination_near_the_expert_final_states_is_a_goal():
    goals = GoalStateClassifier([np.linspace(0, 1, n)[:, None] for n in (30, 35, 40)], time_limit=200)
    goals.fit(make_terminal_steps([[1.02]], step_index=150))
    assert goals(np.array([[1.01], [-0.5]])).tolist() == [True, False]


@pytest.mark.parametrize("shuffled", [False, True])
def test_failure_at_the_end_of_every_demonstration_is_not_a_goal(shuffled):
    env = gym.make("CartPole-v1")
    demos = [
        np.array(record_episode(env, lambda s: int(s[2] + 0.5 * s[3] > 0.08), seed)) for seed in range(5)
    ]
    assert all(100 < len(episode) < 400 for episode in demos)
    goals = GoalStateClassifier(demos, time_limit=500)
    steps = collect_random_transitions(env, 300)
    goals.fit(replace(steps, ages=np.full(300, UNKNOWN_AGE)) if shuffled else steps)
    assert not goals(np.array([episode[-1] for episode in demos])).any()

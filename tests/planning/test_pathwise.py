from dataclasses import replace

import pytest
import torch
from gymnasium import spaces
from stable_baselines3 import PPO

from sb3_mobile import PlanningConfig
from sb3_mobile.planning.pathwise import compute_lambda_terms, convert_gradients_to_advantages
from sb3_mobile.rewards import DisagreementBonus
from tests.toys import INSTANT, Point, make_test_model


def test_lambda_returns_match_worked_numbers():
    rewards, next_values = torch.tensor([[1.0], [2.0], [3.0]]), torch.tensor([[10.0], [20.0], [30.0]])
    terms, discounts = compute_lambda_terms(rewards, next_values, gamma=0.5, gae_lambda=0.8)
    returns = terms.flip(0).cumsum(0).flip(0) / discounts
    # 3 + 0.5 * 30, then 2 + 0.5 * (0.2 * 20 + 0.8 * 18), then 1 + 0.5 * (0.2 * 10 + 0.8 * 11.2)
    assert returns[:, 0].tolist() == pytest.approx([6.48, 11.2, 18])


def test_advantages_reconstruct_clipped_action_gradients():
    perturbations, advantages = convert_gradients_to_advantages(
        torch.tensor([[3.0, 4.0], [0.0, -5.0], [300.0, 0.0], [0.0, 0.0]]), 3
    )
    expected = torch.tensor([[3, 4], [0, -5], [15, 0], [0, 0]]) / 15
    assert torch.allclose(perturbations * advantages[:, None], expected)


def test_rollouts_have_the_wrapped_model_envs_rewards():
    config = replace(INSTANT, ensemble=replace(INSTANT.ensemble, members=1))
    optimizer = make_test_model(config=config).learn(40)._run.learner.optimizer
    model, env, starts = optimizer.world_model, optimizer.env.venv, optimizer.model_env.starts
    optimizer.model_env.starts, actions = starts[:1], torch.full((env.num_envs, 2), 0.5)
    steps = model.generate_rollouts(*model.sample_starts(starts[:1], env.num_envs), lambda *_: actions, 3)
    env.reset()
    for rewards in model.compute_rewards(steps).detach().view(3, -1):
        assert env.step(actions.numpy())[1] == pytest.approx(rewards, abs=1e-5)


def test_steps_after_a_termination_are_excluded():
    optimizer = (
        make_test_model(termination=lambda states: states[:, 0] > -1e9).learn(40)._run.learner.optimizer
    )
    arguments = optimizer.algorithm, optimizer.policy, optimizer.world_model, optimizer.model_env.starts
    assert len(optimizer.estimator.fill_rollout_buffer(*arguments, 1.0)) == optimizer.env.num_envs


@pytest.mark.parametrize(
    ("kwargs", "sizes"),
    [
        ({}, (64, 56, 0.99)),
        ({"env": Point(spaces.Box(-1, 1, (1,)))}, (256, 32, 0.98)),
        ({"planner": PPO}, (256, 32, 0.98)),
        ({"bonus": DisagreementBonus()}, (64, 56, 0.99)),
        ({"env": Point(spaces.Discrete(9))}, (256, 32, 0.98)),
    ],
)
def test_pathwise_gradients_are_used_only_where_they_exist(kwargs, sizes):
    model = make_test_model(config=replace(INSTANT, planning=PlanningConfig()), **kwargs)
    assert model._run.learner.optimizer.config.sizes == sizes

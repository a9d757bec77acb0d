import copy

import gymnasium as gym
import numpy as np
import pytest
import torch
from gymnasium import spaces
from sb3_contrib import TRPO
from stable_baselines3.common.distributions import kl_divergence

from sb3_mobile.planning.trpo import GaussNewtonTRPO


@pytest.mark.parametrize(
    "actions", [spaces.Box(-1, 1, (3,)), spaces.Discrete(4), spaces.MultiDiscrete([2, 5])], ids=str
)
def test_fisher_vector_product_matches_sb3(actions):
    env = gym.Wrapper(gym.make("CartPole-v1"))
    env.action_space = actions
    trpo = GaussNewtonTRPO("MlpPolicy", env, seed=0, device="cpu")
    for weight in trpo.policy.parameters():
        weight.data += 0.3 * torch.randn_like(weight)
    trpo.rollout_buffer.observations = np.random.default_rng(0).normal(size=(50, 4)).astype(np.float32)
    observations = torch.from_numpy(trpo.rollout_buffer.observations)

    def compute_product(algorithm):
        with torch.no_grad():
            old_distribution = copy.copy(trpo.policy.get_distribution(observations))
        distribution = trpo.policy.get_distribution(observations)
        objective = distribution.log_prob(old_distribution.mode()).mean()
        divergence = kl_divergence(distribution, old_distribution).mean()
        weights, gradient, curvature, _ = algorithm._compute_actor_grad(trpo, divergence, objective)
        return algorithm.hessian_vector_product(trpo, weights, curvature, gradient).numpy()

    expected = compute_product(TRPO)
    assert compute_product(GaussNewtonTRPO) == pytest.approx(
        expected, abs=1e-4 * float(np.abs(expected).max())
    )

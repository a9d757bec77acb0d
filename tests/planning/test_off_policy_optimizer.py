import io
from dataclasses import replace

import numpy as np
import pytest
import torch
from gymnasium import spaces
from stable_baselines3 import PPO
from torch.distributions import Normal, TanhTransform, TransformedDistribution

from sb3_mobile import MobILE
from sb3_mobile.mobile.scheduler import RoundMeasurements
from sb3_mobile.planning.actor_critic import SquashedGaussianActor
from sb3_mobile.planning.off_policy_optimizer import OffPolicyOptimizer, compute_soft_returns
from tests.toys import QUICK, Point, compute_final_error, have_equal_weights, make_test_model


@pytest.fixture(autouse=True)
def use_small_networks(monkeypatch):
    monkeypatch.setattr(OffPolicyOptimizer, "HIDDEN_SIZE", 32)
    monkeypatch.setattr(OffPolicyOptimizer, "BATCH_SIZE", 64)


def test_soft_returns_match_worked_numbers():
    rewards, discounts, bonuses = torch.tensor([[[1.0], [2.0]], [[0.5], [0.1]], [[4.0], [10.0]]])
    # 1 + 0.5 * (4 + 2 + 0.1 * (10 + 20))
    assert compute_soft_returns(rewards, discounts, bonuses, torch.tensor([20.0])).item() == pytest.approx(
        5.5
    )


def test_log_density_matches_torchs():
    actor, inputs = SquashedGaussianActor(3, 2, 8), torch.randn(5, 3)
    means, shifted = (actor(inputs, torch.full((5, 2), noise))[0].atanh() for noise in (0.0, 1.0))
    distribution = TransformedDistribution(Normal(means, shifted - means), TanhTransform())
    actions, log_densities = actor(inputs, torch.randn(5, 2))
    assert torch.allclose(log_densities, distribution.log_prob(actions).sum(dim=1), atol=1e-3)


def test_learns_alone_and_returns_a_plain_policy():
    model = make_test_model(config=replace(QUICK, cloning=None), planner="sac_svg").learn(500)
    assert set(model.history["training/phase"]) == {"off_policy"}
    assert compute_final_error(model.to_sb3(PPO)) < 0.3


def test_loaded_run_continues_exactly():
    model = make_test_model(planner="sac_svg").learn(40)
    model.save(buffer := io.BytesIO())
    assert have_equal_weights(MobILE.load(buffer, Point()).learn(40), model.learn(40))


@pytest.mark.parametrize(
    ("planner", "scores", "distance_improvement", "expected"),
    [
        ("auto", [0.1, 0.2], 0.0, True),
        ("trpo", [0.1, 0.2], 0.0, False),
        ("auto", [0.1, 0.9], 0.0, False),
        ("auto", [0.1, 0.2], 0.3, False),
    ],
)
def test_switch_needs_a_plateau_at_a_low_score(planner, scores, distance_improvement, expected):
    run = make_test_model(planner=planner).learn(40)._run
    measurements = RoundMeasurements(3000, np.inf, [False, False], 0, {}, scores, False, distance_improvement)
    settings = run.scheduler.schedule_round(run.replay_buffer.transitions, run.learner.expert, measurements)
    assert (settings.phase == "off_policy") == expected


def test_unsupported_request_is_refused():
    with pytest.raises(ValueError, match="sac_svg planner needs Box actions"):
        make_test_model(Point(spaces.Discrete(9)), planner="sac_svg")
    with pytest.raises(ValueError, match="auto, trpo or sac_svg"):
        make_test_model(planner="sac")

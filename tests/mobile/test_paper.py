from dataclasses import replace

import gymnasium as gym
import numpy as np
import pytest
import torch

from sb3_mobile import MobILE, MobILEConfig, RoundConfig, example_demonstrations
from sb3_mobile.data.transitions import ImaginedSteps, StatePairs
from sb3_mobile.dynamics import PairConfig, ReluPair
from sb3_mobile.mobile.config import TABLE_1, PaperPlanningConfig
from sb3_mobile.nets.fitting import SGDConfig
from sb3_mobile.rewards import MMDDiscriminator, TheoryBonus
from tests.toys import (
    HORIZON,
    UNIT_BOX,
    Point,
    collect_random_transitions,
    compute_final_error,
    have_equal_weights,
    make_test_model,
)

PAPER = MobILEConfig.paper("CartPole-v1")
SMALL = replace(
    PAPER,
    rounds=RoundConfig(((0, 100),), on_policy=True),
    # This expert is mostly stationary, so the 0.1 quantile of its distances is near zero.
    discriminator=replace(PAPER.discriminator, quantile=0.95),
    planning=PaperPlanningConfig(HORIZON, 20, 1, 0, (16, 16), (16, 16), 10, target_kl=0.03, least_log_std=-1),
)


@pytest.mark.parametrize(
    ("env_id", "round_steps", "replay", "model_steps", "updates"),
    list(
        zip(
            TABLE_1,
            (1000, 100, 400, 3200),
            (5000, 500, 2000, 6400),
            (1000, 500, 800, 3200),
            (3, 10, 5, 10),
            strict=True,
        )
    ),
)
def test_table_1(env_id, round_steps, replay, model_steps, updates):
    config = MobILEConfig.paper(env_id)
    episodes, horizon, gamma = config.planning.sizes
    assert (horizon, gamma) == (gym.spec(env_id).max_episode_steps, 0.995)
    assert (config.rounds.get_round_length(0), config.rounds.replay_size) == (round_steps, replay)
    assert (episodes * horizon, config.planning.updates) == (model_steps, updates)


def test_unknown_task_is_rejected():
    with pytest.raises(ValueError, match=r"settings for CartPole-v1, .* none for 'Ant-v5'"):
        MobILEConfig.paper("Ant-v5")


def test_policy_is_tanh_and_the_critic_relu():
    model = MobILE("CartPole-v1", example_demonstrations("CartPole-v1"), config=PAPER)
    networks = model._run.learner.policy.network.mlp_extractor
    assert [type(layer) for layer in networks.policy_net[1::2]] == [torch.nn.Tanh] * 2
    assert [type(layer) for layer in networks.value_net[1::2]] == [torch.nn.ReLU] * 2
    assert networks.value_net[0].out_features == 128


def test_paper_config_learns_and_resumes_exactly(tmp_path):
    # SMALL's 20 gradient steps and one update a round are too few to learn from.
    ensemble = PairConfig((32, 32), SGDConfig(passes=100, momentum=0.9, learning_rate=0.05))
    planning = replace(SMALL.planning, updates=8, target_kl=0.02, gamma=0.9)
    model = make_test_model(config=replace(SMALL, ensemble=ensemble, planning=planning)).learn(500)
    assert compute_final_error(model) < 0.5
    assert model.policy.log_std.min() >= -1 - 1e-6
    assert model.history["model/information_gain"].dropna().is_monotonic_increasing
    model.save(tmp_path / "run")
    assert have_equal_weights(MobILE.load(tmp_path / "run", Point()).learn(20), model.learn(20))


def test_paper_optimizer_accepts_sb3_kwargs_and_stays_in_evaluation_mode():
    planner = make_test_model(config=SMALL, planner_kwargs={"n_steps": 7}).learn(100)._run.learner.optimizer
    assert len(planner.generate_episodes()[1]) == 7 * 20 and not planner.policy.network.training


def test_relu_pair_disagrees_less_on_training_data():
    steps, pair = (
        collect_random_transitions(Point(), 600),
        ReluPair(2, UNIT_BOX, PairConfig(fit=SGDConfig(passes=200))),
    )
    pair.fit(steps)
    predicted, uncertainty = pair.predict(steps.states, steps.actions, steps.states)
    assert np.abs(predicted - steps.next_states).mean() < 0.02
    assert pair.predict(steps.states + 10, steps.actions, steps.states)[1].mean() > 3 * uncertainty.mean()


def test_stochastic_pair_samples_the_fitted_noise():
    steps = collect_random_transitions(Point(), 2000)
    pair = ReluPair(2, UNIT_BOX, PairConfig((8,), stochastic=True))
    pair.fit(replace(steps, next_states=np.random.normal(steps.next_states, 0.3).astype(np.float32)))
    sampled, _ = pair.predict(steps.states, steps.actions, steps.states)
    assert (sampled - steps.next_states).std() == pytest.approx(0.3, rel=0.1)


def test_bandwidth_and_the_cost_filter():
    # Of the 55 distances among 0, 1, ..., 10, ten are 1, so the 0.1 quantile is 1.
    expert = np.arange(11, dtype=np.float32)[:, None]
    discriminator = MMDDiscriminator(1, replace(PAPER.discriminator, features=20_000))
    discriminator.update(StatePairs(expert, expert), StatePairs(expert + 100, expert + 100))
    features = discriminator.compute_features(expert)
    assert features[0] @ features[1] == pytest.approx(np.exp(-0.5), abs=0.03)
    # At the expert's middle, minus the cost is the kernel's mean there, sqrt(2 pi) / 11.
    queries = np.float32([[5], [105]])
    assert discriminator.reward(StatePairs(queries, queries)) == pytest.approx([0.228, 0], abs=0.02)


def test_theory_bonus_keeps_its_ratio_to_the_cost():
    steps, weight = ImaginedSteps(None, None, None, np.array([0.5, 3.0])), TheoryBonus.weight(10)
    assert weight * TheoryBonus().reward(steps) / (1 - weight) == pytest.approx([5, 20])


def test_kl_limit_is_on_the_sum_over_actions():
    model = make_test_model(config=SMALL).learn(100)
    planner, states = model._run.learner.optimizer, torch.from_numpy(model.experience.states)
    before = planner.policy.network.get_distribution(planner.policy.scale(states)).distribution
    planner.take_policy_step()
    after = planner.policy.network.get_distribution(planner.policy.scale(states)).distribution
    divergence = torch.distributions.kl_divergence(after, before).sum(dim=1).mean()
    assert 0.3 * 0.03 < divergence < 1.2 * 0.03

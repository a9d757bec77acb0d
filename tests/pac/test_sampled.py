"""Simulators that can only be stepped."""

from dataclasses import replace
from pathlib import Path

import gymnasium as gym
import numpy as np
import pytest
import torch
from stable_baselines3 import A2C, DQN, PPO, SAC
from stable_baselines3.common.env_checker import check_env
from stable_baselines3.common.evaluation import evaluate_policy
from stable_baselines3.common.vec_env import VecNormalize

from benchmarks.pac import ferry
from benchmarks.pac.pendulum import make_pendulum
from examples.pac_continuous import Ferry, get_river_half, set_ferry_state
from sb3_mobile import MobILE, MobILEConfig, PlanningConfig, example_demonstrations
from sb3_mobile.data.transitions import Transitions
from sb3_mobile.dynamics.simulators.energy import fit_energy_weights
from sb3_mobile.pac import (
    EnsemblePAC,
    MixtureEnv,
    NetworkPolicy,
    PACPolicy,
    PACResult,
    SB3Planner,
    SimulatorMixture,
)

UNTRAINED = replace(ferry.PLANNER, steps=1, rounds=1)
MUJOCO = "HalfCheetah Hopper Walker2d Swimmer Ant Humanoid HumanoidStandup Reacher"
MUJOCO += " InvertedPendulum InvertedDoublePendulum"


def sample_steps(env, count):
    env.action_space.seed(0)
    observation, _ = env.reset(seed=3)
    for _ in range(count):
        action = env.action_space.sample()
        if action.dtype.kind == "f":
            action *= 0.3  # Walker2d hides the speeds that stronger actions reach.
        next_observation, _, terminated, truncated, _ = env.step(action)
        yield observation, action, next_observation
        observation = env.reset()[0] if terminated or truncated else next_observation


@pytest.mark.parametrize(
    "env_id",
    ["CartPole-v1", "Pendulum-v1", "Acrobot-v1", "MountainCar-v0", "MountainCarContinuous-v0"]
    + [f"{name}-v5" for name in MUJOCO.split()],
)
def test_ready_set_state_replays_real_steps(env_id):
    if env_id.endswith("v5"):
        pytest.importorskip("mujoco")
        if env_id not in gym.registry:
            pytest.skip("This gymnasium has no v5 tasks.")
    mixture, rng = SimulatorMixture([gym.make(env_id)]), np.random.default_rng(0)
    for observation, action, next_observation in sample_steps(gym.make(env_id), 4):
        np.testing.assert_allclose(
            mixture.step(observation, action, rng)[0], next_observation, rtol=1e-3, atol=1e-3
        )


def test_a_set_state_that_does_not_restore_the_state_is_refused():
    with pytest.raises(ValueError, match="does not restore simulator 0"):
        SimulatorMixture([make_pendulum(1)], set_state=lambda env, observation: None)
    with pytest.raises(ValueError, match="Pass set_state"):
        SimulatorMixture(ferry.make_ferry_simulators())


def test_the_energy_score_interpolates_and_tells_apart_mixtures_with_one_mean():
    outcomes, ones = np.tile([[-1.0], [0.0], [1.0]], (100, 1, 1)), np.ones((100, 1))
    between = fit_energy_weights(0.25 * ones, outcomes, outcomes, ones)
    np.testing.assert_allclose(between[:, 0], [0, 0.75, 0.25], atol=1e-3)
    either_end = fit_energy_weights(np.tile([[-1.0], [1.0]], (50, 1)), outcomes, outcomes, ones)
    np.testing.assert_allclose(either_end[:, 0], [0.5, 0, 0.5], atol=1e-3)


def test_as_dynamics_the_mixture_finds_a_mass_that_no_simulator_has():
    states, actions, next_states = map(np.array, zip(*sample_steps(make_pendulum(1.4), 100), strict=True))
    masses = np.array([0.6, 1, 2])
    mixture = SimulatorMixture([make_pendulum(mass) for mass in masses])
    _, initial_uncertainty = mixture.predict(states, actions)
    mixture.fit(Transitions(states, next_states, actions, np.zeros(100, bool), np.arange(100), states))
    assert 1 / (mixture.weights[:, 0] @ (1 / masses)) == pytest.approx(1.4, abs=0.02)
    predicted, uncertainty = mixture.predict(states[:1].repeat(500, 0), actions[:1].repeat(500, 0))
    np.testing.assert_allclose(predicted.mean(axis=0), next_states[0], atol=0.005)
    assert uncertainty.max() < initial_uncertainty.min() / 5


def test_mobile_plans_in_the_mixture_and_saves_its_weights(tmp_path):
    def mixture():
        return SimulatorMixture([make_pendulum(0.5), make_pendulum(2)])

    fitted, restored = mixture(), mixture()
    config = MobILEConfig(planning=PlanningConfig(updates=1, n_envs=8), cloning=None)
    model = MobILE(
        "Pendulum-v1", example_demonstrations("Pendulum-v1"), config=config, dynamics=fitted
    ).learn(50)
    np.testing.assert_allclose(fitted.weights[:, 0], [1 / 3, 2 / 3], atol=0.01)  # 1/m averages to 1
    model.save(tmp_path / "run")
    MobILE.load(tmp_path / "run", dynamics=restored)
    np.testing.assert_array_equal(restored.weights, fitted.weights)


def test_the_mixture_env_follows_each_regions_weights():
    mixture = SimulatorMixture(ferry.make_ferry_simulators([-1, 1]), set_ferry_state, get_river_half)
    check_env(MixtureEnv(SimulatorMixture([make_pendulum(1), make_pendulum(2)]), 5), warn=False)
    mixture.weights = np.array([[0.2, 1], [0.8, 0]])
    rng, still = np.random.default_rng(0), np.zeros(1, np.float32)
    for progress, mean_current in ((-1, 0.6), (0.5, -1)):
        offsets = [mixture.step(np.float32([progress, 0]), still, rng)[0][1] for _ in range(600)]
        assert np.mean(offsets) == pytest.approx(mean_current, abs=0.1)


def test_sb3_learns_the_ferry_from_ten_episodes_and_claims_no_more_than_it_measured(tmp_path):
    result = ferry.make_ferry_trainer(seed=0).learn(max_episodes=10)
    real_return, _ = evaluate_policy(result.policy, Ferry(*ferry.REAL_CURRENTS), warn=False)
    assert real_return > 9
    np.testing.assert_allclose(ferry.SIMULATED_CURRENTS @ result.weights, ferry.REAL_CURRENTS, atol=0.06)
    assert (result.status, result.gap_bound, result.n_episodes) == ("uncertified", np.inf, 9)
    assert result.value_bounds[0] < result.measured_return < result.value_bounds[1]
    result.save(tmp_path / "result")
    assert str(PACResult.load(tmp_path / "result")) == str(result)
    assert result.plot(tmp_path / "plot.png").axes[1].get_title() == "The policy's real value"


@pytest.mark.parametrize(
    ("target", "max_episodes", "status"), [(3, 500, "certified"), (10, 500, "uncertified"), (10, 4, "budget")]
)
def test_a_target_is_certified_only_when_real_returns_reach_it(target, max_episodes, status):
    result = ferry.make_ferry_trainer(planner=UNTRAINED, target_return=target, epsilon=2.8, seed=0).learn(
        max_episodes
    )
    assert result.status == status
    assert result.certified == (result.value_bounds[0] >= target - 2.8)
    assert result.n_episodes <= max_episodes


def test_resumed_run_trains_on_stored_episodes_and_evaluates_on_fresh_ones(tmp_path):
    keywords = {"planner": UNTRAINED, "seed": 0, "checkpoint": tmp_path / "episodes"}
    first, resumed = (ferry.make_ferry_trainer(**keywords).learn() for _ in range(2))
    assert resumed.evaluation_episode_count == 3
    assert resumed.n_episodes == first.n_episodes + resumed.evaluation_episode_count


class Square(torch.nn.Module):
    def forward(self, x):
        return x * x


@pytest.mark.parametrize(
    "build",
    [
        lambda env: PPO(
            "MlpPolicy",
            env,
            n_steps=8,
            batch_size=8,
            use_sde=True,
            policy_kwargs={"activation_fn": torch.nn.ELU},
        ),
        lambda env: A2C("MlpPolicy", VecNormalize(env), policy_kwargs={"net_arch": {"pi": [4], "vf": [4]}}),
        lambda env: SAC("MlpPolicy", env, buffer_size=100, policy_kwargs={"net_arch": [4]}),
    ],
)
def test_a_saved_policy_acts_as_the_algorithm_did(build, tmp_path):
    algorithm = SB3Planner(build).build_algorithm(SimulatorMixture([make_pendulum(1)]), 10, seed=0).learn(16)
    NetworkPolicy.from_algorithm(algorithm).save(tmp_path / "policy")
    observations = np.random.default_rng(0).uniform(-1, 1, (5, 3)).astype(np.float32)
    wrapper = algorithm.get_vec_normalize_env()
    expected, _ = algorithm.predict(
        wrapper.normalize_obs(observations) if wrapper else observations, deterministic=True
    )
    np.testing.assert_allclose(
        PACPolicy.load(tmp_path / "policy").predict(observations)[0], expected, atol=1e-5
    )


def test_version_1_files_open_whole():
    fixtures = Path(__file__).parents[1] / "fixtures"
    result = PACResult.load(fixtures / "pac_result_v1.npz")
    assert (result.n_episodes, result.measured_return) == (6, pytest.approx(-14.05, abs=0.01))
    for policy in (result.policy, PACPolicy.load(fixtures / "pac_policy_v1.npz")):
        # Stored episodes name the policy that they measure by its fingerprint.
        assert policy.compute_fingerprint() == "aaf55817c5a1d72a"
        assert policy.network.activation_fn is torch.nn.ReLU
        assert policy.predict(np.float32([1, 0, 2]))[0] == pytest.approx([0.005692], abs=1e-6)


def test_a_file_cannot_bring_its_own_class(tmp_path):
    planner = SB3Planner(
        DQN, {"buffer_size": 100, "policy_kwargs": {"activation_fn": Square}}, steps=1, rounds=1
    )
    trainer = EnsemblePAC(
        [gym.make("CartPole-v1")], gym.make("CartPole-v1"), 20, (0, 20), planner=planner, seed=0
    )
    policy = trainer.learn().policy
    policy.save(tmp_path / "policy")
    with pytest.raises(ValueError, match=r"built with .*Square"):
        PACPolicy.load(tmp_path / "policy")
    assert PACPolicy.load(tmp_path / "policy", [Square]).compute_fingerprint() == policy.compute_fingerprint()


@pytest.mark.parametrize(
    ("keywords", "message"),
    [
        ({"theta": 0.01}, "for tabular simulators"),
        ({"target_return": 11}, "outside return_range"),
        ({"planner": "PPO"}, "planner must be"),
    ],
)
def test_bad_input_gets_a_clear_error(keywords, message):
    with pytest.raises((ValueError, TypeError), match=message):
        ferry.make_ferry_trainer(**keywords)

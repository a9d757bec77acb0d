"""Interoperability with the imitation library."""

import subprocess
import sys

import numpy as np
import pytest
from stable_baselines3.common.vec_env import DummyVecEnv

from tests.toys import (
    HORIZON,
    QUICK,
    Point,
    compute_expert_action,
    compute_final_error,
    have_equal_weights,
    make_test_model,
    record_point_demos,
)

pytest.importorskip("imitation")

from imitation.algorithms.base import DemonstrationAlgorithm
from imitation.algorithms.bc import BC
from imitation.data import rollout
from imitation.data.types import Trajectory
from imitation.rewards.reward_wrapper import RewardVecEnvWrapper
from imitation.util import logger


def make_trajectories(act=compute_expert_action):
    return [Trajectory(episode, act(episode[:-1]), None, True) for episode in record_point_demos()]


def test_mobile_is_a_demonstration_algorithm(tmp_path):
    model = make_test_model(
        demos=make_trajectories(), config=QUICK, custom_logger=logger.configure(tmp_path, ["csv"])
    )
    assert isinstance(model, DemonstrationAlgorithm)
    model.train(400)
    assert "imitation/distance" in (tmp_path / "progress.csv").read_text()

    rng, env = np.random.default_rng(0), DummyVecEnv([Point])
    rollouts = rollout.rollout(model.policy, env, rollout.make_min_episodes(3), rng=rng, unwrap=False)
    assert rollout.rollout_stats(rollouts)["return_mean"] > -10

    rewarded = RewardVecEnvWrapper(env, model.reward_fn)
    returns = []
    for act in (compute_expert_action, lambda states: -compute_expert_action(states)):
        states, total = rewarded.reset(), 0
        for _ in range(HORIZON):
            states, rewards, *_ = rewarded.step(act(states))
            total += rewards[0]
        returns.append(total)
    assert returns[0] > 2 * returns[1]


def test_new_demonstrations_replace_the_old():
    model = make_test_model(demos=[-episode for episode in record_point_demos()], config=QUICK).learn(300)
    assert compute_final_error(model) > 2
    model.set_demonstrations(rollout.flatten_trajectories(make_trajectories()))
    assert compute_final_error(model.learn(1000)) < 0.4


def test_trajectory_actions_are_never_read():
    nan_action_demos = make_trajectories(lambda states: np.full_like(states, np.nan))
    assert have_equal_weights(make_test_model(demos=nan_action_demos).learn(80), make_test_model().learn(80))


def test_bc_policy_is_a_warm_start(tmp_path):
    env = Point()
    bc = BC(
        observation_space=env.observation_space,
        action_space=env.action_space,
        demonstrations=make_trajectories(),
        rng=np.random.default_rng(0),
        custom_logger=logger.configure(tmp_path, []),
    )
    bc.train(n_epochs=30, progress_bar=False)
    model = make_test_model(policy=bc.policy, config=QUICK)
    assert compute_final_error(model) == pytest.approx(compute_final_error(bc.policy), abs=1e-4)
    assert compute_final_error(model.learn(400)) < 0.3


def test_training_works_without_imitation():
    script = (
        "import sys; sys.modules['imitation'] = None; from tests.toys import make_test_model;"
        "print(make_test_model().learn(40).num_timesteps)"
    )
    assert subprocess.check_output([sys.executable, "-c", script], text=True).strip() == "40"

from dataclasses import replace
from pathlib import Path

import gymnasium as gym
import numpy as np
import pytest
from gymnasium import spaces
from stable_baselines3 import PPO, SAC

from sb3_mobile import MobILE, example_demonstrations, load_demonstrations
from sb3_mobile.rewards import MMDConfig
from sb3_mobile.tools.comparison.scoring import Evaluator
from tests.toys import (
    QUICK,
    Point,
    compute_final_error,
    have_equal_weights,
    make_test_model,
    random_log,
    record_point_demos,
)

PLANNING_ONLY = replace(QUICK, cloning=None)


@pytest.mark.parametrize(
    "space",
    [
        spaces.Box(np.float32([0, -0.01]), np.float32([1000, 0.03])),
        spaces.Box(-1, 1, (2, 1), np.float64),
        spaces.Discrete(9),
        spaces.MultiDiscrete([3, 3]),
    ],
    ids=str,
)
def test_each_action_space_is_learnt(space):
    assert compute_final_error(make_test_model(Point(space), config=QUICK).learn(400), Point(space)) < 0.3


@pytest.mark.parametrize(
    "kwargs",
    [
        {"config": PLANNING_ONLY},
        {"config": replace(PLANNING_ONLY, discriminator=MMDConfig())},
        {"config": replace(PLANNING_ONLY, discriminator=MMDConfig(step_size=0.3))},
        {"config": PLANNING_ONLY, "planner": PPO},
        {"config": PLANNING_ONLY, "planner": SAC},
        {"config": replace(QUICK, planning=replace(QUICK.planning, updates=0))},
    ],
    ids=["neural", "exact MMD", "ascent MMD", "PPO", "SAC", "cloning"],
)
def test_each_planner_and_cloning_learn_separately(kwargs):
    assert compute_final_error(make_test_model(**kwargs).learn(700)) < 0.4


@pytest.mark.parametrize(
    ("env_id", "steps", "min_return"),
    [("CartPole-v1", 1000, 450), ("Pendulum-v1", 1000, -260), ("Acrobot-v1", 1500, -110)],
)
def test_defaults_learn_classic_control(env_id, steps, min_return):
    acrobot = Path(__file__).parents[2] / "benchmarks/demos/Acrobot-v1.npz"
    model = MobILE(env_id, acrobot if env_id == "Acrobot-v1" else example_demonstrations(env_id)).learn(steps)
    assert (
        Evaluator(lambda: gym.make(env_id)).compute_mean_return(lambda b: model.predict(b)[0], 20)
        > min_return
    )


def test_only_the_observed_coordinates_are_matched():
    class TimeObservation(gym.ObservationWrapper):
        observation_space = spaces.Box(-np.inf, np.inf, (3,))

        def observation(self, position):
            return np.float32([self.env.age / 20, *position])

    demos = load_demonstrations(record_point_demos(), columns=[1, 0])
    model = make_test_model(TimeObservation(Point()), demos, QUICK, observed=[2, 1]).learn(800)
    assert compute_final_error(model, TimeObservation(Point())) < 0.1


def test_offline_learning_takes_no_real_steps():
    env = Point()
    model = make_test_model(env, config=QUICK)
    model.add_experience(*random_log(Point(), 500))
    assert compute_final_error(model.learn_offline(3)) < 0.3
    assert (env.actions, model.num_timesteps) == ([], 0)


def test_automatic_stop_matches_the_same_budget():
    model = make_test_model(config=QUICK).learn()
    assert (model.status, model.verdict) == ("converged", "converged")
    assert model.num_timesteps <= 4000 and compute_final_error(model) < 0.2
    assert have_equal_weights(model, make_test_model(config=QUICK).learn(model.num_timesteps))

import gymnasium as gym
import numpy as np
import pytest
from stable_baselines3 import PPO
from stable_baselines3.common.vec_env import DummyVecEnv

from sb3_mobile import assess_policy
from tests.toys import HORIZON, Point, compute_expert_action, record_plant_expert, record_point_demos

TANK, CAR = "sb3_mobile/Tank-v0", "sb3_mobile/Car-v0"


def test_controller_passes_without_a_reward():
    env = gym.wrappers.TransformReward(Point(), lambda _: np.nan)
    result = assess_policy(compute_expert_action, env, record_point_demos())
    assert (result.passed, result.episode_count, result.failure_reasons) == (True, 7, [])
    assert result.normalized_score == pytest.approx(1, abs=0.05)


@pytest.mark.parametrize("name", ["zero action", "untrained PPO"])
def test_unskilled_policy_scores_zero_in_two_episodes(name):
    policy = PPO("MlpPolicy", Point()) if "PPO" in name else lambda _: [0, 0]
    result = assess_policy(policy, Point(), record_point_demos())
    assert (result.passed, result.episode_count) == (False, 2)
    assert result.normalized_score == pytest.approx(0, abs=0.15)


def test_episode_count_and_baselines_are_optional():
    env = Point()
    result = assess_policy(compute_expert_action, env, record_point_demos(), 3, run_baselines=False)
    assert len(env.actions) == 3 * HORIZON
    assert not result.passed and "passing takes 7" in result.failure_reasons[0]


def test_vec_env_and_endless_env_are_assessed():
    for env in (DummyVecEnv([Point] * 3), Point(horizon=None)):
        assert assess_policy(compute_expert_action, env, record_point_demos()).passed


def test_recurrent_state_and_episode_starts_reach_the_policy():
    class OpenLoopPolicy:
        def predict(self, observations, state, episode_start, deterministic):
            positions = observations if episode_start[0] else state
            return compute_expert_action(positions), positions + 0.2 * compute_expert_action(positions)

    assert assess_policy(OpenLoopPolicy(), Point(), record_point_demos()).passed


@pytest.mark.parametrize(("gain", "expected"), [(60, True), (2, False)])
def test_tank_controller_is_judged_by_its_set_point_error(gain, expected):
    result = assess_policy(
        lambda state: 45 + gain * (state[1] - state[0]) / 4, TANK, record_plant_expert(TANK)
    )
    assert result.passed == expected


def test_car_that_cuts_the_corner_fails_on_its_path():
    env = gym.make(CAR)
    env.unwrapped.DETOUR_WIDTH = 0.8
    result = assess_policy(lambda _: env.unwrapped.compute_expert_action(), env, record_plant_expert(CAR, 20))
    assert not result.passed
    assert any("the path leaves" in reason and "coordinate 1" in reason for reason in result.failure_reasons)


@pytest.mark.parametrize(
    ("policy", "count", "error", "message"),
    [
        (3, None, TypeError, "must have SB3's predict"),
        (compute_expert_action, 0, ValueError, "n_eval_episodes"),
        (lambda _: [0, 0, 0], None, ValueError, "the env takes Box"),
        (lambda _: [np.nan, 0], None, FloatingPointError, "NaN"),
    ],
)
def test_invalid_arguments_are_named(policy, count, error, message):
    with pytest.raises(error, match=message):
        assess_policy(policy, Point(), record_point_demos(), count)

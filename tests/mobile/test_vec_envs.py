"""Terminal observations and time limits in each kind of VecEnv."""

import numpy as np
import pytest
from gymnasium.wrappers import TimeLimit
from stable_baselines3.common.vec_env import DummyVecEnv, SubprocVecEnv, VecMonitor

from sb3_mobile.data.time_limits import find_vec_env_time_limit
from tests.toys import Point, ReusedArrayObservation, have_equal_weights, make_test_model


def make_env():
    return ReusedArrayObservation(TimeLimit(TimeLimit(Point(horizon=None), 13), 500))


@pytest.mark.parametrize("is_monitored", [False, True])
@pytest.mark.parametrize(
    "make_vec_env",
    [DummyVecEnv, lambda factories: SubprocVecEnv(factories, "fork")],
    ids=["DummyVecEnv", "SubprocVecEnv"],
)
@pytest.mark.filterwarnings("ignore:.*fork.*:DeprecationWarning")
def test_reused_array_and_nested_time_limits(make_vec_env, is_monitored):
    env = make_vec_env([make_env] * 2)
    env, episode_lengths = VecMonitor(env) if is_monitored else env, []

    def record_episodes(local_variables, _):
        episode_lengths.extend(info["episode"]["l"] for info in local_variables["infos"] if "episode" in info)
        return True

    try:
        assert find_vec_env_time_limit(env) == 13
        steps = make_test_model(env).learn(60, record_episodes).experience
    finally:
        env.close()
    assert len(steps) == 60 and steps.ages.max() == 12
    assert np.allclose(steps.next_states, steps.states + 0.2 * steps.actions, atol=1e-6)
    assert episode_lengths == [13] * 4 * is_monitored


def test_vec_env_subclass_keeps_its_own_stepping():
    class ZeroActionVecEnv(DummyVecEnv):
        def step_async(self, actions):
            super().step_async(0 * actions)

    steps = make_test_model(ZeroActionVecEnv([Point])).learn(5).experience
    assert np.array_equal(steps.next_states, steps.states)


def test_set_env_continues_the_run_in_another_env():
    model, reference, env = make_test_model().learn(40), make_test_model().learn(40), Point()
    model.set_env(env)
    assert have_equal_weights(model.learn(40), reference.learn(40)) and len(env.actions) == 40
    model.set_env(DummyVecEnv([Point] * 3))
    assert (model.learn(10).num_timesteps, model.get_env().num_envs) == (89, 3)
    with pytest.raises(ValueError, match="spaces do not match"):
        model.set_env("Pendulum-v1")

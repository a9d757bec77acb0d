"""The acceptance test, the check of demonstrations and outlier repair, inside a training run."""

import io
from dataclasses import replace

import gymnasium as gym
import numpy as np
import pytest
from stable_baselines3.common.vec_env import DummyVecEnv

from sb3_mobile import MobILE, diagnose, example_demonstrations
from sb3_mobile.data.outliers import OutlierWarning
from tests.toys import (
    HORIZON,
    INSTANT,
    QUICK,
    Point,
    compute_final_error,
    have_equal_weights,
    make_test_model,
    random_log,
    record_episode,
    record_point_demos,
    replace_round_config,
)


def save_to_buffer(model):
    model.save(buffer := io.BytesIO())
    return buffer.getvalue()


@pytest.fixture(scope="module")
def converged_checkpoint():
    return save_to_buffer(make_test_model(config=QUICK).learn())


def load_model(checkpoint, env=None, **kwargs):
    return MobILE.load(io.BytesIO(checkpoint), Point() if env is None else env, **kwargs)


class ReversedPoint(Point):
    def push(self, action):
        return -super().push(action)


def test_convergence_requires_counted_and_stored_episodes(converged_checkpoint):
    model = load_model(converged_checkpoint)
    last_round, result = model.history.iloc[-1], model.assessment
    assert (model.status, result.passed, last_round["assessment/passed"]) == ("converged", True, 1)
    assert last_round["assessment/steps"] >= result.episode_count * HORIZON >= 8 * HORIZON
    assert len(model.experience) == model.num_timesteps and compute_final_error(model) < 0.2


def test_assess_policy_counts_its_steps(converged_checkpoint):
    model = load_model(converged_checkpoint, env := Point())
    step_count = model.num_timesteps
    assert model.assess_policy(10).passed
    assert len(env.actions) == model.num_timesteps - step_count == 10 * HORIZON
    assert len(model.experience) == model.num_timesteps


def test_failed_assessment_revokes_convergence(converged_checkpoint):
    model = load_model(converged_checkpoint, ReversedPoint())
    assert not model.assess_policy().passed
    assert (model.status, model.verdict) == ("unconfirmed", None)
    assert "It worked" not in " ".join(diagnose(model))


def test_earlier_pass_does_not_end_a_new_learn(converged_checkpoint):
    model = load_model(
        converged_checkpoint, ReversedPoint(), config=replace_round_config(QUICK, max_steps=100)
    )
    assert (model.learn().status, model.verdict) == ("cap", None)


def test_new_demonstrations_clear_the_status_and_keep_the_policy(converged_checkpoint):
    model = load_model(converged_checkpoint)
    model.set_demonstrations([-episode for episode in record_point_demos()])
    assert (model.status, model.verdict, model.assessment) == ("untrained", None, None)
    assert have_equal_weights(model, load_model(converged_checkpoint))


def test_unreachable_goal_never_converges():
    env = gym.wrappers.TransformAction(Point(), lambda action: action * np.float32([1, 0]), None)
    model = make_test_model(env, config=replace_round_config(QUICK, max_steps=800)).learn()
    assert model.status == "cap" and "coordinate 1" in " ".join(diagnose(model))


def test_demonstrations_of_random_actions_are_inconclusive():
    env = Point()
    demos = [np.array(record_episode(env, lambda _: env.action_space.sample(), seed)) for seed in range(20)]
    model = make_test_model(
        demos=demos, config=replace_round_config(INSTANT, schedule=((0, 200),), max_steps=4000)
    ).learn()
    assert model.status == "inconclusive" and "can't separate" in " ".join(diagnose(model))


@pytest.mark.parametrize(
    "make_model",
    [
        lambda: make_test_model(DummyVecEnv([Point] * 4), config=QUICK),
        lambda: make_test_model(Point(horizon=None), config=QUICK),
        lambda: make_test_model(config=replace(QUICK, select=False)),
    ],
    ids=["VecEnv", "endless episodes", "no selection"],
)
def test_other_setups_converge(make_model):
    model = make_model()
    model.config = replace_round_config(model.config, max_steps=4000)
    assert model.learn().status == "converged" and compute_final_error(model) < 0.2


def test_swapped_columns_end_the_run_after_one_round():
    demos = [episode[:, [1, 0, 2]] for episode in example_demonstrations("Pendulum-v1")]
    model = make_test_model(
        gym.make("Pendulum-v1"), demos, replace_round_config(INSTANT, schedule=((0, 500),))
    )
    for budget in (2000, None):
        with pytest.warns(UserWarning, match="swap coordinate 0 and coordinate 1"):
            assert (model.learn(budget).status, model.num_timesteps) == ("mismatch", 500)
    assert "swap coordinate 0" in diagnose(model)[0]
    unchecked = load_model(save_to_buffer(model), gym.make("Pendulum-v1"), check_units=False)
    assert unchecked.learn(10).status == "budget"
    model.set_demonstrations(example_demonstrations("Pendulum-v1"))
    assert model.learn(10).status == "budget"


def test_outlier_in_the_demonstrations_gives_the_clean_run():
    demos = record_point_demos()
    demos[2][18, 1] = 65535
    with pytest.warns(OutlierWarning, match="65535 in episode 2, row 18, column 1"):
        model = make_test_model(demos=demos, config=QUICK)
    assert model.demonstrations[2] == pytest.approx(record_point_demos()[2], abs=1e-5)
    assert model.learn().status == "converged"


@pytest.mark.parametrize("step", [50, 100, 250])
def test_outlier_from_the_env_is_replaced(step):
    class FaultySensor(gym.ObservationWrapper):
        def observation(self, state):
            is_faulty = len(self.env.actions) == step and self.env.age > 0
            return np.float32([-9999, state[1]]) if is_faulty else state

    with pytest.warns(
        OutlierWarning, match=f"Coordinate 0 is -9999 in the env's observation at real step {step}"
    ) as caught:
        model = make_test_model(FaultySensor(Point(horizon=21)), config=QUICK).learn(400)
    steps = model.experience
    assert len(caught) == 1 and np.abs([steps.states, steps.next_states, steps.previous_states]).max() < 10
    assert compute_final_error(model) < 0.3


def test_outlier_in_added_experience_is_replaced():
    observations, actions, next_observations, _ = random_log(Point(), 200)
    next_observations[30, 1] = observations[31, 1] = 999
    with pytest.warns(OutlierWarning, match="row 30 of the added experience"):
        (model := make_test_model()).add_experience(observations, actions, next_observations)
    assert np.abs([model.experience.states, model.experience.next_states]).max() < 10


def test_interrupted_episode_restarts_the_test(converged_checkpoint):
    model = load_model(converged_checkpoint, config=replace_round_config(QUICK, max_steps=3 * HORIZON + 5))
    assert len(model.learn()._run.evaluator.candidate.episodes) == 3
    assert load_model(save_to_buffer(model))._run.evaluator.candidate.episodes == []
    assert model.learn(1)._run.evaluator.candidate.episodes == []


def test_corrected_env_clears_a_mismatch():
    env = gym.make("Pendulum-v1")
    env.unwrapped.dt /= 2
    model = make_test_model(
        env, example_demonstrations("Pendulum-v1"), replace_round_config(INSTANT, schedule=((0, 400),))
    )
    with pytest.warns(UserWarning, match="time step is"):
        model.learn(800)
    model.set_env("Pendulum-v1")
    assert (model.learn(400).status, model.num_timesteps) == ("budget", 800)


def test_assessment_before_learning_preserves_the_warmup_round():
    model = make_test_model(env := Point())
    model.assess_policy()
    model.learn(40)
    assert np.std(env.actions[-40:]) > 0.4

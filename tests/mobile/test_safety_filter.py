import io

import numpy as np
import pytest
from gymnasium import spaces

from sb3_mobile import Demonstrations, MobILE, diagnose
from sb3_mobile.data.episodes import PolicyActionFunction, collect_episodes
from sb3_mobile.data.transitions import ActionSource
from tests.toys import (
    INSTANT,
    QUICK,
    Point,
    compute_expert_action,
    have_equal_weights,
    make_test_model,
    record_point_demos,
    replace_round_config,
)

# The expert walks to x = 1, so imitating it violates this.
MAX_X = 0.8


def return_to_origin(observation):
    return np.clip(-2 * observation, -1, 1)


@pytest.mark.parametrize("fallback_policy", [return_to_origin, None])
def test_real_steps_stay_inside_the_constraints(fallback_policy):
    demos = Demonstrations(tuple(record_point_demos()), names=("x", "y"))
    model = make_test_model(
        None, demos, QUICK, state_constraints={"x": (None, MAX_X)}, fallback_policy=fallback_policy
    )
    result, steps = model.learn(300).assess_policy(2), model.experience
    assert steps.next_states[:, 0].max() <= MAX_X
    assert make_test_model(config=QUICK).learn(200).experience.next_states[:, 0].max() > MAX_X
    assert (ActionSource.FALLBACK in steps.sources) == (fallback_policy is not None)
    assert model.history["safety/interventions"].iloc[-1] > 0 and not model.history["safety/violations"].any()
    assert not result.passed and "safety filter intervened" in " ".join(diagnose(model))


def test_episode_with_an_intervention_fails_the_assessment():
    trained = make_test_model(config=QUICK).learn(300)
    model = make_test_model(
        policy=trained, state_constraints={0: (-5, MAX_X)}, fallback_policy=return_to_origin
    )
    result = model.assess_policy(3)
    assert result.success_count == 0 and "In 3 of 3 episodes, the safety filter" in result.failure_reasons[0]


def test_stateful_fallback_sees_each_real_observation_once():
    observations = []

    def record_observation(observation):
        observations.append(observation.copy())
        return return_to_origin(observation)

    kwargs = {"policy": record_observation, "fallback_policy": record_observation}
    model = make_test_model(state_constraints=lambda states: states[:, 0] < MAX_X, **kwargs).learn(100)
    assert np.array_equal(observations, model.experience.states)


def test_function_replaces_the_random_warmup():
    steps = make_test_model(policy=compute_expert_action).learn(40).experience
    assert set(steps.sources) == {ActionSource.INITIAL_POLICY}
    assert np.abs(steps.actions - compute_expert_action(steps.states)).mean() < 0.3


def test_loading_never_drops_the_constraints():
    kwargs = {"state_constraints": lambda states: states[:, 0] < MAX_X, "fallback_policy": return_to_origin}
    model = make_test_model(**kwargs).learn(80)
    model.save(buffer := io.BytesIO())
    (without_env := MobILE.load(buffer)).save(copy := io.BytesIO())
    with pytest.raises(ValueError, match="loaded without its"):
        without_env.set_env(Point())
    with pytest.raises(ValueError, match=r"state_constraints=\.\.\., fallback_policy=\.\.\."):
        MobILE.load(copy, Point())
    assert have_equal_weights(MobILE.load(copy, Point(), **kwargs).learn(80), model.learn(80))


def test_action_change_is_limited_in_training_and_in_the_returned_policy():
    trained = make_test_model(config=QUICK).learn(100)
    for kwargs in ({}, {"policy": trained}):
        model = make_test_model(config=replace_round_config(INSTANT, max_action_change=0.1), **kwargs).learn(
            120
        )
        actions = [
            *model.experience.actions.reshape(-1, 20, 2),
            collect_episodes([Point()], PolicyActionFunction(model), 0)[0].actions,
        ]
        assert np.abs(np.diff(actions, axis=1, prepend=0)).max() == pytest.approx(0.1, abs=1e-5)


@pytest.mark.parametrize(
    ("kwargs", "message"),
    [
        ({"state_constraints": {"x": (0, 1)}}, "names 'x'; expected an index from 0 to 1"),
        ({"state_constraints": {0: (1, 0)}}, "expected low below high"),
        ({"state_constraints": {0: (np.nan, 1)}}, "expected low below high"),
        ({"state_constraints": {0: 1}}, r"expected \(low, high\)"),
        ({"state_constraints": lambda states: states[:, 0]}, "expected a boolean for each"),
        ({"fallback_policy": return_to_origin}, "pass those too"),
        (
            {"env": Point(spaces.Discrete(9)), "config": {"rounds": {"max_action_change": 1}}},
            "needs Box actions",
        ),
    ],
)
def test_invalid_constraints_are_refused_before_any_step(kwargs, message):
    env = kwargs.get("env", Point())
    with pytest.raises(ValueError, match=message):
        make_test_model(**kwargs | {"env": env}).learn(1)
    assert not env.actions


def compute_largest_change(model):
    return np.abs(np.diff(model.experience.actions[-20:], axis=0)).max()


def test_limits_survive_a_warm_start_and_a_partial_config():
    model = make_test_model(config=replace_round_config(INSTANT, max_action_change=0.1, max_noise=0.2)).learn(
        40
    )
    assert compute_largest_change(make_test_model(policy=model).learn(20)) <= 0.1 + 1e-6
    model.save(buffer := io.BytesIO())
    loaded = MobILE.load(buffer, Point(), config={"rounds": {"replay_size": 999}}).learn(20)
    assert compute_largest_change(loaded) <= 0.1 + 1e-6 and loaded.config.rounds.max_noise == 0.2
    with pytest.raises(ValueError, match="Pass them again"):
        make_test_model(policy=make_test_model(state_constraints={0: (-9, 9)}))


def test_other_limits_void_a_pass():
    model = make_test_model(config=replace_round_config(QUICK, max_action_change=2)).learn(300)
    assert model.assess_policy().passed
    model.save(buffer := io.BytesIO())
    assert MobILE.load(buffer).verdict == "converged"
    for kwargs in ({"config": {"rounds": {"max_action_change": 0.02}}}, {"state_constraints": {0: (0, 0.5)}}):
        assert MobILE.load(buffer, **kwargs).verdict is None
    make_test_model().save(buffer := io.BytesIO())
    with pytest.raises(ValueError, match="first max_action_change"):
        MobILE.load(buffer, config={"rounds": {"max_action_change": 1}})


def test_violation_fails_an_episode_that_the_filter_did_not_foresee(monkeypatch):
    trained = make_test_model(config=QUICK).learn(300)
    model = make_test_model(
        policy=trained, state_constraints={0: (-5, MAX_X)}, fallback_policy=return_to_origin
    )
    monkeypatch.setattr(model._run.safety_filter, "_predict_violations", lambda *_: np.zeros(1, bool))
    assert model.assess_policy(2).success_count == 0


def test_named_constraints_outlast_the_demonstrations_that_named_them():
    demos = Demonstrations(tuple(record_point_demos()), names=("x", "y"))
    model = make_test_model(demos=demos, state_constraints={"y": (None, 2)})
    model.set_demonstrations(record_point_demos())
    model.save(buffer := io.BytesIO())
    assert MobILE.load(buffer, Point()).has_constraints

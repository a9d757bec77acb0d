"""Custom components get the same training as the built-in ones, or a message that says why not."""

import io
import warnings
from dataclasses import replace

import gymnasium as gym
import numpy as np
import pytest
import torch
from sb3_contrib import TRPO

from sb3_mobile import MobILE, example_demonstrations
from sb3_mobile.dynamics import GaussianEnsemble, LearntTermination
from sb3_mobile.mobile.learner import SlowPlannerWarning
from sb3_mobile.mobile.scheduler import TrainingScheduler
from sb3_mobile.rewards import DisagreementBonus, NeuralDiscriminator
from tests.toys import (
    INSTANT,
    QUICK,
    UNIT_BOX,
    Point,
    compute_final_error,
    have_equal_weights,
    make_test_model,
)


class ExactDynamics:
    gain = 1.0

    def fit(self, replay):
        pass

    def predict(self, states, actions, previous_states):
        return self.gain * states + 0.2 * actions, np.zeros(len(states))


class DifferentiableDynamics(ExactDynamics):
    def predict_tensors(self, states, actions, previous_states):
        return states + 0.2 * actions, torch.zeros(len(states))


class ConstantReward:
    def __init__(self, value):
        self.value = value

    def update(self, *batches):
        pass

    def reward(self, steps):
        return np.full(len(steps), self.value)


def test_default_objects_give_the_same_run_as_none():
    def train_hopper(**components):
        return MobILE("Hopper-v5", example_demonstrations("Hopper-v5"), config=INSTANT, **components).learn(
            120
        )

    model = train_hopper(
        dynamics=GaussianEnsemble(11, gym.make("Hopper-v5").action_space, INSTANT.ensemble),
        termination=LearntTermination(11),
        bonus=DisagreementBonus(),
        discriminator=NeuralDiscriminator(11, INSTANT.discriminator),
        planner=type("CustomTRPO", (TRPO,), {}),
    )
    assert model.experience.terminated.any() and model.resolved_config.planning.pathwise
    assert have_equal_weights(model, train_hopper())


def test_select_changes_only_the_returned_policy():
    selected, latest = (
        make_test_model(config=replace(INSTANT, select=each)).learn(200) for each in (True, False)
    )
    assert np.array_equal(selected.experience.actions, latest.experience.actions)
    assert not have_equal_weights(selected, latest)


def test_differentiable_dynamics_learn_with_pathwise_gradients():
    with warnings.catch_warnings(action="error", category=SlowPlannerWarning):
        model = make_test_model(config=replace(QUICK, cloning=None), dynamics=DifferentiableDynamics())
    assert model.resolved_config.planning.pathwise and compute_final_error(model.learn(500)) < 0.3


class OverriddenBonus(DisagreementBonus):
    def reward(self, steps):
        return np.zeros(len(steps))


class CustomCollectionTRPO(TRPO):
    def collect_rollouts(self, *args, **kwargs):
        return super().collect_rollouts(*args, **kwargs)


@pytest.mark.parametrize(
    ("kwargs", "cause"),
    [
        ({"dynamics": ExactDynamics()}, "dynamics model has no predict_tensors"),
        ({"bonus": OverriddenBonus()}, "bonus has no reward_tensors"),
        ({"planner": CustomCollectionTRPO}, "overrides collect_rollouts"),
    ],
)
def test_sampled_returns_are_announced_once(kwargs, cause):
    with pytest.warns(SlowPlannerWarning, match=cause) as records:
        model = make_test_model(**kwargs).learn(80)
    assert [record.filename for record in records if record.category is SlowPlannerWarning][1:] == []
    assert not model.resolved_config.planning.pathwise and model.history["training/phase"][0] == "cloning"


@pytest.mark.filterwarnings("ignore::sb3_mobile.mobile.learner.SlowPlannerWarning")
@pytest.mark.parametrize(("name", "value"), [("bonus", 1.5), ("discriminator", -0.1)])
def test_reward_outside_its_range_is_rejected(name, value):
    with pytest.raises(ValueError, match=rf"The {name} returned rewards from {value} .* in \[0, 1\]"):
        make_test_model(**{name: ConstantReward(value)}).learn(40)


@pytest.mark.filterwarnings("ignore::sb3_mobile.mobile.learner.SlowPlannerWarning")
def test_diverging_dynamics_are_rejected():
    (dynamics := ExactDynamics()).gain = 10.0
    with pytest.raises(FloatingPointError, match="states diverged"):
        make_test_model(dynamics=dynamics).learn(40)


def test_subclass_of_the_ensemble_is_differentiated():
    dynamics = type("CustomEnsemble", (GaussianEnsemble,), {})(2, UNIT_BOX, QUICK.ensemble)
    model = make_test_model(config=QUICK, dynamics=dynamics)
    assert model.resolved_config.planning.pathwise and compute_final_error(model.learn(300)) < 0.3


def test_loaded_run_keeps_its_thresholds(monkeypatch):
    model = make_test_model().learn(40)
    model.save(buffer := io.BytesIO())
    model.learn(80)
    monkeypatch.setattr(TrainingScheduler, "INITIAL_ROUND_COUNT", 0)
    monkeypatch.setattr(GaussianEnsemble, "FOLD_COUNT", 2)
    assert have_equal_weights(MobILE.load(buffer, Point()).learn(80), model)


def test_unstable_states_beyond_a_termination_are_no_divergence():
    class UnstableDynamics(ExactDynamics):
        def predict_tensors(self, states, actions, previous_states):
            return 10 * states + actions, torch.zeros(len(states))

    model = make_test_model(
        dynamics=UnstableDynamics(), termination=lambda states: np.abs(states).max(axis=1) > 3
    )
    assert model.learn(40).status == "budget"


def test_latest_policy_is_not_called_converged_by_another_policys_pass():
    model = make_test_model(config=replace(QUICK, select=False)).learn(700)
    assert model._run.selector.accepted is not None
    assert model.verdict is None and not model.history["assessment/passed"].any()

import gymnasium as gym
import numpy as np
import pytest
from gymnasium import spaces

from sb3_mobile import MobILE
from sb3_mobile.data.transitions import Transitions
from sb3_mobile.dynamics import GaussianProcess, KernelizedRegulator, gaussian_kernel
from sb3_mobile.dynamics.regulator import compute_affine_features, compute_confidence_radius
from sb3_mobile.tasks.small import LinearSystem
from tests.toys import (
    INSTANT,
    UNIT_BOX,
    Point,
    collect_random_transitions,
    have_equal_weights,
    make_test_model,
)


def make_transitions(states, actions, next_states):
    return Transitions(
        states, next_states, actions, np.zeros(len(states), bool), np.arange(len(states)), states
    )


def test_radius_matches_proposition_10():
    logarithms = 3 * np.log(5) + 2 * np.log(4 / 0.1) + np.log(4) + 7
    assert compute_confidence_radius(
        0.5, 3, 2, 0.1, width=3, fit_count=2, log_det_ratio=7
    ) ** 2 == pytest.approx(36 + 2 * logarithms)


def test_ridge_regression_matches_worked_numbers():
    model = KernelizedRegulator(spaces.Box(-1, 1, (1,)), 0.1, 1, features=lambda rows: rows[:, 1:], ridge=2)
    model.fit(make_transitions(np.zeros((2, 1)), np.array([[1.0], [-1.0]]), np.array([[3.0], [-1.0]])))
    mean, width = model.mean_and_width(np.array([[10.0]]), np.array([[0.5]]))
    assert mean.item() == pytest.approx(10.5)  # Sigma = 4 and W = 4 / 4.
    assert width.item() == pytest.approx(compute_confidence_radius(0.1, 1, 2, 0.05, 1, 1, np.log(2)) * 0.25)


def test_gaussian_process_is_the_same_regression():
    steps = collect_random_transitions(gym.make("sb3_mobile/LinearSystem-v0"), 90)
    primal = KernelizedRegulator(UNIT_BOX, 0.01, 1)
    dual = GaussianProcess(
        UNIT_BOX, 0.01, 1, lambda a, b: compute_affine_features(a) @ compute_affine_features(b).T
    )
    for model in (primal, dual):
        model.fit(steps[:20])
    for one, other in zip(
        *(m.mean_and_width(steps.states, steps.actions) for m in (primal, dual)), strict=True
    ):
        assert one == pytest.approx(other, rel=1e-4, abs=1e-6)


def test_width_covers_the_true_error_at_the_stated_rate():
    """A run fails if any round's error exceeds its width. The data are dependent, as in a trajectory."""
    rng, failures, run_count, delta = np.random.default_rng(0), 0, 200, 0.05
    queries = rng.uniform(-1, 1, (200, 6))
    expected_states = queries[:, :4] + queries @ LinearSystem.W.T
    for _ in range(run_count):
        states, actions = [np.zeros(4)], rng.uniform(-1, 1, (100, 2))
        for action in actions:
            states.append(rng.normal(states[-1] + LinearSystem.W @ np.append(states[-1], action), 0.01))
        steps = make_transitions(np.array(states[:-1]), actions, np.array(states[1:]))
        model, is_violated = (
            KernelizedRegulator(UNIT_BOX, 0.01, np.linalg.norm(LinearSystem.W, 2), delta=delta),
            False,
        )
        for count in (3, 10, 30, 100):
            model.fit(steps[:count])
            means, widths = model.mean_and_width(queries[:, :4], queries[:, 4:])
            is_violated |= (np.linalg.norm(means - expected_states, axis=1) > widths).any()
        failures += is_violated
    assert failures <= delta * run_count
    assert np.median(widths) < 0.15


def test_run_with_a_gaussian_process_resumes_exactly(tmp_path):
    def make_dynamics():
        return GaussianProcess(UNIT_BOX, 0.01, 1, gaussian_kernel(3))

    model = make_test_model(config=INSTANT, dynamics=make_dynamics()).learn(40)
    model.save(tmp_path / "run")
    assert have_equal_weights(
        MobILE.load(tmp_path / "run", Point(), dynamics=make_dynamics()).learn(40), model.learn(40)
    )
    steps = model.experience
    assert model._run.learner.dynamics.component.mean_and_width(steps.states, steps.actions)[
        0
    ] == pytest.approx(steps.next_states, abs=0.02)

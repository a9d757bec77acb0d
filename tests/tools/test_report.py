import gymnasium as gym
import numpy as np
import pytest
from stable_baselines3.common.vec_env import DummyVecEnv

from sb3_mobile import Demonstrations, diagnose, example_demonstrations, plot_report
from sb3_mobile.tools.diagnosis import compute_coordinate_distances, get_recent_transitions
from sb3_mobile.tools.inspection import detect_anomalies
from tests.toys import HORIZON, QUICK, Point, make_test_model, record_point_demos


def test_passed_run_reports_its_score_and_interval():
    (finding,) = diagnose(make_test_model(config=QUICK).learn())
    assert finding.startswith("It worked") and "95% interval" in finding


def test_differing_coordinate_is_named():
    shifted = [episode + np.array([0, 50]) for episode in record_point_demos()]
    text = " ".join(diagnose(make_test_model(demos=shifted, check_units=False).learn(200)))
    assert "Not passed" in text and "coordinate 1" in text and "It worked" not in text


def test_early_termination_is_named():
    model = make_test_model(gym.make("CartPole-v1"), example_demonstrations("CartPole-v1")).learn(200)
    assert any("the episode terminates after" in finding for finding in diagnose(model))


def test_unassessed_policy_gets_no_verdict():
    assert diagnose(make_test_model(config=QUICK).learn(200))[0].startswith("Too early to tell")


def test_coordinate_distances_exclude_the_warmup_round():
    model = make_test_model(config=QUICK).learn(100)
    warmup_distances = compute_coordinate_distances(model)
    assert len(get_recent_transitions(model.learn(60))) == 60
    assert compute_coordinate_distances(model).max() < warmup_distances.min() / 3


@pytest.mark.parametrize("steps", [0, 10, 120])
def test_plot_report_takes_no_real_step(steps, tmp_path):
    env = Point()
    figure = plot_report(make_test_model(env).learn(steps), tmp_path / "report.png")
    assert len(figure.axes) == 4 + 2 and len(env.actions) == steps
    assert (tmp_path / "report.png").read_bytes().startswith(b"\x89PNG")


def test_vec_env_episodes_are_separated():
    steps = make_test_model(DummyVecEnv([Point] * 2)).learn(4 * HORIZON).experience
    step_indices, states = steps.paths()[1]
    assert step_indices.tolist() == list(range(HORIZON + 1))
    assert np.array_equal(states[1:], steps.next_states[1 : 2 * HORIZON : 2])


def test_anomalies_are_detected_and_clean_data_has_none():
    assert (
        detect_anomalies(example_demonstrations("Hopper-v5"))
        == detect_anomalies(example_demonstrations("Pendulum-v1"))
        == []
    )
    episodes = [np.c_[np.random.randn(200, 2), np.ones(200)].repeat(2, axis=0) for _ in range(3)]
    episodes[1][7, 1] = 65535
    anomalies = detect_anomalies(Demonstrations((*episodes, episodes[0], episodes[2][:20])))
    assert [text[:16] for text in anomalies] == [
        "Columns 2 never ",
        "Episodes 4 are f",
        "Episodes 3 are e",
        "Outliers in the ",
        "50% of the rows ",
    ]

from dataclasses import replace

import pytest
import torch

from sb3_mobile import AssessmentResult
from sb3_mobile.mobile.scheduler import RoundMeasurements
from sb3_mobile.mobile.selection import AssessedPolicy, PolicySelector
from sb3_mobile.mobile.stopping import StoppingCriterion
from sb3_mobile.planning.round_inputs import TrainingPhase
from sb3_mobile.rewards import DisagreementBonus
from tests.toys import INSTANT, make_test_model, record_point_demos

EMA = -1


def make_weights(value):
    return {"w": torch.tensor(float(value))}


def make_policy(value, score, passed=False):
    result = AssessmentResult(score, (0, 1), passed, [], 1, int(score >= 0.7))
    return AssessedPolicy(make_weights(value), 0, result)


def make_selector(scores):
    """A selector that has recorded policy k with `scores[k]`."""
    selector = PolicySelector(make_weights(EMA))
    for index, score in enumerate(scores):
        if selector.review_screening(policy := make_policy(index, score)):
            selector.review_test(policy)
    return selector


@pytest.mark.parametrize(("timestep", "expected"), [(1000, 6), (40_000, 3.5)])
def test_ema_rate_falls_in_a_long_run(timestep, expected):
    selector = PolicySelector(make_weights(1))
    selector.update_ema_weights(make_weights(11), timestep, replace=False)
    assert selector.get_selected_weights()["w"] == pytest.approx(expected)


@pytest.mark.parametrize(
    ("scores", "expected"),
    [
        ([], EMA),
        ([0.5, 0.55, 0.5], EMA),
        ([0.2, 0.9, 0.3], 1),
        ([0.9, 0.89, 0.3], 1),
        ([0.9, 0.3, 0.88, 0.88, 0.88], EMA),
    ],
)
def test_clear_decline_selects_the_best_earlier_policy(scores, expected):
    assert make_selector(scores).get_selected_weights()["w"] == expected


@pytest.mark.parametrize(
    ("earlier_scores", "score", "expected"),
    [
        ([0.5], 0.85, False),
        ([0.85], 0.86, True),
        ([], 0.98, False),
        ([0.2, 0.5], 0.98, True),
        ([0.6], 0.6, False),
    ],
)
def test_acceptance_test_waits_for_a_plateau_or_the_expert_level(earlier_scores, score, expected):
    assert make_selector(earlier_scores).review_screening(make_policy(9, score)) == expected


def test_accepted_policy_stays_until_a_better_one_passes_or_it_fails():
    selector = make_selector([])
    selector.review_test(make_policy(1, 0.9, passed=True))
    selector.review_test(make_policy(2, 0.95))
    selector.review_test(make_policy(3, 0.8, passed=True))
    assert (selector.get_selected_weights()["w"], selector.attempt_number) == (1, 2)
    selector.review_test(make_policy(4, 0.95, passed=True))
    assert selector.get_selected_weights()["w"] == 4
    selector.review_test(make_policy(4, 0.3))
    assert selector.accepted is None


@pytest.mark.parametrize(
    ("distances", "round_steps", "expected"),
    [
        ([1.0, 0.8, 0.6, 0.4, 0.3, 0.2], StoppingCriterion.MIN_STALL_STEPS, (False, False)),
        ([1.0] + [0.2] * 8, 1000, (True, False)),
        ([1.0] * 9, StoppingCriterion.MIN_STALL_STEPS // 8, (True, True)),
    ],
)
def test_plateau_and_stall_detection(distances, round_steps, expected):
    monitor = StoppingCriterion([round_steps * (k + 1) for k in range(len(distances))], distances)
    assert (monitor.detect_plateau(), monitor.detect_stall()) == expected


@pytest.mark.parametrize(
    ("distance", "successes", "expected"),
    [(0.4, [False, False], False), (0.5, [False, False], True), (0.5, [True, False], False)],
)
def test_cloning_is_insufficient_after_two_failed_policies_with_no_gain(distance, successes, expected):
    run = make_test_model().learn(40)._run
    run.scheduler.min_distance, measurements = 0.5, RoundMeasurements(0, distance, successes, 0)
    settings = run.scheduler.schedule_round(run.replay_buffer.transitions, run.learner.expert, measurements)
    assert (settings.phase is not TrainingPhase.CLONING) == expected


def test_cloning_phase_ends_once_cloning_plateaus_or_is_disabled():
    def list_planning_flags(**kwargs):
        return make_test_model(**kwargs).learn(200).history["imitation/planning_in_full"].tolist()

    unreachable_flags = list_planning_flags(
        demos=[episode + 50 for episode in record_point_demos()], check_units=False
    )
    assert unreachable_flags == sorted(unreachable_flags) and (
        unreachable_flags[0],
        unreachable_flags[-1],
    ) == (0, 1)
    assert all(list_planning_flags(config=replace(INSTANT, cloning=None)))
    assert list_planning_flags(bonus=DisagreementBonus()) == list_planning_flags()


def test_lucky_episode_does_not_keep_an_earlier_policy_selected():
    selector = make_selector([0.0, 0.6, 0.1, 0.1, 0.15])
    for expected_score in (0.6, 0.3):
        assert selector.get_unconfirmed_policy().score == pytest.approx(expected_score)
        selector.review_confirmation(make_policy(1, 0.0))
    assert selector.best.score == pytest.approx(0.2) and selector.get_unconfirmed_policy() is None
    selector.review_screening(make_policy(5, 0.15))
    assert selector.get_selected_weights()["w"] == EMA


def test_rising_scores_need_no_confirmation():
    assert make_selector([0.0, 0.1, 0.5]).get_unconfirmed_policy() is None

"""Episode scores on synthetic trajectories."""

import numpy as np
import pytest

from sb3_mobile import Demonstrations
from sb3_mobile.assessment.assessor import Assessor
from sb3_mobile.assessment.criteria import BaselineDeviations
from sb3_mobile.assessment.measurement import RANDOM, ZERO, ObservedEpisode, compute_horizon

STEP_COUNT = 100
PROGRESS = 1 - np.exp(-np.arange(STEP_COUNT + 1)[:, None] / 8)


def make_reach(rng, width=39, stuck_index=None):
    """Every coordinate moves from near 0 to 1, but for `stuck_index`."""
    start = rng.normal(0, 0.05, width)
    states = start + PROGRESS * (1 - start) + rng.normal(0, 0.003, (STEP_COUNT + 1, width))
    if stuck_index is not None:
        states[:, stuck_index] = start[stuck_index]
    return states


def make_tracking(rng, error=0.0):
    """A level moves to a set point that differs in every episode."""
    level, set_point = rng.uniform(20, 80, 2)
    return np.hstack([level + PROGRESS * (set_point + error - level), np.full_like(PROGRESS, set_point)])


def make_gait(rng, amplitude=1.0):
    phases = 0.5 * np.arange(STEP_COUNT + 1) + rng.uniform(0, 6)
    return amplitude * np.column_stack([np.sin(phases), np.cos(phases)])


def assess(
    make_demonstration,
    make_episode,
    convert=lambda states: states,
    terminated=False,
    demonstration_count=10,
    time_limit=STEP_COUNT,
):
    rng = np.random.default_rng(0)
    demos = Demonstrations(tuple(convert(make_demonstration(rng)) for _ in range(demonstration_count)))
    episodes = (ObservedEpisode(convert(make_episode(rng)), terminated) for _ in range(20))
    return Assessor(demos, None, time_limit).assess_episodes(episodes, None)


@pytest.mark.parametrize("make_episode", [make_reach, make_tracking, make_gait])
def test_expert_passes_in_seven_episodes(make_episode):
    result = assess(make_episode, make_episode)
    assert (result.passed, result.episode_count, result.failure_reasons) == (True, 7, [])
    assert result.confidence_interval[0] < result.normalized_score == pytest.approx(1, abs=0.05)


def test_one_wrong_coordinate_among_39_fails_in_two_episodes():
    result = assess(make_reach, lambda rng: make_reach(rng, stuck_index=12))
    assert (result.passed, result.episode_count) == (False, 2)
    assert "at the end of the episode, coordinate 12 " in result.failure_reasons[0]


def test_set_point_error_inside_the_demonstrated_range_fails():
    result = assess(make_tracking, lambda rng: make_tracking(rng, error=8))
    assert not result.passed
    assert any(
        "is 7.99" in reason and "for the same coordinate" in reason for reason in result.failure_reasons
    )


def test_smaller_gait_fails():
    result = assess(make_gait, lambda rng: make_gait(rng, amplitude=0.3))
    assert not result.passed and any("standard deviation" in reason for reason in result.failure_reasons)


def test_score_does_not_depend_on_units():
    def convert(states):
        return states * [1e-9, 1e6] + [0, 5.4e6]

    results = [assess(make_tracking, lambda rng: make_tracking(rng, 3), each) for each in (np.copy, convert)]
    assert 0.1 < results[0].normalized_score < 0.9
    assert results[0].normalized_score == pytest.approx(results[1].normalized_score)


def test_late_termination_fails_despite_a_high_score():
    result = assess(make_reach, lambda rng: make_reach(rng)[:96], terminated=True)
    assert not result.passed and result.normalized_score > 0.9
    assert "terminates after 95 steps" in result.failure_reasons[0]


def test_intermittent_failures_are_rejected():
    stuck_indices = iter([None, None, None, 3] * 5)
    result = assess(make_reach, lambda rng: make_reach(rng, stuck_index=next(stuck_indices)))
    assert (result.passed, result.success_count, result.episode_count) == (False, 6, 8)


def test_demonstrations_that_match_a_baseline_never_pass():
    rng = np.random.default_rng(0)
    walks = rng.normal(size=(30, STEP_COUNT + 1, 2)).cumsum(axis=1)
    assessor = Assessor(Demonstrations(tuple(walks[:10])), None, STEP_COUNT)
    for walk in walks[10:15]:
        assessor.add_baseline(RANDOM, ObservedEpisode(walk, False))
    result = assessor.assess_episodes((ObservedEpisode(walk, False) for walk in walks[15:]), 15)
    assert not result.passed and "can't separate" in result.failure_reasons[0]


def test_outlier_in_an_assessed_episode_is_ignored():
    def make_faulty_tracking(rng):
        states = make_tracking(rng)
        states[-1, 0] = 65535
        return states

    assert assess(make_tracking, make_faulty_tracking).passed


@pytest.mark.parametrize(
    ("step_count", "time_limit", "expected"),
    [(80, 500, 160), (80, 100, 100), (80, None, 160), (10**5, None, 2000)],
)
def test_horizon(step_count, time_limit, expected):
    assert compute_horizon([np.zeros((step_count + 1, 1))], time_limit) == expected


@pytest.mark.parametrize(
    ("step_count", "terminated", "offset", "expected"),
    [(45, True, 0, True), (200, False, 0, False), (45, True, 20, False)],
)
def test_goal_that_shows_only_in_termination(step_count, terminated, offset, expected):
    rng = np.random.default_rng(0)
    assessor = Assessor(Demonstrations(tuple(rng.normal(size=(40 + k, 2)) for k in range(10))), None, 200)
    assessor.add_baseline(RANDOM, ObservedEpisode(rng.normal(size=(201, 2)), False))
    episodes = rng.normal(size=(13, step_count + 1, 2))
    episodes[:, -4:] += offset
    assert (
        assessor.assess_episodes((ObservedEpisode(each, terminated) for each in episodes), None).passed
        == expected
    )


def make_bin_reach(rng, sign=1):
    """A one-hot goal selects one of four corners, so no single coordinate predicts the position."""
    goal = np.eye(4)[rng.integers(4)]
    corner = sign * goal @ [[1, 1], [1, -1], [-1, 1], [-1, -1]]
    return np.hstack([PROGRESS * [*corner, 1], np.tile(goal, (STEP_COUNT + 1, 1))])


def test_wrong_one_hot_goal_fails():
    assert assess(make_bin_reach, make_bin_reach, demonstration_count=30).passed
    assert not assess(make_bin_reach, lambda rng: make_bin_reach(rng, -1), demonstration_count=30).passed


def test_leaving_the_goal_at_the_end_fails():
    def make_departure(rng):
        states = make_tracking(rng)
        states[-8:, 0] += np.linspace(1, 20, 8)
        return states

    assert not assess(make_tracking, make_departure).passed


@pytest.mark.parametrize("time_limit", [None, 150])
def test_termination_before_equally_long_demonstrations_fails(time_limit):
    result = assess(make_reach, lambda rng: make_reach(rng)[:91], terminated=True, time_limit=time_limit)
    assert not result.passed and "terminates after 90 steps" in result.failure_reasons[0]


def test_change_of_an_always_constant_coordinate_fails():
    rng = np.random.default_rng(0)
    *episodes, spill = (np.hstack([make_tracking(rng), 0 * PROGRESS]) for _ in range(11))
    assessor = Assessor(Demonstrations(tuple(episodes)), None, STEP_COUNT)
    assessor.add_baseline(RANDOM, ObservedEpisode(spill[[0] * 50], False))
    spill[50:, 2] = 200
    (reason,) = assessor.assess_episodes([ObservedEpisode(spill, False)], 1).failure_reasons
    assert "coordinate 2 changes by 200" in reason


def test_skilled_zero_action_episode_is_repeated():
    rng = np.random.default_rng(0)
    assessor = Assessor(Demonstrations(tuple(make_tracking(rng) for _ in range(10))), None, STEP_COUNT)
    assessor.add_baseline(ZERO, ObservedEpisode(np.full((101, 2), 50.0), False))
    assert assessor.needs_zero_baseline
    for _ in range(2):
        assessor.add_baseline(ZERO, ObservedEpisode(np.full((101, 2), [20.0, 80.0]), False))
    assert not assessor.needs_zero_baseline and assessor.scorer.explain_inconclusive() is None


def make_landing(rng, contact_steps=slice(50, None), final_offset=0.0):
    """A height falls to 0, and a contact sensor bounces once before it holds."""
    contact = np.zeros_like(PROGRESS)
    contact[40:45] = contact[contact_steps] = 1
    heights = 1 - PROGRESS + rng.normal(0, 0.001, PROGRESS.shape)
    position = rng.normal(0, 1) + final_offset * (np.arange(STEP_COUNT + 1)[:, None] > 60)
    return np.hstack([heights, position, contact])


def test_bouncing_contact_that_is_lost_in_the_final_pose_passes():
    assert assess(make_landing, lambda rng: make_landing(rng, slice(50, 60))).passed


@pytest.mark.parametrize(
    "make_episode",
    [
        lambda rng: make_landing(rng, slice(50, 60), final_offset=2),
        lambda rng: make_landing(rng) * [1, 1, 0],
    ],
    ids=["lost in another pose", "never made"],
)
def test_missing_contact_fails(make_episode):
    result = assess(make_landing, make_episode)
    assert not result.passed and "coordinate 2" in result.failure_reasons[0]


def test_indicator_that_never_bounces_in_demonstrations_must_hold():
    result = assess(
        lambda rng: make_landing(rng, slice(40, None)), lambda rng: make_landing(rng, slice(40, 60))
    )
    assert not result.passed and "coordinate 2" in result.failure_reasons[0]


def test_baseline_is_extrapolated_to_further_starts_only():
    baseline = BaselineDeviations(np.array([1.0, 1, 1, 4, 0]), np.array([1.0, 2, 2, 1, 0]))
    assert baseline.extrapolate_to(np.array([3.0, 6, 1, 3, 3])).deviations.tolist() == [3, 3, 1, 4, 0]


def test_zero_action_episode_near_its_goal_does_not_tighten_the_tolerance():
    rng = np.random.default_rng(0)

    def make_approach(start, error=0.0):
        return np.asarray(start) + PROGRESS * (error - np.asarray(start))

    demos = Demonstrations(tuple(make_approach([1, 1], rng.normal(0, 0.005, 2)) for _ in range(10)))
    assessor = Assessor(demos, None, STEP_COUNT)
    assessor.add_baseline(ZERO, ObservedEpisode(np.full((101, 2), [0.15, 0.0]), False))
    outcomes = [
        assessor.score_episode(ObservedEpisode(make_approach([1, 1], [error, 0]), False)).is_success
        for error in (0.08, 0.6)
    ]
    assert outcomes == [True, False]


def test_set_point_beyond_the_demonstrated_ones_passes():
    rng = np.random.default_rng(0)

    def make_level(set_point):
        return np.hstack([20 + PROGRESS * (set_point - 20), np.full_like(PROGRESS, set_point)])

    assessor = Assessor(Demonstrations(tuple(map(make_level, rng.uniform(55, 65, 10)))), None, STEP_COUNT)
    assessor.add_baseline(ZERO, ObservedEpisode(np.hstack([20 - 20 * PROGRESS, 60 + 0 * PROGRESS]), False))
    assert assessor.score_episode(ObservedEpisode(make_level(80), False)).is_success

import pytest

from sb3_mobile.assessment.result import compute_mean_interval
from sb3_mobile.assessment.sequential import count_required_successes, has_passed, is_decided


def compute_pass_probability(success_rate, attempt_number=1, outcomes=()):
    if is_decided(outcomes, attempt_number):
        return float(has_passed(outcomes, attempt_number))
    return sum(
        probability * compute_pass_probability(success_rate, attempt_number, (*outcomes, outcome))
        for outcome, probability in ((True, success_rate), (False, 1 - success_rate))
    )


def test_required_successes_grow_with_failures_and_attempts():
    assert [count_required_successes(0, attempt) for attempt in (1, 2, 3, 8)] == [7, 9, 10, 13]
    assert count_required_successes(failure_count=1) == 11


def test_pass_probabilities_match_worked_numbers():
    assert compute_pass_probability(0.5) == pytest.approx(2**-7 + 7 * 2**-12)
    assert compute_pass_probability(0.5) < 0.01
    assert compute_pass_probability(0.95) == pytest.approx(0.95**7 + 7 * 0.05 * 0.95**11)
    assert sum(compute_pass_probability(0.5, attempt) for attempt in range(1, 200)) < 0.0165


def test_fixed_sample_needs_nine_successes_in_ten():
    assert has_passed([True] * 90 + [False] * 10)
    assert not has_passed([True] * 89 + [False] * 11)
    assert not has_passed([True] * 6)


def test_interval_is_clopper_pearson():
    assert compute_mean_interval(7, 7) == pytest.approx((0.025 ** (1 / 7), 1))
    assert compute_mean_interval(0, 2) == pytest.approx((0, 1 - 0.025**0.5))
    assert compute_mean_interval(5, 10) == pytest.approx((0.1871, 0.8129), abs=1e-4)

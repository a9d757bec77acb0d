"""The sequential test on episode outcomes. Its null hypothesis is a success rate of at most one half."""

import math
from collections.abc import Sequence

SIGNIFICANCE_LEVEL = 0.01
# Each failure must be offset by this many further successes: the fewest that keep the stated error rates.
SUCCESSES_PER_FAILURE = 4
MAX_FAILURE_FRACTION = 0.1


def count_required_successes(failure_count: int = 0, attempt_number: int = 1) -> int:
    """Attempt k is tested at SIGNIFICANCE_LEVEL / k**2, so all attempts sum to under 1.65 times the level."""
    return (
        math.ceil(math.log2(attempt_number**2 / SIGNIFICANCE_LEVEL)) + SUCCESSES_PER_FAILURE * failure_count
    )


def has_passed(successes: Sequence[bool], attempt_number: int = 1) -> bool:
    failure_count = len(successes) - sum(successes)
    return sum(successes) >= count_required_successes(
        failure_count, attempt_number
    ) and failure_count <= MAX_FAILURE_FRACTION * len(successes)


def is_decided(successes: Sequence[bool], attempt_number: int = 1, max_failure_count: int = 1) -> bool:
    """Return whether the test has passed, or has more than `max_failure_count` failures."""
    return len(successes) - sum(successes) > max_failure_count or has_passed(successes, attempt_number)

"""The result of an assessment."""

from collections import defaultdict
from collections.abc import Sequence
from dataclasses import dataclass

import numpy as np
from scipy.special import betaincinv

from sb3_mobile.assessment.scorer import EpisodeScore, EpisodeScorer
from sb3_mobile.assessment.sequential import count_required_successes, has_passed

CONFIDENCE_LEVEL = 0.95
MAX_REASON_COUNT = 4


@dataclass(frozen=True)
class AssessmentResult:
    normalized_score: float
    """0 for the better of random actions and the zero action, and 1 for a held-out demonstration."""
    confidence_interval: tuple[float, float]
    """A 95% interval for the mean of that score over all episodes."""
    passed: bool
    failure_reasons: list[str]
    """Why it did not pass, with the coordinates and the part of the episode. Empty if it passed."""
    episode_count: int
    success_count: int

    def __str__(self) -> str:
        low, high = self.confidence_interval
        summary = (
            f"{'Passed' if self.passed else 'Not passed'}: the score is {self.normalized_score:.2f} (95% "
            "interval "
            f"{low:.2f} to {high:.2f}), and {self.success_count} of {self.episode_count} episodes are like "
            "the expert's."
        )
        return "\n".join([summary, *self.failure_reasons])


def summarize_scores(
    scorer: EpisodeScorer, scores: Sequence[EpisodeScore], attempt_number: int = 1, screening_count: int = 0
) -> AssessmentResult:
    """:param screening_count: how many of the first `scores` selected the policy, and so can't test it"""
    successes = [score.is_success for score in scores]
    reasons = _describe_differences(scores)
    passed = has_passed(successes[screening_count:], attempt_number)
    if not passed and all(successes):
        required_count = screening_count + count_required_successes(0, attempt_number)
        reasons.append(
            f"No episode failed, but passing takes {required_count} and there are only {len(scores)}."
        )
    if inconclusive := scorer.explain_inconclusive():
        passed, reasons = False, [inconclusive]
    total = sum(score.score for score in scores)
    low, high = map(scorer.normalize_score, compute_mean_interval(total, len(scores)))
    mean = scorer.normalize_score(total / len(scores))
    return AssessmentResult(mean, (low, high), passed, [] if passed else reasons, len(scores), sum(successes))


def pool_results(first: AssessmentResult, second: AssessmentResult) -> AssessmentResult:
    """Combine two screenings of one policy. That is no acceptance test, so it does not pass."""
    results, counts = (first, second), (first.episode_count, second.episode_count)
    score = float(np.average([each.normalized_score for each in results], weights=counts))
    # The union of the two intervals is wider than the pooled episodes need, so it still covers.
    low, high = zip(*(each.confidence_interval for each in results), strict=True)
    reasons = first.failure_reasons if first.success_count < first.episode_count else second.failure_reasons
    success_count = first.success_count + second.success_count
    return AssessmentResult(score, (min(low), max(high)), False, reasons, sum(counts), success_count)


def compute_mean_interval(total: float, count: int) -> tuple[float, float]:
    """Clopper-Pearson's interval for the mean of `count` values in [0, 1] that sum to `total`.

    It allows for the largest variance that such values can have, since a few equal scores do not exclude an
    occasional failure.
    """
    tail = (1 - CONFIDENCE_LEVEL) / 2
    low = betaincinv(total, count - total + 1, tail) if total > 0 else 0
    high = betaincinv(total + 1, count - total, 1 - tail) if total < count else 1
    return float(low), float(high)


def _describe_differences(scores: Sequence[EpisodeScore]) -> list[str]:
    values = defaultdict(list)
    for score in scores:
        for difference in score.differences:
            values[difference.description].append(difference.value)
    commonest = sorted(values.items(), key=lambda item: -len(item[1]))[:MAX_REASON_COUNT]
    return [
        f"In {len(each)} of {len(scores)} episodes, {description.format(f'{np.mean(each):.4g}')}."
        for description, each in commonest
    ]

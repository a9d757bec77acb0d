"""Scores one episode with no reward: by its outcome, its tracking, its path and how it ends."""

from collections.abc import Iterator, Sequence
from dataclasses import dataclass

import numpy as np

from sb3_mobile.assessment.criteria import BaselineDeviations, FeatureCriterion, ScoringConfig
from sb3_mobile.assessment.deviations import MIN_EPISODES_FOR_RELATIONS, SEGMENT_COUNT
from sb3_mobile.assessment.measurement import STATIONARY, EpisodeMeter, Measurement, ObservedEpisode

# An assessment needs baselines that score under the first, and an expert that succeeds more than the second.
MAX_BASELINE_SCORE, MIN_EXPERT_SUCCESS_RATE = 0.5, 0.6
SETTLED_WINDOW_COUNT = 5
PART_DESCRIPTIONS = {
    "outcome": "at the end of the episode",
    "tracking": "over the whole episode",
    "moments": "in the last 30% of the episode",
}


@dataclass(frozen=True)
class Difference:
    loss: float
    description: str
    """A clause with `{}` for `value`, so that the same difference in several episodes can be averaged."""
    value: float


@dataclass(frozen=True)
class EpisodeScore:
    score: float
    """In [0, 1], before `EpisodeScorer.normalize_score`."""
    is_success: bool
    differences: tuple[Difference, ...]
    """Why it is no success, worst first."""


class EpisodeScorer:
    """:param labels: how messages name each of the demonstrations' columns"""

    def __init__(
        self, meter: EpisodeMeter, labels: Sequence[str], config: ScoringConfig | None = None
    ) -> None:
        self.meter, self.config = meter, config or ScoringConfig()
        self._labels = [label.replace("{", "{{").replace("}", "}}") for label in labels]
        self._criteria: dict[str, list[FeatureCriterion]] = {}
        for part in PART_DESCRIPTIONS:
            self._criteria[part] = list(self._select_criteria(part))
        # A feature that the expert holds throughout its last windows must still hold when the episode ends.
        outcomes = np.mean([each.outcome for each in meter.held_out], axis=0)
        self._is_settled = outcomes[-SETTLED_WINDOW_COUNT:].max(axis=0) < self.config.settled_deviation
        expert_offset = float(_compute_upper_bound([each.path.offset for each in meter.held_out]))
        self._max_path_offset = self.config.path_tolerance + self.config.path_tolerance_factor * expert_offset
        self._min_step_count = float(np.quantile(meter.expert_step_counts, 0.1))
        real_baselines = [each for name, each in meter.baselines.items() if name != STATIONARY]
        # Otherwise terminating is the goal, and a policy may reach it sooner than the expert.
        self._termination_is_failure = meter.min_safe_step_count > 0 or any(
            each.terminated and each.step_count < self._min_step_count / 2
            for episodes in real_baselines
            for each in episodes
        )
        self._termination_is_goal = False
        self._calibrate_scores()
        # A goal that no feature shows, such as a height on a swing, still shows in when episodes end.
        has_real_baseline = bool(real_baselines) and not any(
            e.terminated for each in real_baselines for e in each
        )
        expert_ends_early = np.ptp(meter.expert_step_counts) > 0 and not meter.expert_reaches_time_limit
        if has_real_baseline and expert_ends_early and self._baseline_score == MAX_BASELINE_SCORE:
            self._termination_is_goal = True
            self._calibrate_scores()

    def _calibrate_scores(self) -> None:
        held_out = list(map(self.score_measurement, self.meter.held_out))
        self._expert_score = float(np.mean([each.score for each in held_out]))
        self._expert_success_rate = float(np.mean([each.is_success for each in held_out]))
        self._baseline_scores = {
            name: float(np.mean([self.score_measurement(each).score for each in episodes]))
            for name, episodes in self.meter.baselines.items()
            if name != STATIONARY or len(self.meter.baselines) == 1
        }
        self._baseline_score = min(max(self._baseline_scores.values()), MAX_BASELINE_SCORE)

    def explain_inconclusive(self) -> str | None:
        """Return why no policy can pass, or None if the demonstrations separate good from bad."""
        name = max(self._baseline_scores, key=self._baseline_scores.__getitem__)
        if self.is_baseline_skilled(name):
            return (
                f"The demonstrations can't separate a good policy from a bad one: {name} "
                f"{'scores' if name == STATIONARY else 'gave episodes that score'} nearly as well. Record "
                "the coordinates that show the task's outcome, from starts where the expert has to act."
            )
        if self._expert_success_rate < MIN_EXPERT_SUCCESS_RATE:
            return (
                "The demonstrations can't separate a good policy from a bad one: only "
                f"{self._expert_success_rate:.0%} of them agree with the others. Record more, and leave out "
                "failures."
            )
        return None

    def is_baseline_skilled(self, name: str) -> bool:
        return self._baseline_scores[name] > MAX_BASELINE_SCORE

    def normalize_score(self, score: float) -> float:
        """Map `score` so that the better baseline has 0 and held-out demonstrations have 1."""
        return (score - self._baseline_score) / max(
            self._expert_score - self._baseline_score, 1 - MAX_BASELINE_SCORE
        )

    def score_episode(self, episode: ObservedEpisode) -> EpisodeScore:
        return self.score_measurement(self.meter.measure_episode(episode))

    def score_measurement(self, measurement: Measurement) -> EpisodeScore:
        differences = [
            *self._compare_features(measurement),
            *self._compare_path(measurement),
            *self._compare_ending(measurement),
            *self._compare_constants(measurement),
        ]
        score = max(0.0, 1 - max((each.loss for each in differences), default=0))
        threshold = self.config.success_threshold
        differences = sorted(
            (each for each in differences if 1 - each.loss < threshold), key=lambda each: -each.loss
        )
        step_count = measurement.step_count
        if measurement.terminated and self._termination_is_failure:
            survival = min(1.0, step_count / self._min_step_count)
            score *= survival
            if (survival < 1 and score < threshold) or step_count < self.meter.min_safe_step_count:
                expected = np.median(self.meter.expert_step_counts)
                description = (
                    f"the episode terminates after {{}} steps, and the demonstrations last {expected:.0f}"
                )
                differences.insert(0, Difference(1 - survival, description, step_count))
        return EpisodeScore(score, not differences, tuple(differences))

    def _select_criteria(self, part: str) -> Iterator[FeatureCriterion]:
        config, meter, expert = self.config, self.meter, self._compute_expert_bounds(part)
        is_valid = meter.features.is_valid
        min_deviations = np.maximum(config.min_separation * expert, config.min_deviation)
        if part == "moments":
            is_valid = np.ones_like(is_valid)
            is_valid[self._find_goal_dependent_means(expert)] = False
            min_deviations = np.maximum(config.min_moment_separation * expert, config.min_moment_deviation)
        expert_start = _average_deviations(meter.held_out, part).start
        baselines = {
            name: _average_deviations(episodes, part).extrapolate_to(expert_start)
            for name, episodes in meter.baselines.items()
        }
        full_miss = None
        if part == "outcome":
            # One real baseline can end near the expert by chance, in a coordinate that doesn't matter.
            real_deviations = [each.deviations for name, each in baselines.items() if name != STATIONARY]
            full_miss = np.max([expert, *real_deviations], axis=0)
        for baseline in baselines.values():
            if (is_separated := is_valid & (baseline.deviations > min_deviations)).any():
                yield FeatureCriterion(expert, baseline, full_miss, is_separated, config)

    def _find_goal_dependent_means(self, moment_bounds: np.ndarray) -> list[int]:
        """Find the coordinates whose mean repeats less closely than a relation that the outcome checks."""
        width = len(self._labels)
        return [
            int(index) - width
            for criterion in self._criteria["outcome"]
            for index, bound in zip(criterion.feature_indices, criterion.expert, strict=True)
            if index >= width and bound < moment_bounds[index - width]
        ]

    def _compute_expert_bounds(self, part: str) -> np.ndarray:
        return _compute_upper_bound([getattr(each, part)[-1] for each in self.meter.held_out])

    def _compare_features(self, measurement: Measurement) -> Iterator[Difference]:
        for part, criteria in self._criteria.items():
            deviations, differences = getattr(measurement, part), []
            if part == "outcome":
                deviations = np.where(self._is_settled, deviations[-1], deviations)
            for criterion in criteria:
                losses, positions = criterion.compute_losses(deviations, measurement.start[part])
                window = losses.argmin()  # The best window, since a gait's phase is arbitrary.
                differences.append((losses[window], window, criterion, positions[window]))
            if differences:
                loss, window, criterion, position = max(differences, key=lambda each: each[0])
                index = int(criterion.feature_indices[position])
                yield self._describe_feature(
                    float(loss), part, index, deviations[window, index], criterion.expert[position]
                )

    def _describe_feature(
        self, loss: float, part: str, index: int, deviation: float, tolerance: float
    ) -> Difference:
        is_second_half, column = divmod(index, len(self._labels))
        features, unit = self.meter.features, self.meter.scale[column]
        subject, reference = self._labels[column], "the expert's value"
        if part == "moments":
            subject = f"the {'standard deviation' if is_second_half else 'mean'} of {subject}"
        elif is_second_half:
            unit *= features.coordinate_factors[index]
            partner = self._labels[features.partner_indices[column]]
            reference = f"the expert's value for the same {partner}"
        description = (
            f"{PART_DESCRIPTIONS[part]}, {subject} is {{}} away from {reference}; "
            f"demonstrations are within {tolerance * unit:.3g}"
        )
        return Difference(loss, description, deviation * unit)

    def _compare_constants(self, measurement: Measurement) -> Iterator[Difference]:
        if (changes := measurement.constant_changes) is not None and changes.any():
            index = int(changes.argmax())
            description = (
                f"over the whole episode, {self._labels[index]} changes by {{}}; in demonstrations it never "
                "does"
            )
            yield Difference(self.config.critical_weight, description, changes[index])

    def _compare_ending(self, measurement: Measurement) -> Iterator[Difference]:
        if not self._termination_is_goal:
            return
        if not measurement.terminated and measurement.step_count >= self.meter.horizon:
            expected = np.median(self.meter.expert_step_counts)
            description = (
                f"the episode has not terminated after {{}} steps, and the demonstrations last {expected:.0f}"
            )
            yield Difference(1.0, description, measurement.step_count)
            return
        # A termination far from the expert's is a crash, not the goal.
        width = len(self._labels)
        expert = self._compute_expert_bounds("outcome")[:width]
        excess = measurement.outcome[-1, :width] - self.config.critical_separation * expert
        if excess[index := int(excess.argmax())] > self.config.min_deviation:
            yield self._describe_feature(1.0, "outcome", index, measurement.outcome[-1, index], expert[index])

    def _compare_path(self, measurement: Measurement) -> Iterator[Difference]:
        # Where a straight line is as good, the expert follows no route, and tracking covers any excursion.
        has_route = self.meter.shortcut_offset > self.config.path_tolerance
        if not has_route or len(self.meter.held_out) < MIN_EPISODES_FOR_RELATIONS:
            return
        offset, segment_index, column_index = measurement.path
        description = (
            f"from {segment_index / SEGMENT_COUNT:.0%} to {(segment_index + 1) / SEGMENT_COUNT:.0%} of the "
            "episode, the path leaves every demonstration's by {} standard deviations, mostly in "
            + self._labels[column_index]
        )
        # At the largest allowed offset, the score equals the success threshold.
        loss = offset / self._max_path_offset - self.config.success_threshold
        yield Difference(float(np.clip(loss, 0, self.config.critical_weight)), description, offset)


def _compute_upper_bound(samples: Sequence) -> np.ndarray:
    return np.mean(samples, axis=0) + np.std(samples, axis=0)


def _average_deviations(measurements: Sequence[Measurement], part: str) -> BaselineDeviations:
    return BaselineDeviations(
        np.mean([getattr(each, part)[-1] for each in measurements], axis=0),
        np.mean([each.start[part] for each in measurements], axis=0),
    )

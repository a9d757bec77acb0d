"""Whether this env can have produced the demonstrations, and if not, the likely correction.

A violation alone never refuses them, since a better expert reaches states where a learnt relation may not
hold. A specific correction must remove the violation, at the episodes' starts too.
"""

from collections.abc import Callable, Iterator, Sequence
from dataclasses import dataclass
from itertools import combinations

import numpy as np

from sb3_mobile.assessment.kinematics import KinematicRelation, fit_relations
from sb3_mobile.data.outliers import compute_value_range
from sb3_mobile.data.transitions import StatePairs

SAMPLE_COUNT, MIN_STEP_COUNT, START_STEP_COUNT = 1000, 100, 10
# Relative errors beyond a relation's own on real steps: a violation, and the most that a correction leaves.
VIOLATION_MARGIN, CORRECTION_MARGIN = 0.3, 0.1
# Gains within this factor are the same. A column that changes on under this fraction of steps is a setting.
GAIN_TOLERANCE, SETTING_FRACTION = 1.15, 0.05
# A relation that is approximate on real steps, as with a clipped velocity, can be off by a gain elsewhere.
GAIN_ERROR_FACTOR = 3
MIN_EPISODE_COUNT, RESET_COUNT, GAP_FACTOR = 5, 10, 10
UNIT_FACTORS = 10.0, 100.0, 1000.0, 180 / np.pi
MAX_LISTED_COUNT = 4


class MismatchWarning(UserWarning):
    """The env can't have produced the demonstrations."""


@dataclass(frozen=True)
class Correction:
    """Exchange the two `column_indices`, or multiply them all by `factor`."""

    column_indices: tuple[int, ...]
    factor: float | None = None

    def apply_to(self, rows: np.ndarray) -> np.ndarray:
        corrected, columns = rows.copy(), list(self.column_indices)
        corrected[..., columns] = (
            rows[..., columns[::-1]] if self.factor is None else rows[..., columns] * self.factor
        )
        return corrected

    def describe(self, labels: Sequence[str]) -> str:
        columns = " and ".join(labels[index] for index in self.column_indices)
        if self.factor is None:
            return f"swap {columns}"
        return (
            f"negate {columns}"
            if self.factor == -1
            else f"convert {columns} to the env's units (multiply by {self.factor:.3g})"
        )


def find_mismatch(
    episodes: Sequence[np.ndarray], real_steps: StatePairs, resets: np.ndarray, labels: Sequence[str]
) -> str | None:
    """Return why the env that took `real_steps` from `resets` can't have produced `episodes`, or None.

    :param labels: how messages name each column
    """
    if len(real_steps) < MIN_STEP_COUNT:
        return None
    # One common factor keeps squares finite at any scale, and changes no correction.
    magnitude = float(np.abs(real_steps.states).max()) or 1.0
    real = _sample_pairs([real_steps], magnitude)
    expert, starts = (
        _sample_pairs([StatePairs(each[:-1], each[1:])[:step_count] for each in episodes], magnitude)
        for step_count in (None, START_STEP_COUNT)
    )
    relations = fit_relations(real)
    mismatch = _find_transition_mismatch(relations, real, expert, starts, labels)
    # Other starts are no fault, so the resets count only if no real step has reached the expert's range.
    low, high = compute_value_range(episodes)
    is_disjoint = (real_steps.states.min(axis=0) > high) | (real_steps.states.max(axis=0) < low)
    if mismatch or not (len(resets) and is_disjoint.any()):
        return mismatch
    tolerated = [each for each in relations if not _is_violated(each, expert)]
    return find_reset_mismatch(
        episodes, resets, labels, lambda correction: _restores_relations(correction, [], tolerated, expert)
    )


def _find_transition_mismatch(
    relations: Sequence[KinematicRelation],
    real: StatePairs,
    expert: StatePairs,
    starts: StatePairs,
    labels: Sequence[str],
) -> str | None:
    violated = [each for each in relations if _is_violated(each, expert) and _is_violated(each, starts)]
    if not violated:
        swaps = _find_swapped_settings(real, expert)
        return _format_mismatch("a column that the env holds constant changes at every step", swaps, labels)
    # Noise and clipping can break other relations in a way that no correction mends.
    uncertain = [each for each in relations if each not in violated and not _is_satisfied(each, expert)]
    required = [each for each in relations if each not in uncertain]
    tolerated = [each for each in uncertain if not _is_violated(each, expert)]
    remedies = [
        correction.describe(labels)
        for correction in _propose_corrections(violated, expert)
        if _restores_relations(correction, required, tolerated, expert)
    ]
    if (ratio := _find_time_step_ratio(relations, violated, expert)) is not None:
        remedies.insert(0, f"resample them, since their time step is {ratio:.3g} times the env's")
    relation = violated[0]
    sources = " and ".join(labels[k] for k in (relation.source_index, relation.factor_index) if k is not None)
    evidence = (
        f"in the env, the change of {labels[relation.target_index]} follows from {sources}, and in them it "
        "does not"
    )
    return _format_mismatch(evidence, remedies, labels)


def find_reset_mismatch(
    episodes: Sequence[np.ndarray],
    resets: np.ndarray,
    labels: Sequence[str],
    is_plausible: Callable[[Correction], bool] = lambda _: True,
) -> str | None:
    """Return why the env whose reset observations are `resets` can't have produced `episodes`, or None.

    :param is_plausible: whether other evidence permits a correction
    """
    rows, starts = np.concatenate(episodes), np.array([episode[0] for episode in episodes])
    ranges, reset = np.ptp(rows, axis=0), np.median(resets, axis=0)
    gaps = np.maximum(rows.min(axis=0) - resets.max(axis=0), resets.min(axis=0) - rows.max(axis=0))
    # A few random goals can lie apart by chance, so one side must have enough samples to show its range.
    is_apart = (len(episodes) >= MIN_EPISODE_COUNT) & (gaps > GAP_FACTOR * ranges)
    is_apart |= (len(resets) >= RESET_COUNT) & (gaps > np.maximum(ranges, np.ptp(resets, axis=0)))
    suspects: list[int] = np.flatnonzero((ranges > 0) & is_apart).tolist()
    if not suspects:
        return None
    corrections = _list_swaps(suspects[:1], rows.shape[1])
    factors = [-1.0, *UNIT_FACTORS]
    # Shrinking a column would also match a reset near 0, as for a recording that begins at full speed.
    if len(resets) >= RESET_COUNT and (np.abs(reset) > np.ptp(resets, axis=0))[suspects].all():
        factors += [1 / factor for factor in UNIT_FACTORS]
    corrections += [Correction(tuple(suspects), factor) for factor in factors]

    def explains_reset(correction: Correction) -> bool:
        """Every column of every reset must match: one pair of values can do so by chance."""
        corrected = correction.apply_to(starts)
        margins = np.ptp(corrected, axis=0) + 0.05 * np.abs(correction.apply_to(ranges))
        is_unchanged = ~np.isin(np.arange(len(margins)), [*correction.column_indices, *suspects])
        margins += is_unchanged * (np.ptp(resets, axis=0) + ranges / 2)
        is_matched = np.abs(resets - np.median(corrected, axis=0)) <= margins
        return bool(is_matched[:, (ranges > 0) | ~is_unchanged].all()) and is_plausible(correction)

    column = suspects[0]
    evidence = (
        f"the env resets {labels[column]} to {reset[column]:.3g}, and in them it runs from "
        f"{rows[:, column].min():.3g} to {rows[:, column].max():.3g}"
    )
    return _format_mismatch(evidence, [each for each in corrections if explains_reset(each)], labels)


def _format_mismatch(
    evidence: str, remedies: Sequence[Correction | str], labels: Sequence[str]
) -> str | None:
    if not remedies:
        return None
    texts = [each if isinstance(each, str) else each.describe(labels) for each in remedies[:MAX_LISTED_COUNT]]
    return (
        f"This env can't have produced the demonstrations: {evidence}. The likely correction is to "
        f"{', or to '.join(texts)}. If they are right as they are, pass check_units=False."
    )


def _sample_pairs(batches: Sequence[StatePairs], magnitude: float) -> StatePairs:
    """In float64, since a step can be far smaller than a coordinate's offset."""
    pairs = StatePairs.join(batches)
    pairs = pairs[np.random.default_rng(0).permutation(len(pairs))[:SAMPLE_COUNT]]
    return StatePairs(*(each.astype(np.float64) / magnitude for each in (pairs.states, pairs.next_states)))


def _list_swaps(column_indices: Sequence[int], width: int) -> list[Correction]:
    pairs = {(min(k, other), max(k, other)) for k in column_indices for other in range(width) if other != k}
    return list(map(Correction, sorted(pairs)))


def _is_violated(relation: KinematicRelation, pairs: StatePairs) -> bool:
    return relation.compute_error(pairs) > relation.fit_error + VIOLATION_MARGIN


def _is_satisfied(relation: KinematicRelation, pairs: StatePairs) -> bool:
    return relation.compute_error(pairs) < relation.fit_error + CORRECTION_MARGIN


def _restores_relations(
    correction: Correction,
    required: Sequence[KinematicRelation],
    tolerated: Sequence[KinematicRelation],
    expert: StatePairs,
) -> bool:
    """Whether the corrected `expert` satisfies all of `required`, and violates none of `tolerated`."""
    corrected = StatePairs(correction.apply_to(expert.states), correction.apply_to(expert.next_states))
    # Moving a constant column into a violated relation would satisfy it as 0 = 0.
    is_satisfied = all(
        _is_satisfied(each, corrected)
        and (each.compute_changes(corrected)[0].any() or _is_satisfied(each, expert))
        for each in required
    )
    return is_satisfied and not any(_is_violated(each, corrected) for each in tolerated)


def _is_gain_significant(gain: float, relations: Sequence[KinematicRelation]) -> bool:
    """Whether `gain`, which all of `relations` show, is too far from 1 to be their own error."""
    fit_error = np.median([each.fit_error for each in relations]) / np.sqrt(len(relations))
    return bool(abs(np.log(gain)) > VIOLATION_MARGIN + GAIN_ERROR_FACTOR * fit_error)


def _estimate_unit_gain(relation: KinematicRelation, pairs: StatePairs) -> float | None:
    """Return the factor between the target's unit and the source's, if it is significant."""
    actual, predicted = relation.compute_changes(pairs)
    if relation.is_copy:
        actual = pairs.next_states[:, relation.target_index]
        predicted = pairs.states[:, relation.source_index]
    if not (actual.any() and predicted.any()):
        return None
    gain = float(np.abs(actual).sum() / np.abs(predicted).sum())
    return gain if _is_gain_significant(gain, [relation]) else None


def _propose_corrections(violated: Sequence[KinematicRelation], expert: StatePairs) -> Iterator[Correction]:
    suspects = sorted(violated[0].column_indices)
    yield from _list_swaps(suspects, expert.states.shape[1])
    gain = _estimate_unit_gain(violated[0], expert)
    targets, sources = (
        tuple(sorted({getattr(each, name) for each in violated})) for name in ("target_index", "source_index")
    )
    for columns in dict.fromkeys([*((k,) for k in suspects), targets, sources]):
        yield Correction(columns, -1.0)
        if gain is not None:
            yield from (Correction(columns, factor) for factor in (gain, 1 / gain))


def _find_time_step_ratio(
    relations: Sequence[KinematicRelation], violated: Sequence[KinematicRelation], expert: StatePairs
) -> float | None:
    """Another time step multiplies the change in every integral and copy by the same gain."""
    bounds = {
        each: gain_bounds
        for each in relations
        if (each.is_integral or each.is_copy) and (gain_bounds := each.compute_gain_bounds(expert))
    }
    if 2 * len(bounds) < len(violated):
        return None
    lows, highs = np.array(list(bounds.values())).T
    # Each relation counts with its bound nearest to 1, so that noise can't suggest a ratio.
    ratio = float(np.median(np.clip(1, lows, highs)))
    is_common = (lows < ratio * GAIN_TOLERANCE) & (ratio < highs * GAIN_TOLERANCE)
    return ratio if is_common.mean() > 0.7 and _is_gain_significant(ratio, list(bounds)) else None


def _find_swapped_settings(real: StatePairs, expert: StatePairs) -> list[Correction]:
    """Find pairs of a setting, such as a set point, and a measurement whose roles are exchanged."""
    real_rates, expert_rates = ((pairs.states != pairs.next_states).mean(axis=0) for pairs in (real, expert))
    differences = real_rates - expert_rates

    def is_explained(first: int, second: int) -> bool:
        """A saturated actuator is constant too, but always at one value, and in a range of its own."""
        setting, other = (first, second) if differences[first] > 0 else (second, first)
        values, real_values = expert.states[:, setting], real.states[:, other]
        is_overlapping = values.min() <= real_values.max() and real_values.min() <= values.max()
        return len(np.unique(values[values == expert.next_states[:, setting]])) > 2 and is_overlapping

    return [
        Correction((first, second))
        for first, second in combinations(np.flatnonzero(np.abs(differences) > 0.5).tolist(), 2)
        if differences[first] * differences[second] < 0
        and max(min(rates[[first, second]]) for rates in (real_rates, expert_rates)) < SETTING_FRACTION
        and is_explained(first, second)
    ]

"""A run's outcome and its likely causes, as text, computed without the reward."""

import numpy as np
from scipy.stats import wasserstein_distance

from sb3_mobile.data.transitions import Transitions
from sb3_mobile.mobile.algorithm import MobILE
from sb3_mobile.nets.layers import compute_std

RECENT_STEPS = 3000
MAX_EXPERT_ROWS = 20_000
# The benchmark tasks' models end well below this error, in standard deviations of a step's change.
MAX_MODEL_ERROR = 0.3
# Causes are suggested only below this score.
LOW_SCORE = 0.7
LOW_DEMONSTRATION_COUNT = 3


def diagnose(model: MobILE) -> list[str]:
    """The assessment's verdict, score, interval and reasons, then likely causes. It takes no real step."""
    run = model._run
    if run.demonstration_check.mismatch:
        return [run.demonstration_check.mismatch]
    result, latest = model.assessment, run.selector.latest
    if result is not None:
        summary, *reasons = str(result).splitlines()
        findings = [f"It worked. {summary}" if result.passed else summary, *reasons]
    elif latest is not None and (result := latest.result) is not None:
        introduction = (
            "The returned policy has not been assessed: assess_policy() or `sb3-mobile evaluate` does that. "
            f"This is the assessment of the policy from step {latest.timestep:,}."
        )
        findings = [introduction, *str(result).splitlines()]
    else:
        return [
            "Too early to tell: no policy has been assessed. assess_policy() or `sb3-mobile evaluate` does "
            "that."
        ]
    if model.has_constraints:
        findings.append(
            f"The safety filter intervened {run.safety_filter.intervention_count:,} times, and "
            f"{run.safety_filter.violation_count:,} real steps violated the constraints."
            " The policy itself has no filter."
        )
    if not result.passed and result.normalized_score < LOW_SCORE:
        findings += _list_likely_causes(model)
    return findings


def _list_likely_causes(model: MobILE) -> list[str]:
    run, history, causes = model._run, model.history, []
    if model.verdict == "stalled":
        causes.append(
            "Neither the score nor the imitation distance still improves, so more real steps alone are "
            "unlikely to help."
        )
    elif run.selector.is_improving() or not run.stopping.detect_plateau():
        causes.append("The policy is still improving, so more real steps should help.")
    if len(history) and (error := history.iloc[-1].get("model/error", 0)) > MAX_MODEL_ERROR:
        causes.append(
            f"The model predicts fresh steps poorly (error {error:.2f}). If that lasts, the env is noisy, or "
            "its observations leave out part of the state, such as a delayed action."
        )
    if (count := len(model.demonstrations)) <= LOW_DEMONSTRATION_COUNT:
        causes.append(f"The demonstrations, {count} in all, may not show the starts that the policy meets.")
    return causes


def get_recent_transitions(model: MobILE) -> Transitions:
    """The latest real steps, excluding the warm-up round once later steps exist."""
    return model.experience[-min(RECENT_STEPS, count_steps_after_warmup(model) or model.real_step_count) :]


def count_steps_after_warmup(model: MobILE) -> int:
    history = model.history
    return model.real_step_count - int(history["steps"][0]) if len(history) else 0


def compute_coordinate_distances(model: MobILE) -> np.ndarray:
    """For each recorded coordinate, the learner's Wasserstein distance to the expert, in expert stds."""
    encoder = model._run.learner.expert.encoder
    expert = np.concatenate(model.demonstrations.episodes)
    expert = encoder.normalize_rows(
        expert[np.random.default_rng(0).permutation(len(expert))[:MAX_EXPERT_ROWS]]
    )
    learner = encoder.normalize_rows(get_recent_transitions(model).next_states[:, model.observed])
    return np.array(
        [wasserstein_distance(*pair) for pair in zip(expert.T, learner.T, strict=True)]
    ) / compute_std(expert)

"""The assessment's error rates on the policies that `rounds` stored.

For each task, the constants are chosen on the stored episodes of the other tasks. Each of the task's policies
is then assessed on fresh episodes, against fresh baselines.

python -m benchmarks.generalization.error_rates --rounds-directory runs/rounds --output-file runs/rates.csv
"""

import pickle
from collections.abc import Callable
from dataclasses import replace
from pathlib import Path

import gymnasium as gym
import numpy as np
import pandas as pd
import torch
import tyro

from benchmarks.generalization.tasks import TASKS
from sb3_mobile import Demonstrations, assess_policy
from sb3_mobile.assessment.criteria import ScoringConfig
from sb3_mobile.assessment.episodes import BASELINE_STEP_COUNT
from sb3_mobile.assessment.measurement import RANDOM, ZERO, EpisodeMeter, ObservedEpisode
from sb3_mobile.assessment.scorer import EpisodeScorer
from sb3_mobile.assessment.sequential import count_required_successes

BAD_SCORE, MEDIOCRE_SCORE, GOOD_SCORE = 0.5, 0.8, 0.9
STORED_EPISODE_COUNT = 20
CANDIDATE_VALUES = {
    "success_threshold": (0.6, 0.65, 0.7, 0.75, 0.8),
    "min_separation": (1.5, 2.0, 2.5, 3.0),
    "min_deviation": (0.35, 0.5, 0.7),
    "min_moment_separation": (3.0, 5.0, 10.0),
    "min_moment_deviation": (0.1, 0.25, 0.5),
    "noise_factor": (2.0, 3.0, 4.0),
    "critical_separation": (3.0, 5.0, 10.0),
    "baseline_floor": (0.01, 0.03, 0.1),
    "expert_floor": (3.0, 10.0, 30.0),
    "precision_floor": (0.001, 0.003, 0.02),
    "max_feature_loss": (1.0, 1.5, 2.0),
    "settled_deviation": (0.05, 0.1, 0.2),
    "path_tolerance": (0.2, 0.3, 0.4),
    "path_tolerance_factor": (3.0, 5.0, 8.0),
}


def compute_pass_probability(success_rate: float) -> float:
    clean_count, longer_count = count_required_successes(0), count_required_successes(1)
    return success_rate**clean_count + clean_count * (1 - success_rate) * success_rate**longer_count


class StoredTask:
    """The measurements of one run's stored episodes, which can be scored under any constants."""

    def __init__(self, path: Path) -> None:
        material = pickle.loads(path.read_bytes())
        self.name, self.demos = (
            path.stem.rpartition("_")[0],
            Demonstrations(tuple(material["demonstrations"])),
        )
        time_limit, rounds = material["time_limit"], material["rounds"]

        def convert_episode(states: np.ndarray, step_count: int = time_limit) -> ObservedEpisode:
            return ObservedEpisode(states[: step_count + 1], len(states) - 1 < min(step_count, time_limit))

        random_episodes = material["baselines"]["random"]
        count = (
            np.searchsorted(np.cumsum([len(each) - 1 for each in random_episodes]), BASELINE_STEP_COUNT) + 1
        )
        baselines = {RANDOM: random_episodes[:count], ZERO: material["baselines"]["zero"][:1]}
        baselines = {
            k: [convert_episode(each, BASELINE_STEP_COUNT) for each in v] for k, v in baselines.items()
        }
        self.meter = EpisodeMeter(self.demos.episodes, baselines, time_limit)
        self.measurements = [
            [
                self.meter.measure_episode(convert_episode(states))
                for states, _ in record.pop("episodes")[:STORED_EPISODE_COUNT]
            ]
            for record in rounds.values()
        ]
        self.rounds, self._rows = rounds, {}

    def predict_results(self, config: ScoringConfig) -> np.ndarray:
        """Return rows of each policy's true score, assessed score and probability of passing."""
        if config not in self._rows:
            scorer, rows = EpisodeScorer(self.meter, [""] * self.demos.width, config), []
            for record, measurements in zip(self.rounds.values(), self.measurements, strict=True):
                scores = list(map(scorer.score_measurement, measurements))
                rate = 0 if scorer.explain_inconclusive() else np.mean([each.is_success for each in scores])
                score = scorer.normalize_score(np.mean([each.score for each in scores]))
                rows.append((record["score"], score, compute_pass_probability(rate)))
            self._rows[config] = np.array(rows)
        return self._rows[config]


def compute_objective(tasks: list[StoredTask], config: ScoringConfig) -> float:
    """A false pass weighs 25 times a false rejection."""
    true_scores, scores, passes = np.vstack([task.predict_results(config) for task in tasks]).T
    is_mediocre = (true_scores >= BAD_SCORE) & (true_scores < MEDIOCRE_SCORE)
    return (
        np.corrcoef(true_scores, scores)[0, 1]
        + 0.4 * passes[true_scores >= GOOD_SCORE].mean()
        - 0.25 * passes[is_mediocre].mean()
        - 10 * passes[true_scores < BAD_SCORE].mean()
    )


def select_config(tasks: list[StoredTask]) -> ScoringConfig:
    """Choose each constant on `tasks`, with the others at their defaults."""
    defaults = ScoringConfig()
    choices = {
        name: max(
            values, key=lambda value, name=name: compute_objective(tasks, replace(defaults, **{name: value}))
        )
        for name, values in CANDIDATE_VALUES.items()
    }
    return replace(defaults, **choices)


def make_controller(weights: dict, action_space: gym.Space) -> Callable[[np.ndarray], np.ndarray]:
    """The deterministic action of SB3's default MlpPolicy, without the overhead of its `predict`."""
    *hidden_layers, (matrix, bias) = (
        (weights[f"{name}.weight"].numpy(), weights[f"{name}.bias"].numpy())
        for name in ("mlp_extractor.policy_net.0", "mlp_extractor.policy_net.2", "action_net")
    )

    def predict_action(observation: np.ndarray) -> np.ndarray:
        features = observation.astype(np.float32)
        for hidden_matrix, hidden_bias in hidden_layers:
            features = np.tanh(hidden_matrix @ features + hidden_bias)
        outputs = matrix @ features + bias
        if isinstance(action_space, gym.spaces.Discrete):
            return outputs.argmax()
        return outputs.clip(action_space.low, action_space.high)

    return predict_action


def assess_rounds(task: StoredTask, config: ScoringConfig) -> list[dict]:
    env, rows = TASKS[task.name].make_env(), []
    for steps, record in task.rounds.items():
        controller = make_controller(record["weights"], env.action_space)
        result = assess_policy(controller, env, task.demos, seed=steps, scoring_config=config)
        rows.append(
            {
                "task": task.name,
                "steps": steps,
                "score": record["score"],
                "assessed_score": round(result.normalized_score, 3),
                "low": round(result.confidence_interval[0], 3),
                "high": round(result.confidence_interval[1], 3),
                "passed": result.passed,
                "episodes": result.episode_count,
            }
        )
    return rows


def summarize_results(results: pd.DataFrame) -> str:
    groups = pd.cut(results.score, [-np.inf, BAD_SCORE, MEDIOCRE_SCORE, GOOD_SCORE, np.inf], right=False)
    table = results.groupby(groups).agg(
        policies=("passed", "size"), passed=("passed", "sum"), episodes=("episodes", "median")
    )
    return f"{table}\nCorrelation: {results.score.corr(results.assessed_score):.3f}"


def run_benchmark(rounds_directory: Path, output_file: Path, shipped_constants: bool = False) -> None:
    """Append the rows of each task that `output_file` lacks.

    With `shipped_constants`, assess with the package's own constants, which have seen every task.
    """
    torch.set_num_threads(1)
    tasks = list(map(StoredTask, sorted(rounds_directory.glob("*.pkl"))))
    finished = set(pd.read_csv(output_file).task) if output_file.exists() else set()
    for task in tasks:
        if task.name not in finished:
            others = [other for other in tasks if other.name != task.name]
            rows = assess_rounds(task, ScoringConfig() if shipped_constants else select_config(others))
            pd.DataFrame(rows).to_csv(output_file, mode="a", header=not output_file.exists(), index=False)
    print(summarize_results(pd.read_csv(output_file)))


if __name__ == "__main__":
    tyro.cli(run_benchmark)

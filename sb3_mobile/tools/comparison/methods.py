"""What the runner can train: MobILE here, and the baselines in `baselines.py`."""

import copy
from dataclasses import dataclass, field
from typing import Any, Protocol

import numpy as np
from stable_baselines3.common.callbacks import BaseCallback

from sb3_mobile.mobile.algorithm import MobILE
from sb3_mobile.mobile.config import MobILEConfig, PlanningConfig
from sb3_mobile.tools.comparison.scoring import LearningCurve
from sb3_mobile.tools.comparison.task import Task

CURVE_POINT_COUNT = 10


class Method(Protocol):
    @property
    def name(self) -> str: ...

    def train(self, task: Task, seed: int, curve: LearningCurve) -> None:
        """Learn the task, adding to `curve` along the way. Exactly one row is `at_budget`."""


@dataclass(frozen=True)
class MobILEMethod:
    name: str = "MobILE"
    kwargs: dict[str, Any] = field(default_factory=dict)
    """For the constructor."""
    experience: tuple[np.ndarray, ...] = ()
    """Arguments for `add_experience`, if any."""
    stop_seeds: int = 0
    """Seeds below this also continue until a plain `learn()` would stop."""

    def train(self, task: Task, seed: int, curve: LearningCurve) -> None:
        model = MobILE(
            task.make_env(), task.demos, seed=seed, observed=task.observed, **copy.deepcopy(self.kwargs)
        )
        if self.experience:
            model.add_experience(*self.experience)
        scorer = _ScoringCallback(curve, measure_stop=seed < self.stop_seeds or task.steps is None)
        if task.steps and not scorer.is_stop_pending:
            model.learn(task.steps, scorer)
            curve.add_point(model, model.num_timesteps, True, "", **scorer.get_extra_columns())
        else:
            model.learn(2 * max(task.steps or 0, model.config.rounds.max_steps), scorer)


CLONING_ALONE = MobILEMethod("cloning alone", {"config": MobILEConfig(planning=PlanningConfig(updates=0))})


class _ScoringCallback(BaseCallback):
    """Scores the policy between rounds, and ends the run once every measurement is taken.

    Rounds do not depend on the budget, so the policy after n steps is the one that `learn(n)` returns, and
    the policy at the first verdict is the one that a plain `learn()` returns. One run measures both.
    """

    model: Any

    def __init__(self, curve: LearningCurve, measure_stop: bool) -> None:
        super().__init__()
        self.curve, self.is_stop_pending, self.is_budget_pending = curve, measure_stop, True
        self._last_scored_step, self._cumulative_reward = 0, 0.0

    def _on_rollout_start(self) -> None:
        steps, budget = self.model.num_timesteps, self.curve.task.steps
        at_step_limit = steps >= self.model.config.rounds.max_steps
        stop = (self.model.verdict or ("cap" if at_step_limit else "")) if self.is_stop_pending else ""
        at_budget = self.is_budget_pending and (bool(stop) if budget is None else steps >= budget)
        is_due = (
            steps - self._last_scored_step >= min(max(budget or 0, steps) / CURVE_POINT_COUNT, steps / 2) > 0
        )
        if at_budget or stop or is_due:
            self.curve.add_point(self.model, steps, at_budget, stop, **self.get_extra_columns())
            self._last_scored_step = steps
        self.is_budget_pending &= not at_budget
        self.is_stop_pending &= not stop

    def get_extra_columns(self) -> dict[str, float]:
        """The latest bonus, and the sum of the rewards of all the real steps."""
        return {
            "bonus": self.model.history.iloc[-1].get("model/bonus", np.nan),
            "earned": self._cumulative_reward,
        }

    def _on_step(self) -> bool:
        self._cumulative_reward += float(self.locals["rewards"].sum())
        return self.is_budget_pending or self.is_stop_pending

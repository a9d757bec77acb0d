"""Algorithm 1 of Modi, Jiang, Tewari and Singh (2020), with corrected constants."""

from dataclasses import replace
from math import ceil, log, sqrt
from typing import NamedTuple

import numpy as np

from sb3_mobile.pac.policy import TablePolicy
from sb3_mobile.pac.real_system import RealSystem
from sb3_mobile.pac.result import PACResult, Rounds
from sb3_mobile.pac.settings import Settings, check_count, check_number
from sb3_mobile.pac.tabular.branch_and_bound import BranchAndBound, Effort
from sb3_mobile.pac.tabular.claims import (
    describe_model_assumptions,
    mark_certified,
    remove_claims,
    withhold_vacuous_certificate,
)
from sb3_mobile.pac.tabular.counting import collect_statistics, get_labeled_episodes
from sb3_mobile.pac.tabular.mdp import Plan
from sb3_mobile.pac.tabular.model_class import ModelClass
from sb3_mobile.pac.tabular.polytope import Polytope


class PaperBudget(NamedTuple):
    T: int
    """The most cuts."""
    n: int
    """Episodes for each cut."""
    n_eval: int
    """Episodes for each evaluation."""
    total: int
    """T cuts and T + 1 evaluations."""


def paper_budget(d: int, K: int, horizon: int, epsilon: float = 0.1, delta: float = 0.05) -> PaperBudget:
    """The real episodes that Algorithm 1 may need, for d features, K simulators and returns in [0, 1]."""
    for name, count in (("d", d), ("K", K), ("horizon", horizon)):
        check_count(name, count)
    check_number("epsilon, as a fraction of the range of returns,", epsilon, 0, 1)
    check_number("delta", delta, 0, 1)
    T = ceil(d * K * log(6 * sqrt(2) * d * K * horizon / epsilon) / log(5 / 3))
    n = ceil(1800 * d**2 * K * horizon**2 / epsilon**2 * log(8 * d * K * T / delta))
    n_eval = ceil(8 / epsilon**2 * log(4 * (T + 1) / delta))
    return PaperBudget(T, n, n_eval, T * n + (T + 1) * n_eval)


class PaperRun:
    def __init__(self, models: ModelClass, real: RealSystem, settings: Settings) -> None:
        """`models` must be joint, since each cut couples all regions."""
        self.models, self.real, self.settings = models, real, settings
        K, d = models.shape
        self.budget = paper_budget(
            d, K, settings.horizon, settings.epsilon / settings.value_range, settings.delta
        )
        self.tolerance = settings.epsilon + (3 * sqrt(d * K) + 2) * settings.allowance
        self.stop_margin = 3 * settings.epsilon / 4 + (3 * sqrt(d * K) + 1) * settings.allowance
        self.cut_width = settings.epsilon / (12 * sqrt(d * K)) + settings.allowance / 2
        if self.tolerance >= settings.value_range:
            raise ValueError(
                f'With theta={settings.theta}, method="paper" allows a loss of {self.tolerance:.3g}, '
                'which is the whole range of returns. Lower theta, or use method="value".'
            )
        self.branch_and_bound = BranchAndBound(models, settings.max_cells)

    def check_affordable(self, max_episodes: int) -> None:
        if max(self.budget.n, len(self.real)) + self.budget.n_eval > max_episodes:
            raise ValueError(
                f'method="paper" needs {self.budget.n + self.budget.n_eval:,} real episodes for one '
                f"iteration, and up to {self.budget.total:,} in all, but max_episodes is "
                f"{max_episodes:,}. Leave `method` out to use the practical mode."
            )

    def run_iterations(self, max_episodes: int) -> Rounds:
        """Yield the state of the run before each cut, and return its result."""
        ensemble, (block,), (version_space,) = (
            self.models.ensemble,
            self.models.blocks,
            self.models.make_initial_polytopes(),
        )
        for t in range(self.budget.T + 1):
            weights, plan = self._find_optimistic_model(version_space)
            policy = ensemble.build_policy(plan.actions)
            v_hat = collect_statistics(
                self.real, ensemble, policy, self.budget.n_eval, self._describe_purpose("evaluation", t)
            ).mean_return
            passes_stop_test = plan.value - v_hat <= self.stop_margin
            result = self._build_result(version_space, weights, plan, policy, v_hat, passes_stop_test)
            if passes_stop_test and result.gap_bound <= self.tolerance:
                return withhold_vacuous_certificate(mark_certified(result), self.models.build_mdp(weights))
            if t == self.budget.T:
                break
            purpose = self._describe_purpose("cut", t)
            stored = len(get_labeled_episodes(self.real, policy, purpose, fresh_only=False))
            if len(self.real) - stored + self.budget.n + self.budget.n_eval > max_episodes:
                return replace(
                    result, status="budget", reason="max_episodes leaves no room for another iteration"
                )
            yield result

            statistics = collect_statistics(
                self.real, ensemble, policy, self.budget.n, purpose, fresh_only=False
            )
            z_hat = block.flatten_weights(self.models.compute_measurement(statistics.visits, plan.values))
            y_hat = statistics.mean_return + float((statistics.arrivals * plan.values[1:]).sum())
            version_space = version_space.cut(z_hat, y_hat + self.cut_width).cut(
                -z_hat, self.cut_width - y_hat
            )
            result = replace(result, n_episodes=len(self.real))
            if version_space.is_empty:
                reason = "the version space is empty. Add a simulator, refine the features or raise theta"
                return replace(
                    remove_claims(result, self.settings),
                    status="misfit",
                    reason=reason,
                    predicted_return=None,
                )
            if abs(y_hat - z_hat @ block.flatten_weights(weights)) <= self.cut_width and passes_stop_test:
                reason = (
                    "the paper's test passed, but max_cells is too few to show that the model was optimistic"
                )
                return replace(result, status="uncertified", reason=reason)
        return replace(result, status="uncertified", reason="the paper's limit on iterations was reached")

    def _describe_purpose(self, kind: str, t: int) -> str:
        return f"{kind} {t} of {self.models.shape}"

    def _find_optimistic_model(self, version_space: Polytope) -> tuple[np.ndarray, Plan]:
        """A search for argmax v_W: Frank-Wolfe from the center, and from the extremes of each weight."""
        vertices = version_space.vertices
        starts = [vertices.mean(axis=0), *vertices[np.unique(vertices.argmax(axis=0))]]
        best_starts = sorted(starts, key=lambda point: -self._compute_plan(point).value)[:3]
        best = max(
            (self._run_frank_wolfe(point, vertices) for point in best_starts),
            key=lambda p: self._compute_plan(p).value,
        )
        return self.models.assemble_weights([best]), self._compute_plan(best)

    def _run_frank_wolfe(self, point: np.ndarray, vertices: np.ndarray) -> np.ndarray:
        plan = self._compute_plan(point)
        for _ in range(10):
            visits = self.models.build_mdp(self.models.assemble_weights([point])).compute_occupancy(
                plan.actions
            )
            gradient = self.models.blocks[0].flatten_weights(
                self.models.compute_measurement(visits, plan.values)
            )
            corner = vertices[(vertices @ gradient).argmax()]
            for step in (1, 0.5, 0.2):
                moved = point + step * (corner - point)
                if (
                    moved_plan := self._compute_plan(moved)
                ).value > plan.value + 1e-4 * self.settings.epsilon:
                    point, plan = moved, moved_plan
                    break
            else:
                break
        return point

    def _compute_plan(self, point: np.ndarray) -> Plan:
        return self.models.compute_plan(self.models.assemble_weights([point]))

    def _build_result(
        self,
        space: Polytope,
        weights: np.ndarray,
        plan: Plan,
        policy: TablePolicy,
        v_hat: float,
        passes_stop_test: bool,
    ) -> PACResult:
        # The search may miss the best model, so the claim rests on a bound over the whole version space.
        settings, (low, high) = self.settings, self.settings.return_range
        lower, upper = max(low, v_hat - settings.epsilon / 4), min(high, v_hat + settings.epsilon / 4)
        effort: Effort = "adaptive" if passes_stop_test else "minimal"
        bound = self.branch_and_bound.compute_bound(
            [space], weights, lower - settings.allowance / 2, self.tolerance, effort
        )
        return PACResult(
            policy,
            status="running",
            reason="the policy falls short of its optimistic model",
            n_episodes=len(self.real),
            gap_bound=min(bound.gap, high - lower),
            tolerance=self.tolerance,
            delta=settings.delta,
            assumptions=describe_model_assumptions(settings),
            value_bounds=(lower, upper),
            weights=weights,
            weight_bounds=self.models.compute_weight_bounds([space]),
            predicted_return=plan.value,
            measured_return=v_hat,
            evaluation_episode_count=self.budget.n_eval,
        )

"""How the certification stage allocates its episodes, and a forecast of how many it needs."""

from dataclasses import dataclass

import numpy as np
from scipy.special import softmax

from sb3_mobile.pac.measurement import ROUND_GROWTH, Evaluation
from sb3_mobile.pac.returns import compute_mean_interval
from sb3_mobile.pac.tabular.optimal_value_bound import OptimalValueBound, compute_optimal_value_bound
from sb3_mobile.pac.tabular.run_state import RunState

# The softmax temperature of exploration, as a fraction of the bound's excess over the predicted value.
TEMPERATURE_FRACTION = 0.1
MAX_FORECAST_EPISODES = 1e12


@dataclass(frozen=True)
class CostForecast:
    """Further real episodes, if the posterior mean is the real system."""

    screening: float
    certificate: float


def prefers_evaluation(
    upper_excess: float, lower_excess: float, episode_count: float, return_count: int
) -> bool:
    """Return whether an evaluation episode narrows the gap bound more. Both excesses shrink as n^(-1/2)."""
    return lower_excess * episode_count > upper_excess * return_count


def compute_evaluation_size(return_count: int, min_episodes: int) -> int:
    return max(10 + return_count // 2, min_episodes - return_count)


def compute_action_probabilities(
    bound: OptimalValueBound, predicted_value: float, epsilon: float
) -> np.ndarray:
    """A softmax distributes one round over all the actions whose bounds are nearly the greatest."""
    temperature = TEMPERATURE_FRACTION * max(bound.value - predicted_value, epsilon / 4)
    return softmax(bound.q / temperature, axis=2)


def forecast_cost(state: RunState, screening_gap: float) -> CostForecast:
    """Simulate the certification stage on the expected counts of the posterior mean."""
    settings, mdp = state.settings, state.posterior.mean_mdp
    policy = state.select_policy(mdp)
    evaluation = state.evaluator.get_evaluation(policy)
    predicted_value = mdp.compute_value(policy.actions)
    policy_visits = mdp.compute_occupancy(policy.actions).sum(axis=0)
    visits, added_count, return_count = np.zeros_like(policy_visits), 0.0, len(evaluation.returns)
    lower_excess, screening_count = _forecast_lower_excess(state, evaluation, return_count), np.inf
    while added_count < MAX_FORECAST_EPISODES:
        bound = compute_optimal_value_bound(state.counts, settings, (mdp, visits, added_count))
        upper_excess = min(bound.value, settings.return_range[1]) - predicted_value
        if upper_excess <= screening_gap:
            screening_count = min(screening_count, added_count)
        if upper_excess + lower_excess <= settings.epsilon:
            return CostForecast(screening_count, added_count)
        total_count = state.episode_count + added_count
        count = 1 + int(ROUND_GROWTH * total_count)
        if prefers_evaluation(upper_excess, lower_excess, total_count, return_count):
            count = min(count, compute_evaluation_size(return_count, state.min_episodes))
            return_count += count
            lower_excess = _forecast_lower_excess(state, evaluation, return_count)
            visits += count * policy_visits
        else:
            action_probabilities = compute_action_probabilities(bound, predicted_value, settings.epsilon)
            visits += count * mdp.compute_occupancy(action_probabilities).sum(axis=0)
        added_count += count
    return CostForecast(screening_count, np.inf)


def _forecast_lower_excess(state: RunState, evaluation: Evaluation, return_count: int) -> float:
    """Forecast mean - lower bound after `return_count` returns, distributed as the latest ones."""
    evaluator, limits, returns = state.evaluator, state.settings.return_range, evaluation.returns
    if len(returns) == 0 and evaluator.last_policy is not None:
        returns = evaluator.get_evaluation(evaluator.last_policy).returns
    if len(returns) == 0:
        returns = np.array(limits)  # The greatest possible variance.
    lower_bound, _ = compute_mean_interval(returns, limits, evaluation.delta, return_count / len(returns))
    return float(returns.mean() - lower_bound)

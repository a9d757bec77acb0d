"""Evaluation of frozen policies on the real system."""

from collections.abc import Iterator
from typing import NamedTuple

import numpy as np

from sb3_mobile.pac.policy import PACPolicy
from sb3_mobile.pac.real_system import RealSystem
from sb3_mobile.pac.returns import compute_mean_interval

ROUND_GROWTH = 0.2


def compute_round_size(episode_count: int, min_size: int, remaining_count: int) -> int:
    return max(0, min(max(min_size, int(ROUND_GROWTH * episode_count)), remaining_count))


class Evaluation(NamedTuple):
    returns: np.ndarray
    interval: tuple[float, float]
    delta: float
    """This policy's share of the failure probability."""

    @property
    def mean_return(self) -> float | None:
        return float(self.returns.mean()) if len(self.returns) else None


class PolicyEvaluator:
    """Its intervals hold for all policies and sample sizes simultaneously, with probability 1 - delta.

    The k-th policy gets delta / (k (k + 1)) before its first return is seen. Stored episodes are never used,
    so an interval holds even if the checkpoint came from another system.
    """

    def __init__(self, real: RealSystem, delta: float) -> None:
        self.real, self.delta = real, delta
        self.last_policy: PACPolicy | None = None
        self._policy_ranks: dict[str, int] = {}

    def collect_returns(self, policy: PACPolicy, count: int) -> None:
        label = policy.compute_fingerprint()
        self._policy_ranks.setdefault(label, len(self._policy_ranks) + 1)
        self.last_policy = policy
        self.real.collect_episodes(policy.create_actor(), count, label)

    def get_evaluation(self, policy: PACPolicy) -> Evaluation:
        label = policy.compute_fingerprint()
        returns = np.array([e.rewards.sum() for e in self.real.get_fresh_episodes() if e.label == label])
        rank = self._policy_ranks.get(label, len(self._policy_ranks) + 1)
        delta = self.delta / (rank * (rank + 1))
        return Evaluation(
            returns, compute_mean_interval(returns, self.real.settings.return_range, delta), delta
        )

    def evaluate_in_rounds(
        self, policy: PACPolicy, max_episodes: int, min_round_size: int = 10
    ) -> Iterator[Evaluation]:
        """Yield the evaluation after each round, until `max_episodes` are collected."""
        if len(self.get_evaluation(policy).returns) == 0:
            self.collect_returns(policy, compute_round_size(0, min_round_size, max_episodes - len(self.real)))
        while True:
            evaluation = self.get_evaluation(policy)
            yield evaluation
            count = compute_round_size(len(evaluation.returns), min_round_size, max_episodes - len(self.real))
            if count == 0:
                return
            self.collect_returns(policy, count)

"""Episodes in bulk, for the paper's algorithm, which needs billions and looks only at their totals."""

from dataclasses import dataclass

import gymnasium as gym
import numpy as np

from sb3_mobile.pac.episodes import Episode
from sb3_mobile.pac.policy import TablePolicy
from sb3_mobile.pac.real_system import RealSystem
from sb3_mobile.pac.tabular.ensemble import TabularEnsemble
from sb3_mobile.pac.tabular.steps import Steps


@dataclass(frozen=True)
class EpisodeStatistics:
    """Means over episodes."""

    visits: np.ndarray  # (horizon, rows)
    arrivals: np.ndarray  # (horizon, states + 1)
    mean_return: float


class CountedEnv(gym.Wrapper):
    """Marks a tabular env as a stand-in for the real system, whose table `method="paper"` may sample.

    Multinomial counts have the distribution of stepped episodes, and cost the same for any number of them.
    """

    def __init__(self, env: gym.Env, seed: int | None = None) -> None:
        super().__init__(env)
        self.table = TabularEnsemble([env], horizon=1)
        self._rng = np.random.default_rng(seed)

    def sample_counts(self, actions: np.ndarray, n_episodes: int) -> np.ndarray:
        """Sample the count of each outcome (horizon, rows, outcomes) in episodes of the policy `actions`."""
        table = self.table
        counts = np.zeros((len(actions), *table.possible.shape), int)
        population = self._rng.multinomial(n_episodes, table.start)
        for h, choice in enumerate(actions):
            rows = np.arange(table.n_states) * table.n_actions + choice
            # Reversed, since multinomial gives rounding errors to the last outcome, which is impossible.
            counts[h, rows] = self._rng.multinomial(population, table.probabilities[rows, ::-1, 0])[:, ::-1]
            arrivals = np.zeros(table.n_states + 1, int)
            np.add.at(arrivals, table.successors[rows], counts[h, rows])
            population = arrivals[:-1]
        return counts


def get_labeled_episodes(
    real: RealSystem, policy: TablePolicy, purpose: str, fresh_only: bool
) -> list[Episode]:
    label = _make_label(policy, purpose)
    return [
        e
        for e in (real.get_fresh_episodes() if fresh_only else real.get_usable_episodes())
        if e.label == label
    ]


def _make_label(policy: TablePolicy, purpose: str) -> str:
    return f"{policy.compute_fingerprint()} {purpose}"


def collect_statistics(
    real: RealSystem,
    ensemble: TabularEnsemble,
    policy: TablePolicy,
    count: int,
    purpose: str,
    fresh_only: bool = True,
) -> EpisodeStatistics:
    """Collect `count` episodes, less those that were already collected with this policy for this purpose."""
    arrivals = np.zeros((ensemble.horizon, ensemble.n_states + 1))
    if isinstance(real.env, CountedEnv):
        table, frequencies = real.env.table, real.env.sample_counts(policy.actions, count) / count
        real.counted_episode_count += count
        np.add.at(arrivals, (np.arange(len(frequencies))[:, None, None], table.successors), frequencies)
        return EpisodeStatistics(
            frequencies.sum(axis=2), arrivals, float((frequencies * table.rewards).sum())
        )
    missing_count = count - len(get_labeled_episodes(real, policy, purpose, fresh_only))
    real.collect_episodes(policy.create_actor(), missing_count, _make_label(policy, purpose))
    episodes = get_labeled_episodes(real, policy, purpose, fresh_only)
    steps = Steps.from_episodes(episodes, ensemble)
    visits = np.zeros((ensemble.horizon, ensemble.n_rows))
    np.add.at(visits, (steps.times, steps.rows), 1 / len(episodes))
    np.add.at(arrivals, (steps.times, steps.successors), 1 / len(episodes))
    return EpisodeStatistics(
        visits, arrivals, float(np.mean([episode.rewards.sum() for episode in episodes]))
    )

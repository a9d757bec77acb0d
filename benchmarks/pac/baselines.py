"""What a user could do instead on a tabular task: trust the simulators, or do without them."""

import numpy as np
from scipy.special import betaln, xlog1py, xlogy

from benchmarks.pac.task import Task
from sb3_mobile.pac import CountedEnv, TablePolicy
from sb3_mobile.pac.measurement import compute_round_size
from sb3_mobile.pac.tabular.ensemble import TabularEnsemble

# As in EnsemblePAC's defaults.
EPSILON, DELTA = 0.1, 0.05


def compute_simulator_only_losses(task: Task) -> dict[str, float]:
    """The real loss of policies planned without a real episode. The best simulator is picked in hindsight."""
    ensemble = TabularEnsemble(task.simulators, task.horizon)
    simulator_tables = list(np.moveaxis(ensemble.probabilities, 2, 0))
    per_step = ensemble.build_mdp(np.mean(simulator_tables, axis=0)).compute_plan().actions

    def compute_loss(actions: np.ndarray) -> float:
        return task.compute_loss(TablePolicy(actions, ensemble.start > 0))

    return {
        "best_simulator": min(
            compute_loss(ensemble.build_mdp(single).compute_plan().actions) for single in simulator_tables
        ),
        "uniform_per_step": compute_loss(per_step),
        "uniform_per_episode": compute_loss(_maximize_mean_value(ensemble, simulator_tables, per_step)),
    }


def _maximize_mean_value(
    ensemble: TabularEnsemble, simulator_tables: list[np.ndarray], actions: np.ndarray
) -> np.ndarray:
    """A local optimum of the mean value over simulators, improved one step of the horizon at a time."""
    actions, states = actions.copy(), np.arange(ensemble.n_states)
    shape = (len(simulator_tables), ensemble.n_states, ensemble.n_actions)
    for _ in range(10):
        visits = np.array(
            [
                ensemble.build_mdp(single).compute_occupancy(actions, random_action_probability=1e-9)
                for single in simulator_tables
            ]
        )
        values = np.zeros((len(simulator_tables), ensemble.n_states + 1))
        for h in reversed(range(ensemble.horizon)):
            q = np.reshape(
                [
                    (p * ensemble.compute_targets(v)).sum(axis=1)
                    for p, v in zip(simulator_tables, values, strict=True)
                ],
                shape,
            )
            actions[h] = (
                ((visits[:, h].reshape(shape).sum(axis=2, keepdims=True) + 1e-30) * q)
                .sum(axis=0)
                .argmax(axis=1)
            )
            values[:, :-1] = q[:, states, actions[h]]
    return actions


def run_tabular_learner(task: Task, seed: int) -> tuple[int, TablePolicy]:
    """Optimistic exploration without simulators, until its own bounds certify a policy.

    It keeps an anytime interval on each transition probability. It is told which states end an episode
    and what entering each state pays, so it has only the transitions to learn.
    """
    real = CountedEnv(task.real_env, seed)
    table = TabularEnsemble([task.real_env], task.horizon)
    entry_rewards, is_terminal = np.zeros(table.n_states), np.zeros(table.n_states, bool)
    entry_rewards[table.next_states[table.possible & (table.rewards > 0)]] = 1
    is_terminal[table.next_states[table.possible & table.terminated]] = True
    counts, n_episodes = np.zeros((table.n_rows, table.n_states)), 0
    while True:
        low, high = _compute_intervals(counts, DELTA / counts.size)
        frequencies = (counts + 1e-9) / (counts + 1e-9).sum(axis=1, keepdims=True)
        _, greedy = _compute_interval_values(table, frequencies, frequencies, entry_rewards, is_terminal)
        upper, optimistic = _compute_interval_values(table, low, high, entry_rewards, is_terminal)
        if (
            upper
            - _compute_interval_values(table, low, high, entry_rewards, is_terminal, policy_actions=greedy)[0]
            <= EPSILON
        ):
            return n_episodes, TablePolicy(greedy, table.start > 0)
        size = compute_round_size(n_episodes, 1, remaining_count=10**12)
        seen = real.sample_counts(optimistic, size).sum(axis=0)
        np.add.at(
            counts, (np.nonzero(table.possible)[0], table.next_states[table.possible]), seen[table.possible]
        )
        n_episodes += size


def _compute_intervals(counts: np.ndarray, delta: float) -> np.ndarray:
    """The probabilities whose likelihood is at least delta times the Beta(1/2, 1/2) marginal, (2, ...)."""
    pairs = np.stack([counts, counts.sum(axis=1, keepdims=True) - counts]).reshape(2, -1)
    unique, index = np.unique(pairs[0] + 1j * pairs[1], return_inverse=True)
    hits, error_norms = unique.real, unique.imag
    level = betaln(hits + 0.5, error_norms + 0.5) - betaln(0.5, 0.5) + np.log(delta)
    inside, outside = hits / np.maximum(hits + error_norms, 1), np.array([[0.0], [1.0]])
    for _ in range(30):
        middle = (inside + outside) / 2
        kept = xlogy(hits, middle) + xlog1py(error_norms, -middle) >= level
        inside, outside = np.where(kept, middle, inside), np.where(kept, outside, middle)
    return outside[:, index].reshape(2, *counts.shape)


def _compute_interval_values(
    table: TabularEnsemble,
    low: np.ndarray,
    high: np.ndarray,
    entry_rewards: np.ndarray,
    is_terminal: np.ndarray,
    policy_actions: np.ndarray | None = None,
) -> tuple[float, np.ndarray]:
    """The best value within the intervals, and its policy; or the worst value of `policy_actions`."""
    states, values = np.arange(table.n_states), np.zeros(table.n_states)
    actions = np.empty((table.horizon, table.n_states), int)
    widths, free_mass = (high - low).T, 1 - low.sum(axis=1)
    for h in reversed(range(table.horizon)):
        targets = np.where(is_terminal, entry_rewards, values)
        order = np.argsort(-targets if policy_actions is None else targets)
        added_mass = np.minimum(widths[order].cumsum(axis=0), free_mass)
        q = (low @ targets + targets[order] @ np.diff(added_mass, axis=0, prepend=0)).reshape(
            table.n_states, -1
        )
        # Among equally good actions, the least known goes first.
        actions[h] = (
            (q + 1e-9 * free_mass.reshape(q.shape)).argmax(axis=1)
            if policy_actions is None
            else policy_actions[h]
        )
        values = q[states, actions[h]]
    return float(table.start @ values), actions

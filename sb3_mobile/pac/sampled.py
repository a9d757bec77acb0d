"""Simulators that can only be stepped: fit a mixture on real episodes, and train an SB3 algorithm in it."""

from collections.abc import Callable
from dataclasses import dataclass, field, replace
from typing import Any

import numpy as np
from stable_baselines3 import PPO
from stable_baselines3.common.base_class import BaseAlgorithm
from stable_baselines3.common.callbacks import BaseCallback
from stable_baselines3.common.evaluation import evaluate_policy
from stable_baselines3.common.logger import Logger
from stable_baselines3.common.vec_env import DummyVecEnv, VecEnv, VecMonitor

from sb3_mobile.dynamics.simulators.mixture import SimulatorMixture
from sb3_mobile.envs.mixture import MixtureEnv
from sb3_mobile.nets.randomness import seed_global_generators
from sb3_mobile.pac.episodes import Episode
from sb3_mobile.pac.measurement import PolicyEvaluator
from sb3_mobile.pac.network_policy import NetworkPolicy
from sb3_mobile.pac.result import PACResult, Rounds
from sb3_mobile.pac.settings import Settings, check_count
from sb3_mobile.pac.targets import Target, evaluate_against_target

PREDICTION_EPISODES = 16


@dataclass(frozen=True)
class SB3Planner:
    algorithm: Callable[..., BaseAlgorithm] = PPO
    """An SB3 algorithm's class, or a function that builds an algorithm on the VecEnv that it is given."""
    kwargs: dict[str, Any] = field(default_factory=dict)
    steps: int = 50_000
    """Simulated steps of training in each round."""
    rounds: int = 2
    episodes: int = 3
    """Real episodes before each round, and the fewest that measure the final policy."""
    n_envs: int = 1

    def __post_init__(self) -> None:
        if not callable(self.algorithm):
            raise TypeError(
                "planner must be an SB3 algorithm's class, a function of an env, or an SB3Planner."
            )
        for name in ("steps", "rounds", "episodes", "n_envs"):
            check_count(name, getattr(self, name))

    def build_algorithm(self, mixture: SimulatorMixture, horizon: int, seed: int) -> BaseAlgorithm:
        env = _make_mixture_envs(mixture, horizon, self.n_envs, seed)
        if isinstance(self.algorithm, type):
            algorithm = self.algorithm(env=env, **{"policy": "MlpPolicy", **self.kwargs})
        else:
            algorithm = self.algorithm(env, **self.kwargs)
        if not isinstance(algorithm, BaseAlgorithm):
            raise TypeError(f"planner must build an SB3 algorithm, but it gave {type(algorithm).__name__}.")
        if not algorithm.verbose and algorithm.tensorboard_log is None:
            algorithm.set_logger(Logger(None, []))  # SB3's own makes a temporary directory at each `learn`.
        return algorithm


class _ProgressCallback(BaseCallback):
    def __init__(self, report: Callable[[str], Any], total: int) -> None:
        super().__init__()
        self.report, self.total = report, total

    def _on_step(self) -> bool:
        if self.n_calls % 64 == 0:
            self.report(f"{self.num_timesteps:,} of {max(self.total, self.num_timesteps):,} simulated steps")
        return True


class SampledRun:
    def __init__(
        self,
        mixture: SimulatorMixture,
        planner: SB3Planner,
        evaluator: PolicyEvaluator,
        settings: Settings,
        target: float | None,
        seed: int,
    ) -> None:
        self.mixture, self.planner, self.settings = mixture, planner, settings
        self.evaluator, self.real = evaluator, evaluator.real
        self.target, self.seed = target, seed

    def run_rounds(self, max_episodes: int, report: Callable[[str], Any]) -> Rounds:
        planner, real = self.planner, self.real
        rng = self.mixture.rng = np.random.default_rng(self.seed)
        per_round = max(1, min(planner.episodes, max_episodes // (planner.rounds + 1)))
        with seed_global_generators(rng):
            algorithm = planner.build_algorithm(self.mixture, self.settings.horizon, self.seed)
        policy = NetworkPolicy.from_algorithm(algorithm)
        for t in range(1, planner.rounds + 1):
            if (missing := min(t * per_round, max_episodes) - len(real)) > 0:
                with seed_global_generators(np.random.default_rng([self.seed, t])):
                    real.collect_episodes(policy.create_actor(deterministic=t > 1), missing)
            if episodes := real.get_usable_episodes():
                self._fit_weights(episodes)
            with seed_global_generators(rng):
                progress = _ProgressCallback(report, planner.rounds * planner.steps)
                algorithm.learn(planner.steps, progress, reset_num_timesteps=t == 1)
            policy = NetworkPolicy.from_algorithm(algorithm)
            result = self._build_unmeasured_result(policy)
            yield result
        return (yield from self._measure_policy(result, per_round, max_episodes))

    def _fit_weights(self, episodes: list[Episode]) -> None:
        steps = [(e.observations[:-1], e.actions, e.observations[1:], e.rewards) for e in episodes]
        self.mixture.fit_steps(*map(np.concatenate, zip(*steps, strict=True)))

    def _build_unmeasured_result(self, policy: NetworkPolicy) -> PACResult:
        envs = _make_mixture_envs(self.mixture, self.settings.horizon, PREDICTION_EPISODES, self.seed)
        predicted: Any = evaluate_policy(policy, envs, PREDICTION_EPISODES)[0]
        return PACResult(
            policy,
            status="running",
            reason="the policy has not been measured",
            n_episodes=len(self.real),
            gap_bound=np.inf,
            tolerance=self.settings.epsilon,
            delta=self.settings.delta,
            assumptions=(),
            value_bounds=self.settings.return_range,
            weights=self.mixture.weights,
            predicted_return=float(predicted),
        )

    def _measure_policy(self, result: PACResult, per_round: int, max_episodes: int) -> Rounds:
        if self.target is not None:
            target = Target(self.target, self.target - self.settings.epsilon, self.settings.return_range[0])
            return (
                yield from evaluate_against_target(result, self.evaluator, target, max_episodes, per_round)
            )
        evaluation = next(self.evaluator.evaluate_in_rounds(result.policy, max_episodes, per_round))
        return replace(
            result,
            status="uncertified",
            reason="an SB3 planner gives no bound on the optimal value, and there is no target_return",
            n_episodes=len(self.real),
            value_bounds=evaluation.interval,
            measured_return=evaluation.mean_return,
            evaluation_episode_count=len(evaluation.returns),
        )


def _make_mixture_envs(mixture: SimulatorMixture, horizon: int, count: int, seed: int) -> VecEnv:
    envs = DummyVecEnv([lambda: MixtureEnv(mixture, horizon)] * count)
    envs.seed(seed)
    return VecMonitor(envs)

"""The public entry points: validate the user's input, choose a run, and execute its rounds."""

from collections.abc import Callable, Iterator, Sequence
from dataclasses import replace
from typing import Any

import gymnasium as gym
import numpy as np
from tqdm.auto import tqdm

from sb3_mobile.data.episodes import get_time_limit
from sb3_mobile.data.files import PathLike
from sb3_mobile.dynamics.simulators.checks import check_same_spaces, parse_simulators
from sb3_mobile.dynamics.simulators.mixture import SimulatorMixture
from sb3_mobile.dynamics.simulators.states import SetState
from sb3_mobile.pac.episodes import Episode
from sb3_mobile.pac.measurement import PolicyEvaluator
from sb3_mobile.pac.real_system import RealSystem
from sb3_mobile.pac.result import PACResult, Round, Rounds
from sb3_mobile.pac.sampled import SampledRun, SB3Planner
from sb3_mobile.pac.settings import Settings, check_count, check_number, is_in_range, parse_return_range
from sb3_mobile.pac.tabular.checkpoint_validation import CheckpointValidator
from sb3_mobile.pac.tabular.ensemble import TabularEnsemble
from sb3_mobile.pac.tabular.features import Features, build_feature_table, check_nested
from sb3_mobile.pac.tabular.model_class import ModelClass
from sb3_mobile.pac.tabular.paper import PaperRun
from sb3_mobile.pac.tabular.practical import PracticalRun
from sb3_mobile.pac.tabular.run_state import RunState
from sb3_mobile.pac.tabular.selection import SelectionRun

Callback = Callable[[PACResult], bool | None]
Report = Callable[[str], Any]

PROGRESS_FORMAT = "{n_fmt} real episodes [{elapsed}{postfix}]"


class EnsemblePAC:
    """Learns a policy for a costly real env from K imperfect simulators, and reports what it can prove.

    Args:
        simulators: Envs with the real env's spaces. Tabular ones have `unwrapped.P` and
            `unwrapped.initial_state_distrib`, as the toy-text envs do; others need a `planner`.
        real_env: It is only reset and stepped.
        horizon: Steps in an episode. By default, the real env's time limit.
        return_range: (low, high), holding every return. By default, worked out from tabular simulators.
        features: Where the weights may differ. A function of (state, action), or an array by state or by
            pair, that gives a region's number or a vector of probabilities. By default, one region.
        epsilon: The loss that a certificate allows, in the units of the return.
        delta: The probability that a claim is wrong although its assumptions hold.
        certificate: "full" bounds the gap without assuming the mixture, "conditional" assumes it, and "auto"
            continues from the second to the first if that takes at most about ten times the episodes.
        theta: For the conditional claim: the L1 distance to the best mixture, at any state and action.
        method: "likelihood", "value" (allows theta > 0), "paper", or "auto" for the first that applies.
        stop: The conditional claim bounds the policy's value by the "model", or by "measured" returns.
        max_cells: The limit on branch-and-bound cells. More cells take longer and save real episodes.
        fit_test: Test the model against the real steps, before a conditional claim.
        planner: For simulators without tables: an SB3 class, a function of an env, or an `SB3Planner`.
        set_state: With a planner: puts a simulator in the state that an observation shows.
        target_return: With a planner: the value that a certificate is measured against.
        checkpoint: A log of the real episodes. A run resumes from those that fresh episodes confirm.
    """

    def __init__(
        self,
        simulators: Sequence[gym.Env],
        real_env: gym.Env,
        horizon: int | None = None,
        return_range: tuple[float, float] | None = None,
        features: Features = None,
        *,
        epsilon: float = 0.1,
        delta: float = 0.05,
        certificate: str = "auto",
        theta: float = 0.0,
        method: str = "auto",
        stop: str = "model",
        max_cells: int = 4096,
        fit_test: bool = True,
        planner: SB3Planner | Callable[..., Any] | None = None,
        set_state: SetState | None = None,
        target_return: float | None = None,
        checkpoint: PathLike | None = None,
        seed: int | None = None,
    ) -> None:
        simulators = parse_simulators(simulators)
        if not isinstance(real_env, gym.Env):
            raise TypeError(f"real_env must be a gymnasium env, not {type(real_env).__name__}.")
        check_same_spaces(real_env, simulators[0], "The real env")
        horizon = _resolve_horizon(horizon, real_env)
        self._seed = int(np.random.default_rng(seed).integers(2**31))
        self._target = target_return
        self._planner = planner if planner is None or isinstance(planner, SB3Planner) else SB3Planner(planner)

        if self._planner is None:
            if set_state is not None or target_return is not None:
                raise ValueError("set_state and target_return are used only with a planner.")
            self._ensemble = _read_tabular_simulators(simulators, horizon)
            return_range, value_range, max_return_to_go = _compute_tabular_ranges(
                self._ensemble, return_range, method
            )
            table = build_feature_table(features, self._ensemble.n_states, self._ensemble.n_actions)
            self._models = ModelClass(self._ensemble, table, joint=method == "paper")
        else:
            if (certificate, method, stop, theta) != ("auto", "auto", "model", 0):
                raise ValueError(
                    "certificate, method, stop and theta are for tabular simulators, not for a planner."
                )
            if any(simulator.unwrapped is real_env.unwrapped for simulator in simulators):
                raise ValueError("The real env is also among the simulators. Make a separate env for each.")
            return_range = parse_return_range(return_range)
            value_range, max_return_to_go = return_range[1] - return_range[0], np.inf
            if target_return is not None:
                _check_return_value("target_return", target_return, return_range)
            function: Any = features
            self._mixture = SimulatorMixture(simulators, set_state, function, self._seed)

        self.settings = Settings(
            horizon,
            return_range,
            value_range,
            max_return_to_go,
            epsilon,
            delta,
            theta,
            method,
            stop,
            max_cells,
            fit_test,
            certificate,
        )
        self._real = RealSystem(real_env, self.settings, self._seed, checkpoint)
        evaluation_delta = self.settings.component_delta if self._planner is None else self.settings.delta
        self._evaluator = PolicyEvaluator(self._real, evaluation_delta)

    @property
    def episodes(self) -> list[Episode]:
        """Every real episode so far, kept through errors and interruptions."""
        return self._real.episodes

    def learn(
        self,
        max_episodes: int = 10_000,
        min_episodes: int = 100,
        callback: Callback | None = None,
        progress_bar: bool = True,
    ) -> PACResult:
        """Run until the claim that `certificate` asks for holds, or there are `max_episodes` in all.

        With tabular simulators, a claim needs `min_episodes` of exploration and as many of evaluation.
        `callback` gets the result so far after each round; if it returns False, or on Ctrl-C, that result is
        returned as "interrupted". Calling `learn` again resumes from the same episodes.
        """
        return self._execute_run(self._start_run, max_episodes, min_episodes, callback, progress_bar)

    def _start_run(self, max_episodes: int, min_episodes: int, report: Report) -> Rounds:
        if self._planner is not None:
            run = SampledRun(
                self._mixture, self._planner, self._evaluator, self.settings, self._target, self._seed
            )
            return run.run_rounds(max_episodes, report)
        if self.settings.method == "paper":
            paper_run = PaperRun(self._models, self._real, self.settings)
            paper_run.check_affordable(max_episodes)
            return self._validate_checkpoint(lambda: paper_run.run_iterations(max_episodes), max_episodes)

        def start_practical_run() -> Rounds:
            state = RunState(self._models, self._evaluator, self.settings, max_episodes, min_episodes)
            return PracticalRun(state).run_rounds()

        return self._validate_checkpoint(start_practical_run, max_episodes)

    def _validate_checkpoint(self, start_run: Callable[[], Rounds], max_episodes: int) -> Rounds:
        return CheckpointValidator(self._models, self._real).run_with_validation(start_run, max_episodes)

    def _execute_run(
        self,
        start_run: Callable[[int, int, Report], Rounds],
        max_episodes: int,
        min_episodes: int,
        callback: Callback | None,
        progress_bar: bool,
    ) -> PACResult:
        check_count("max_episodes", max_episodes)
        check_count("min_episodes", min_episodes, least=0)
        if callback is not None and not callable(callback):
            raise TypeError("callback must be a function that takes the result so far.")
        real, result = self._real, None
        with (
            real.open_checkpoint(),
            tqdm(
                bar_format=PROGRESS_FORMAT, initial=len(real), delay=3, miniters=0, disable=not progress_bar
            ) as bar,
        ):
            real.on_episode = bar.update

            def report_progress(text: str) -> None:
                bar.set_postfix_str(text, refresh=False)
                bar.update(0)

            def generate_results() -> Iterator[PACResult]:
                yield (yield from start_run(max_episodes, min_episodes, report_progress))

            try:
                for latest in generate_results():
                    entry = Round(latest.n_episodes, latest.gap_bound, latest.value_bounds)
                    history = (*(result.history if result else ()), entry)
                    result = replace(
                        latest, history=history, assumptions=real.describe_assumptions() + latest.assumptions
                    )
                    if np.isfinite(result.gap_bound):
                        report_progress(f"gap bound {result.gap_bound:.3g}, needs {result.tolerance:.3g}")
                    should_continue = None if callback is None else callback(result)
                    if should_continue is not None and not should_continue:
                        break
            except KeyboardInterrupt:
                if result is None:
                    raise
        assert result is not None
        if result.status == "running":
            return replace(result, status="interrupted", n_episodes=len(real))
        return result


def select_partition(
    simulators: Sequence[gym.Env],
    real_env: gym.Env,
    partitions: Sequence[Features],
    v_star: float,
    *,
    max_episodes: int = 10_000,
    min_episodes: int = 100,
    callback: Callback | None = None,
    progress_bar: bool = True,
    **keywords: Any,
) -> PACResult:
    """Find a coarse partition that gives a policy within epsilon of `v_star`, the real optimal value.

    `partitions` are given like `features`, from coarsest to finest, each splitting regions of the one
    before. Other keywords are those of `EnsemblePAC`. The certificate rests on real returns and on no model.
    """
    for name in ("features", "planner", "stop", "certificate"):
        if name in keywords:
            raise TypeError(f"select_partition does not take {name}.")
    if not isinstance(partitions, Sequence | np.ndarray) or len(partitions) == 0:
        raise ValueError("partitions must be a non-empty list.")
    trainer = EnsemblePAC(simulators, real_env, **keywords)
    ensemble = trainer._ensemble
    _check_return_value("v_star", v_star, trainer.settings.return_range)
    tables = [
        build_feature_table(partition, ensemble.n_states, ensemble.n_actions) for partition in partitions
    ]
    check_nested(tables, ensemble.n_actions)
    # Only the measured values support this certificate, so they get all of delta.
    evaluator = PolicyEvaluator(trainer._real, trainer.settings.delta)
    run = SelectionRun(ensemble, tables, float(v_star), evaluator, trainer.settings)

    def start_run(max_episodes: int, min_episodes: int, _: Report) -> Rounds:
        return trainer._validate_checkpoint(lambda: run.run_rounds(max_episodes, min_episodes), max_episodes)

    return trainer._execute_run(start_run, max_episodes, min_episodes, callback, progress_bar)


def _resolve_horizon(horizon: int | None, real_env: gym.Env) -> int:
    limit = get_time_limit(real_env)
    horizon = limit if horizon is None else horizon
    if horizon is None:
        raise ValueError("The real env has no time limit. Pass horizon, the steps in an episode.")
    check_count("horizon", horizon)
    if limit is not None and horizon > limit:
        raise ValueError(f"horizon is {horizon}, but the real env ends its episodes after {limit} steps.")
    return int(horizon)


def _read_tabular_simulators(simulators: list[gym.Env], horizon: int) -> TabularEnsemble:
    for k, simulator in enumerate(simulators):
        if not hasattr(simulator.unwrapped, "P"):
            raise ValueError(
                f"Simulator {k} has no table `unwrapped.P`. For simulators that can only be stepped, "
                "pass a planner, such as planner=PPO."
            )
    return TabularEnsemble(simulators, horizon)


def _compute_tabular_ranges(
    ensemble: TabularEnsemble, stated: Any, method: str
) -> tuple[tuple[float, float], float, float]:
    """Return return_range, value_range and max_return_to_go of Settings."""
    least, greatest, max_return_to_go, return_to_go_width = ensemble.compute_return_limits()
    if stated is None and least == greatest:
        raise ValueError(
            f"Every episode of {ensemble.horizon} steps returns {least:g} in the simulators. "
            "Is horizon too short?"
        )
    low, high = parse_return_range((least, greatest) if stated is None else stated)
    if not (is_in_range(least, (low, high)) and is_in_range(greatest, (low, high))):
        raise ValueError(
            f"A mixture of the simulators can return from {least:g} to {greatest:g} "
            f"in {ensemble.horizon} steps, outside return_range={stated}. Widen it, or leave it out."
        )
    value_range = max(high - low, return_to_go_width)
    if stated is None and method != "paper":
        # A real shortcut can return more than any mixture does, and a certificate must not assume otherwise.
        high = max(high, ensemble.compute_reward_sum_limit())
        return (low, high), value_range, high
    return (low, high), value_range, max_return_to_go + max(0.0, high - greatest)


def _check_return_value(name: str, value: float, return_range: tuple[float, float]) -> None:
    check_number(name, value, -np.inf, np.inf)
    if not is_in_range(value, return_range):
        raise ValueError(f"{name}={value} is outside return_range={return_range}.")

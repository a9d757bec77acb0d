"""MobILE and the baselines, side by side on a user's own env and demonstrations."""

import copy
import json
from collections.abc import Callable, Iterable, Mapping, Sequence
from contextlib import ExitStack
from dataclasses import asdict, dataclass, replace
from functools import partial
from pathlib import Path
from typing import Any

import gymnasium as gym
import numpy as np
import pandas as pd
from matplotlib.figure import Figure

from sb3_mobile.data.demonstrations import Demonstrations, load_demonstrations
from sb3_mobile.data.files import PathLike
from sb3_mobile.data.output_directory import compute_fingerprint, lock_output_directory, record_run_settings
from sb3_mobile.extras import is_imitation_installed
from sb3_mobile.mobile.config import MobILEConfig, PlanningConfig, resolve_config
from sb3_mobile.tools.comparison.baselines import BC, GAIL, GAIL_WITH_ACTIONS
from sb3_mobile.tools.comparison.methods import CLONING_ALONE, Method, MobILEMethod
from sb3_mobile.tools.comparison.plots import plot_curves
from sb3_mobile.tools.comparison.runner import run_sweep
from sb3_mobile.tools.comparison.tables import compute_iqm_interval, summarize_results
from sb3_mobile.tools.comparison.task import Task, read_mean_return
from sb3_mobile.tools.environments import EnvReference
from sb3_mobile.tools.inspection import align_demonstrations
from sb3_mobile.tools.progress import track_runs

TABLE_FILE, CURVES_FILE = "table.csv", "curves.png"
METHOD_NAMES = tuple(method.name for method in (MobILEMethod, CLONING_ALONE, GAIL, GAIL_WITH_ACTIONS, BC))
EnvSource = str | EnvReference | gym.Env | Callable[[], gym.Env]


@dataclass(frozen=True, repr=False)
class Comparison:
    curves: pd.DataFrame
    """One row each time that a run was scored."""
    notes: tuple[str, ...]
    """What was left out, and why."""

    @property
    def table(self) -> pd.DataFrame:
        """One row for each method: medians and ranges over the seeds, and the interquartile mean (IQM) of the
        final scores, or of the returns if there are no scores, with its 95% bootstrap interval."""
        table, final = summarize_results(self.curves).drop(columns="Task"), self.curves[self.curves.at_budget]
        values = final["score" if final.score.notna().any() else "return"]
        intervals = [compute_iqm_interval(values[final.method == name].to_numpy()) for name in table.Method]
        table[["IQM", "IQM low", "IQM high"]] = np.round(intervals, 3)
        return table

    def plot(self, path: PathLike | None = None) -> Figure:
        return plot_curves(self.curves, path)

    def __repr__(self) -> str:
        return "\n".join([self.table.to_string(index=False, na_rep=""), *self.notes])


def compare(
    env: EnvSource,
    demos: Any,
    *,
    expert_return: float | None = None,
    steps: int | None = None,
    seeds: int | Iterable[int] = 3,
    methods: str | Iterable[str] | None = None,
    config: MobILEConfig | Mapping[str, Any] | None = None,
    gail_seconds: float = 600,
    observed: Sequence[int] | None = None,
    check_units: bool = True,
    folder: PathLike | None = None,
    resume: bool = False,
    jobs: int = -1,
    scheduler: str | None = None,
    progress_bar: bool = False,
) -> Comparison:
    """Train each method on each seed, and score it by the env's reward. It runs many copies of the env.

    :param env: an id, a function that builds the env, or an env that can be copied
    :param expert_return: what a score of 1 stands for; by default, the mean of an npz file's `returns`
    :param steps: MobILE's real steps; by default it stops by itself
    :param seeds: the seeds, or their count
    :param methods: any of `METHOD_NAMES`; by default, all that the demonstrations allow
    :param config: MobILE's settings, which cloning alone uses too
    :param gail_seconds: how long each GAIL run may take to reach a score of 0.9
    :param folder: the output directory; each run is saved as it ends, for `resume`
    :param jobs: runs at a time, each on one thread; -1 is one for each core
    :param scheduler: the address of a dask.distributed cluster to run on
    """
    seed_list = list(map(int, seeds if isinstance(seeds, Iterable) else range(seeds)))
    if not seed_list or not gail_seconds > 0 or (steps is not None and steps < 1):
        raise ValueError(
            f"seeds={seeds}, steps={steps} and gail_seconds={gail_seconds} must all be positive."
        )
    if min(seed_list) < 0 or len(set(seed_list)) < len(seed_list):
        raise ValueError(f"seeds must be distinct and non-negative, not {seed_list}.")
    method_names = None if methods is None else _parse_method_names(methods)
    config = None if config is None else resolve_config(config, MobILEConfig())
    if expert_return is None:
        expert_return = read_mean_return(Path(demos)) if isinstance(demos, str | Path) else np.nan
    observed = None if observed is None else list(map(int, observed))
    path = None if folder is None else Path(folder).expanduser()
    with ExitStack() as stack:
        if path:
            stack.enter_context(lock_output_directory(path, resume))
        make_env = _make_env_factory(env)
        with make_env() as example:
            demos, _ = align_demonstrations(
                load_demonstrations(demos, with_actions=True), example, observed, check_units
            )
            name = example.spec.id if example.spec else type(example.unwrapped).__name__
            is_box, action_space = isinstance(example.observation_space, gym.spaces.Box), example.action_space
        episodes = Demonstrations(demos.episodes, demos.actions)
        task = Task(name, make_env, episodes, expert_return, steps, observed=observed)
        if not is_box:  # imitation's GAIL takes no Dict, and the demonstrations are flat.
            task = task.wrap_env(gym.wrappers.FlattenObservation)
        selected, notes = _select_methods(task, action_space, gail_seconds, config, method_names)
        if path:
            identity = {
                "env": vars(env) if isinstance(env, EnvReference) else name,
                "demonstrations": compute_fingerprint(demos),
                "comparison": [steps, gail_seconds, str(expert_return), observed],
                "mobile_config": config and json.loads(json.dumps(asdict(config)), parse_constant=str),
            }
            stack.enter_context(record_run_settings(path, identity, resume))
        runs = run_sweep(task, selected, seed_list, path, jobs, scheduler)
        run_count = len(seed_list) * len(selected)
        curves = pd.concat(track_runs(runs, run_count, progress_bar))
        order = [method.name for method in selected]
        curves = curves.sort_values("seed", kind="stable")
        curves = curves.sort_values("method", key=lambda names: names.map(order.index), kind="stable")
        comparison = Comparison(curves.reset_index(drop=True), tuple(notes))
        if path:
            comparison.table.to_csv(path / TABLE_FILE, index=False)
            comparison.plot(path / CURVES_FILE)
    return comparison


def _parse_method_names(methods: str | Iterable[str]) -> set[str]:
    """Case is ignored, and a hyphen stands for a space."""
    known = {name.lower(): name for name in METHOD_NAMES}
    given = [methods] if isinstance(methods, str) else list(methods)
    keys = {name.lower().replace("-", " ") for name in given}
    if not keys or not keys <= known.keys():
        raise ValueError(f"methods must be among {list(METHOD_NAMES)}, not {given}.")
    return {known[key] for key in keys}


def _select_methods(
    task: Task,
    action_space: gym.Space,
    gail_seconds: float,
    config: MobILEConfig | None,
    names: set[str] | None,
) -> tuple[list[Method], list[str]]:
    """The methods in `names`, or by default all that can run, and notes on the comparison."""
    kwargs = {"check_units": False, "config": config}
    methods: list[Method] = [MobILEMethod(kwargs=kwargs)]
    omissions, cloning_config = [], config or MobILEConfig()
    if cloning_config.cloning and isinstance(cloning_config.planning, PlanningConfig):
        cloning_config = replace(cloning_config, planning=replace(cloning_config.planning, updates=0))
        methods.append(replace(CLONING_ALONE, kwargs=kwargs | {"config": cloning_config}))
    else:
        omissions.append("Cloning alone was left out, since it needs config.cloning and a PlanningConfig.")
    has_actions = task.demos.actions and _are_valid_actions(np.concatenate(task.demos.actions), action_space)
    if not has_actions:
        cause = "actions that are not the env's" if task.demos.actions else "no actions"
        omissions.append(f"The demonstrations have {cause}, so BC and GAIL with actions were left out.")
    if task.observed is not None:
        omissions.append("BC and GAIL were left out, since they need the whole observation.")
    elif not is_imitation_installed():
        omissions.append("BC and GAIL need imitation. docs/sb3.md says how to install it.")
    else:
        methods.append(GAIL(seconds=gail_seconds))
        methods += [replace(GAIL_WITH_ACTIONS, seconds=gail_seconds), BC()] if has_actions else []
    if names is not None:
        if unavailable := names - {method.name for method in methods}:
            raise ValueError(f"The methods {sorted(unavailable)} cannot run. {' '.join(omissions)}")
        methods, omissions = [method for method in methods if method.name in names], []
    notes = []
    if np.isnan(task.expert_return):
        notes.append("The expert's return is unknown, so the table has returns and no scores.")
    if any(isinstance(method, GAIL) for method in methods):
        notes.append("GAIL stops at its first score of 0.9, or when its time is up.")
    return methods, notes + omissions


def _make_env_factory(env: EnvSource) -> Callable[[], gym.Env]:
    env = EnvReference(env) if isinstance(env, str) else env
    if isinstance(env, EnvReference):
        return env.make_picklable_factory()
    if isinstance(env, gym.Env):
        if isinstance(env.unwrapped, gym.utils.EzPickle):
            raise ValueError(
                "A copy of this env would lose any change made to it. Pass a function that builds it."
            )
        return partial(copy.deepcopy, env)
    if not callable(env):
        raise TypeError(f"env must be an id, a gymnasium.Env or a function that builds one, not {env!r}.")
    with env() as first, env() as second:
        if first.unwrapped is second.unwrapped:
            raise ValueError(
                "The function must build a new env each time, but it returned the same one twice."
            )
    return env


def _are_valid_actions(actions: np.ndarray, space: gym.Space) -> bool:
    """Box actions may lie past the bounds, as a policy's do before they are clipped."""
    if actions[0].size != np.prod(space.shape or ()):
        return False
    if isinstance(space, gym.spaces.Box):
        return True
    choices = np.unique(actions.reshape(len(actions), *space.shape or ()), axis=0)
    return all(
        (choice == choice.round()).all() and space.contains(choice.astype(space.dtype)) for choice in choices
    )

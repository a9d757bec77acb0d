"""One function for each command: arguments in, text out. Each imports only the library that it needs."""

import pkgutil
import sys
from collections.abc import Callable, Iterable
from contextlib import ExitStack
from dataclasses import replace
from functools import partial
from pathlib import Path
from typing import Any

import numpy as np

from sb3_mobile.cli.arguments import (
    CompareArguments,
    EvaluateArguments,
    ExportArguments,
    InspectArguments,
    PacArguments,
    RecordArguments,
    RunArguments,
    TrainArguments,
)
from sb3_mobile.cli.exit_status import INTERRUPTED, NOT_PASSED, SUCCESS
from sb3_mobile.cli.messages import format_message
from sb3_mobile.data.demonstrations import Demonstrations, load_demonstrations
from sb3_mobile.data.demonstrations.loading import example_path
from sb3_mobile.data.output_directory import (
    check_output_directory,
    compute_fingerprint,
    lock_output_directory,
    read_settings,
    record_run_settings,
    reserve_new_file,
)
from sb3_mobile.tools.environments import EnvReference

SCHEMA_OPTIONS = "columns", "episode_column", "time_column", "time_axis", "max_bytes"
LOADER_OPTIONS = *SCHEMA_OPTIONS, "episode_length", "episode_starts", "action_columns"
PLOT_SUFFIXES = ".png", ".pdf", ".svg", ".jpg", ".jpeg"


def run_train(arguments: TrainArguments) -> int:
    env, demos, directory = (
        _make_env_reference(arguments.env, arguments.env_arg),
        _load_demonstrations(arguments),
        _get_output_directory(arguments),
    )
    from sb3_mobile.cli.progress import TrainingProgress
    from sb3_mobile.mobile.run_directory import METRICS_FILE, MODEL_FILE
    from sb3_mobile.tools.diagnosis import diagnose
    from sb3_mobile.tools.training import FINAL_STATUSES, REPORT_FILE, train_in_directory

    settings = {name: getattr(arguments, name) for name in ("steps", "seed", "resume", "device")}
    progress = TrainingProgress(arguments.steps)
    model = train_in_directory(
        env,
        demos,
        directory,
        callbacks=[progress],
        observed=arguments.loading.observed,
        source=arguments.demos,
        experience=_load_experience(arguments),
        check_units=not arguments.loading.no_unit_check,
        config=_read_config(arguments),
        **_load_policy_arguments(arguments),
        **_load_safety_arguments(arguments),
        **settings,
    )
    print(
        f"Stopped after {model.num_timesteps:,} real steps: {model.status}.",
        *map(format_message, diagnose(model)),
        sep="\n",
    )
    print(f"Wrote {MODEL_FILE}, {REPORT_FILE}, {METRICS_FILE} and the settings to {directory}.")
    if model.status not in (*FINAL_STATUSES, "mismatch"):
        options = "--resume and more --steps" if model.status == "budget" else "--resume"
        print(f"To continue, repeat the command with {options}.")
    if model.status == "interrupted":
        return INTERRUPTED
    return SUCCESS if model.status in ("converged", "budget") else NOT_PASSED


def run_evaluate(arguments: EvaluateArguments) -> None:
    stored = read_settings(arguments.directory)
    from sb3_mobile.mobile.run_directory import MODEL_FILE

    if not (arguments.directory / MODEL_FILE).exists():
        raise ValueError(
            f"{arguments.directory} is not a directory that train wrote: it has no {MODEL_FILE}."
        )
    if "env" not in stored and not arguments.env:
        raise ValueError(
            f"The run in {arguments.directory} was started from Python. Name its env with --env."
        )
    name = EnvReference.merge_stored(
        stored.get("env", {"id": "", "kwargs": {}}),
        _make_env_reference(arguments.env or "", arguments.env_arg),
    )
    from sb3_mobile.mobile.algorithm import MobILE
    from sb3_mobile.tools import evaluation

    model = MobILE.load(arguments.directory / MODEL_FILE)
    if model.history.empty:
        raise ValueError(
            f"The run in {arguments.directory} stopped before any training. Continue with train --resume."
        )
    if model.has_constraints and not arguments.no_safety_filter:
        raise ValueError(
            "This run has state constraints, but evaluate runs the policy alone. If that is safe, add "
            "--no-safety-filter."
        )
    video = arguments.directory / "video.mp4" if isinstance(arguments.video, bool) else arguments.video
    with (name.enable_rendering() if video else name).make() as env:
        result = evaluation.evaluate_model(model, env, arguments.episodes, arguments.seed, video)
    expert_length = np.mean([len(episode) - 1 for episode in model.demonstrations])
    print(f"Return    {_format_returns(result.returns)} over {arguments.episodes} episodes")
    print(
        f"Length    {_format_mean_and_range(result.lengths)}; the demonstrations' mean is {expert_length:.5g}"
    )
    floor = model.distance.between_demonstrations
    print(f"Distance  {result.distance:.2f} to the demonstrations; {floor:.2f} between them")
    print(*map(format_message, str(result.assessment).splitlines()), sep="\n")
    if video:
        print(f"Wrote {video}.")


def run_export(arguments: ExportArguments) -> None:
    from sb3_mobile.mobile.algorithm import MobILE
    from sb3_mobile.mobile.run_directory import MODEL_FILE

    with reserve_new_file(arguments.out, "--out", (".onnx",)):
        model = MobILE.load(arguments.run / MODEL_FILE if arguments.run.is_dir() else arguments.run)
        model.export_onnx(arguments.out)
    verb = "has passed" if model.assessment and model.assessment.passed else "has not passed"
    print(f"Wrote {arguments.out}. This policy {verb} the acceptance test.")


def run_inspect(arguments: InspectArguments) -> None:
    env_options = {
        "--observed": arguments.loading.observed,
        "--env-arg": arguments.env_arg,
        "--no-unit-check": arguments.loading.no_unit_check,
    }
    for option, value in env_options.items():
        if value and not arguments.env:
            raise ValueError(f"{option} does nothing without --env.")
    from sb3_mobile.tools import inspection

    demos = _load_demonstrations(arguments, with_actions=True)
    actions = "with" if demos.actions else "without"
    print(f"{len(demos):,} episodes, {demos.n_transitions:,} steps, {demos.width} columns, {actions} actions")
    print(f"Steps in an episode: {_format_mean_and_range(np.array([len(episode) - 1 for episode in demos]))}")
    print(_format_table(inspection.compute_column_ranges(demos)), *map(format_message, demos.notes), sep="\n")
    print(
        *map(
            format_message,
            inspection.detect_anomalies(demos) or ["No anomalies were found in the demonstrations."],
        ),
        sep="\n",
    )
    if arguments.plot:
        with reserve_new_file(arguments.plot, "--plot", PLOT_SUFFIXES):
            inspection.plot_demonstrations(demos, arguments.plot)
        print(f"Wrote {arguments.plot}.")
    if arguments.env:
        with _make_env_reference(arguments.env, arguments.env_arg).make() as env:
            demos, reset = inspection.align_demonstrations(
                demos, env, arguments.loading.observed, not arguments.loading.no_unit_check
            )
            if not arguments.loading.no_unit_check:
                inspection.check_resets(demos, env, reset, arguments.loading.observed)
        print(
            f"Their width and ranges fit {arguments.env}. If the columns are in its order, these starts are "
            "alike:"
        )
        print(_format_table(inspection.compare_initial_states(demos, reset)))


def run_record(arguments: RecordArguments) -> None:
    from sb3_mobile.tools import policy_files, recording

    policy_files.check_trust(arguments.trust)
    reference = _make_env_reference(arguments.env, arguments.env_arg)
    with reserve_new_file(arguments.out, "--out", (".npz",)):
        model = policy_files.unpickle_model(arguments.model, arguments.vec_normalize)
        identity = {
            "env": vars(reference),
            "policy": compute_fingerprint([model.policy.parameters_to_vector()]),
            "vec_normalize": arguments.vec_normalize,
            "seed": arguments.seed,
        }
        with reference.make() as env:
            generate_episodes = partial(
                recording.record_episodes,
                model.policy,
                env,
                arguments.episodes,
                model.statistics,
                arguments.seed,
            )
            episodes = recording.consume_and_save_episodes(generate_episodes, arguments.out, identity)
    returns = np.array([episode.total_reward for episode in episodes])
    print(f"Wrote {len(episodes)} episodes to {arguments.out}. Return: {_format_returns(returns)}.")


def run_compare(arguments: CompareArguments) -> None:
    env, demos = (
        _make_env_reference(arguments.env, arguments.env_arg),
        _load_demonstrations(arguments, with_actions=True),
    )
    from sb3_mobile.tools.comparison import api as comparison
    from sb3_mobile.tools.comparison.task import read_mean_return

    given = arguments.expert_return
    settings = {name: getattr(arguments, name) for name in ("steps", "methods", "resume", "scheduler")}
    result = comparison.compare(
        env,
        demos,
        expert_return=read_mean_return(_resolve_source(arguments.demos)) if given is None else given,
        seeds=arguments.seed_list or arguments.seeds,
        gail_seconds=60 * arguments.gail_minutes,
        check_units=not arguments.loading.no_unit_check,
        folder=_get_output_directory(arguments),
        observed=arguments.loading.observed,
        jobs=arguments.jobs or -1,
        progress_bar=True,
        **settings,
    )
    print(
        result,
        f"Wrote {comparison.TABLE_FILE}, {comparison.CURVES_FILE} and each run's rows to {arguments.out}.",
        sep="\n",
    )


def run_pac(arguments: PacArguments) -> int:
    real = _make_env_reference(arguments.env, arguments.env_arg)
    simulators = [_make_env_reference(*simulator) for simulator in arguments.simulator]
    import stable_baselines3

    from sb3_mobile.pac import EnsemblePAC, SB3Planner

    names = "horizon", "return_range", "epsilon", "delta", "certificate", "theta", "target_return", "seed"
    settings = {name: getattr(arguments, name) for name in names}
    if arguments.planner:
        steps = arguments.planner_steps or SB3Planner.steps
        settings["planner"] = SB3Planner(getattr(stable_baselines3, arguments.planner), steps=steps)
    elif arguments.planner_steps or arguments.set_state:
        raise ValueError("--planner-steps and --set-state do nothing without --planner.")
    if arguments.set_state:
        _add_working_directory_to_path()
        settings["set_state"] = pkgutil.resolve_name(arguments.set_state)
    settings["features"] = arguments.regions and np.array(arguments.regions)
    identity = {"command": "pac", "env": vars(real)}
    with lock_output_directory(_get_output_directory(arguments), arguments.resume), ExitStack() as stack:
        check_output_directory(arguments.out, identity, arguments.resume)
        real_env, *envs = (stack.enter_context(name.make()) for name in (real, *simulators))
        with record_run_settings(arguments.out, identity, arguments.resume):
            trainer = EnsemblePAC(envs, real_env, checkpoint=arguments.out / "episodes.npz", **settings)
            result = trainer.learn(arguments.max_episodes)
            result.save(arguments.out / "result.npz")
            result.plot(arguments.out / "result.png")
    print(result, f"Wrote result.npz, result.png and the real episodes to {arguments.out}.", sep="\n")
    if result.status == "interrupted":
        return INTERRUPTED
    # A planner without a target only measures its policy, so no claim was requested.
    is_claim_requested = not arguments.planner or arguments.target_return is not None
    return NOT_PASSED if is_claim_requested and result.status not in ("certified", "conditional") else SUCCESS


def _make_env_reference(env_id: str, kwargs: Iterable[tuple[str, Any]]) -> EnvReference:
    if ":" in env_id:
        _add_working_directory_to_path()
    return EnvReference(env_id, dict(kwargs))


def _add_working_directory_to_path() -> None:
    """Unlike `python`, an installed command does not search it for modules."""
    sys.path.append(str(Path.cwd()))


def _get_output_directory(arguments: RunArguments) -> Path:
    if arguments.resume:
        read_settings(arguments.out)  # A misspelt directory must not start a new run, with random real steps.
    return arguments.out


def _resolve_source(text: str) -> Path:
    return example_path(text.removeprefix("example:")) if text.startswith("example:") else Path(text)


def _load_demonstrations(
    arguments: TrainArguments | InspectArguments | CompareArguments, with_actions: bool = False
) -> Demonstrations:
    if arguments.loading.rate is not None and arguments.loading.resample is None:
        raise ValueError("--rate does nothing without --resample, which gives the env's step.")
    given = {
        name: value for name in LOADER_OPTIONS if (value := getattr(arguments.loading, name)) is not None
    }
    if isinstance(arguments, TrainArguments) and arguments.experience:
        given.pop("action_columns", None)  # They are the log's.
    demos = load_demonstrations(_resolve_source(arguments.demos), with_actions=with_actions, **given)
    return (
        demos
        if arguments.loading.resample is None
        else demos.resample(arguments.loading.resample, rate=arguments.loading.rate)
    )


def _load_experience(arguments: TrainArguments) -> Demonstrations | None:
    if arguments.experience is None:
        return None
    options = {name: getattr(arguments.loading, name) for name in (*SCHEMA_OPTIONS, "action_columns")}
    if (
        arguments.loading.observed
    ):  # --columns then selects part of the state, and experience needs all of it.
        del options["columns"]
    given = {name: value for name, value in options.items() if value is not None}
    return load_demonstrations(arguments.experience, with_actions=True, **given)


def _read_config(arguments: TrainArguments) -> dict[str, Any]:
    from sb3_mobile.tools.config_file import read_config_file

    config = read_config_file(arguments.config) if arguments.config else {}
    options = {
        "max_noise": arguments.max_noise,
        "max_action_change": arguments.max_action_change,
        "whole_episodes": arguments.whole_episodes or None,
    }
    if given := {name: value for name, value in options.items() if value is not None}:
        rounds = config.get("rounds", {})
        config["rounds"] = rounds | given if isinstance(rounds, dict) else replace(rounds, **given)
    return config


def _load_policy_arguments(arguments: TrainArguments) -> dict[str, Any]:
    import stable_baselines3

    from sb3_mobile.tools.policy_files import load_starting_policy

    result: dict[str, Any] = {}
    if arguments.policy:
        result["policy"] = load_starting_policy(arguments.policy, arguments.vec_normalize, arguments.trust)
    elif arguments.vec_normalize or arguments.trust:
        raise ValueError("--vec-normalize and --trust do nothing without --policy.")
    if arguments.controller:
        if arguments.policy:
            raise ValueError("Give either --policy or --controller to start from, not both.")
        result["policy"] = pkgutil.resolve_name(arguments.controller)
    if arguments.planner and arguments.planner != "TRPO":  # The default, from sb3_contrib.
        result["planner"] = getattr(stable_baselines3, arguments.planner, arguments.planner)
    return result


def _load_safety_arguments(arguments: TrainArguments) -> dict[str, Any]:
    bounds, function = dict(arguments.constraint), arguments.constraint_function
    if (bounds and function) or len(bounds) < len(arguments.constraint):
        raise ValueError("Give one --constraint for each coordinate, or only --constraint-function.")
    return {
        "state_constraints": pkgutil.resolve_name(function) if function else bounds or None,
        "fallback_policy": arguments.fallback_policy and pkgutil.resolve_name(arguments.fallback_policy),
    }


def _format_table(frame: Any) -> str:
    return frame.reset_index().to_string(index=False, float_format="{:.4g}".format, max_rows=60)


def _format_returns(returns: np.ndarray) -> str:
    return (
        "unknown (the env's reward is None or NaN)"
        if np.isnan(returns).any()
        else _format_mean_and_range(returns)
    )


def _format_mean_and_range(values: np.ndarray) -> str:
    return f"{values.mean():.5g} on average ({values.min():.5g} to {values.max():.5g})"


COMMAND_FUNCTIONS: dict[type, Callable[[Any], int | None]] = {
    TrainArguments: run_train,
    EvaluateArguments: run_evaluate,
    ExportArguments: run_export,
    InspectArguments: run_inspect,
    RecordArguments: run_record,
    CompareArguments: run_compare,
    PacArguments: run_pac,
}

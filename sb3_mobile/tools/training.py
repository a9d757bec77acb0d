"""Training on a named env, into an output directory with a report."""

import json
from collections.abc import Sequence
from dataclasses import asdict
from pathlib import Path
from typing import Any

from stable_baselines3.common.callbacks import BaseCallback

from sb3_mobile.data.demonstrations import Demonstrations
from sb3_mobile.data.output_directory import compute_fingerprint
from sb3_mobile.data.write_ahead_log import StorageError, convert_write_errors
from sb3_mobile.mobile.algorithm import MobILE
from sb3_mobile.mobile.run_directory import RunDirectory, describe_run
from sb3_mobile.tools.environments import EnvReference
from sb3_mobile.tools.report import plot_report

REPORT_FILE = "report.png"
FINAL_STATUSES = "converged", "stalled", "inconclusive"


def train_in_directory(
    env: EnvReference,
    demos: Demonstrations,
    directory: Path,
    steps: int | None = None,
    resume: bool = False,
    callbacks: Sequence[BaseCallback] = (),
    source: str = "",
    experience: Demonstrations | None = None,
    **kwargs: Any,
) -> MobILE:
    """Learn up to `steps` real steps in all, or until MobILE stops itself. `kwargs` are its constructor's.

    `source` is where `demos` came from, for the record. `experience` is added once, when the run begins.
    Ctrl-C returns the model with the status "interrupted".
    """
    identity = {"env": asdict(env)} | describe_run(demos, kwargs.get("seed", 0), kwargs.get("observed"))
    if experience is not None:
        identity["experience"] = compute_fingerprint(experience)
    output = RunDirectory(directory, identity)
    with output.lock(resume), env.make() as real_env:
        model = MobILE(real_env, demos, output_directory=output, **kwargs)
        # JSON has no infinity.
        config = json.loads(json.dumps(asdict(model.resolved_config)), parse_constant=str)
        output.details = {"source": source, "steps": steps, "config": config}
        try:
            if experience is not None and not output.has_checkpoint:
                model.add_experience(experience)
            if steps is not None or model.status not in FINAL_STATUSES:
                model.learn(None if steps is None else max(0, steps - model.num_timesteps), list(callbacks))
        except KeyboardInterrupt:
            if not output.has_checkpoint:
                raise
            model.status = "interrupted"
        except Exception as error:
            if output.has_checkpoint and not isinstance(error, StorageError):
                error.add_note(f"The run so far is saved in {directory}. Continue with resume=True.")
            raise
        try:
            with convert_write_errors(directory / REPORT_FILE):
                plot_report(model, directory / REPORT_FILE)
        except StorageError as error:
            error.add_note(output.describe_durable_steps(model.real_step_count))
            raise
    return model

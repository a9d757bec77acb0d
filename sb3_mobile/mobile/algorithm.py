"""The `MobILE` class: what users call."""

import time
import warnings
from collections.abc import Callable, Mapping, Sequence
from contextlib import AbstractContextManager, nullcontext, suppress
from dataclasses import replace
from itertools import count
from numbers import Real
from pathlib import Path
from typing import TYPE_CHECKING, Any, Literal

import numpy as np
import torch
from gymnasium.spaces import flatdim, flatten_space
from sb3_contrib import TRPO
from stable_baselines3.common.base_class import BaseAlgorithm
from stable_baselines3.common.callbacks import BaseCallback
from stable_baselines3.common.logger import Logger
from stable_baselines3.common.policies import BasePolicy
from stable_baselines3.common.type_aliases import MaybeCallback
from stable_baselines3.common.vec_env import VecEnv, VecNormalize

from sb3_mobile.assessment.assessor import check_episode_count
from sb3_mobile.assessment.consistency import MismatchWarning
from sb3_mobile.assessment.result import AssessmentResult
from sb3_mobile.data.demonstrations import Demonstrations, load_demonstrations
from sb3_mobile.data.experience import load_experience, parse_experience
from sb3_mobile.data.files import PathLike, PathOrFile
from sb3_mobile.data.output_directory import compute_fingerprint
from sb3_mobile.data.spaces import check_spaces, flatten_observations
from sb3_mobile.data.transitions import StatePairs, Transitions
from sb3_mobile.dynamics import Dynamics, Termination
from sb3_mobile.dynamics.feature_detection import FeatureConfig
from sb3_mobile.extras import import_imitation
from sb3_mobile.mobile.callbacks import (
    RoundCallbacks,
    combine_callbacks,
    is_round_callback,
    run_final_evaluations,
)
from sb3_mobile.mobile.checkpoint import read_checkpoint, write_checkpoint
from sb3_mobile.mobile.config import MobILEConfig, resolve_config
from sb3_mobile.mobile.constraints import ConstraintSource
from sb3_mobile.mobile.construction import build_run, read_expert, resolve_planner_name
from sb3_mobile.mobile.learner import CustomComponents
from sb3_mobile.mobile.logs import DEFAULT_LOG_NAME, RunLogger
from sb3_mobile.mobile.onnx_export import export_onnx
from sb3_mobile.mobile.real_env import EnvSource, PlaceholderEnv, RealEnv
from sb3_mobile.mobile.replay_repair import repair_replay
from sb3_mobile.mobile.run_directory import RunDirectory, describe_run
from sb3_mobile.mobile.stopping import Verdict
from sb3_mobile.mobile.stored_arguments import (
    MissingFunction,
    add_missing_functions,
    check_code_arguments,
    export_arguments,
    merge_arguments,
    restore_demonstrations,
)
from sb3_mobile.nets.randomness import seed_global_generators
from sb3_mobile.planning.policy_spec import PolicySource, is_plain_function
from sb3_mobile.planning.weight_transforms import are_weights_equal
from sb3_mobile.rewards import Bonus, Discriminator
from sb3_mobile.rewards.distance import ImitationDistance

if TYPE_CHECKING:
    import pandas as pd

Status = Verdict | Literal["untrained", "budget", "cap", "callback", "interrupted", "unconfirmed"]


class MobILE:
    """Imitates an expert from its states alone, by planning in a learnt model of the env.

    :param env: an id, a `gymnasium.Env` or an SB3 `VecEnv`
    :param demos: anything that `load_demonstrations` takes, or its result
    :param policy: "MlpPolicy", an SB3 policy class, a trained SB3 or BC policy to start from, or a
        function of an observation that acts in place of the first round's random actions
    :param planner: the SB3 algorithm that runs inside the model, built with `planner_kwargs`. TRPO is
        followed by SAC-SVG if it plateaus; "trpo" or "sac_svg" selects one of the two alone.
    :param config: a `MobILEConfig`, or a nested dict of the fields that differ from the defaults
    :param observed: the flat observation indices that the demonstrations hold, if not all
    :param check_units: whether to refuse demonstrations whose units, columns or time step plainly differ from
        the env's
    :param dynamics: your own object in place of the built-in one; likewise `bonus`, `discriminator` and
        `termination`
    :param state_constraints: `{index or column name: (low, high)}`, or a function from (n, width) raw states
        to whether each is allowed. A safety filter keeps real steps inside them, as far as it can predict.
    :param fallback_policy: a trusted SB3 policy or function of an observation, which the filter switches to
    :param output_directory: where each real step is logged and the run is checkpointed. If it holds this run
        already, the run resumes from there.
    :param seed: None draws one
    :param device: where the models and `policy` live. "auto" is the CPU.
    :param custom_logger: an SB3 or imitation logger, in place of `verbose` and `tensorboard_log`
    """

    def __init__(
        self,
        env: EnvSource | RealEnv,
        demos: Any,
        policy: PolicySource = "MlpPolicy",
        *,
        policy_kwargs: dict[str, Any] | None = None,
        planner: type[BaseAlgorithm] | Literal["trpo", "sac_svg"] = TRPO,
        planner_kwargs: dict[str, Any] | None = None,
        config: MobILEConfig | Mapping[str, Any] | None = None,
        observed: Sequence[int] | None = None,
        check_units: bool = True,
        dynamics: Dynamics | None = None,
        bonus: Bonus | None = None,
        discriminator: Discriminator | None = None,
        termination: Termination | None = None,
        state_constraints: ConstraintSource | None = None,
        fallback_policy: Any = None,
        output_directory: PathLike | RunDirectory | None = None,
        seed: int | None = 0,
        device: torch.device | str = "auto",
        verbose: int = 0,
        tensorboard_log: str | None = None,
        custom_logger: Logger | None = None,
    ) -> None:
        self.verbose, self.tensorboard_log = verbose, tensorboard_log
        self._run_logger, self._timestep_offset = RunLogger(custom_logger), 0
        self.status: Status = "untrained"
        """Why the latest `learn` returned."""
        self._start_time = time.perf_counter()
        self._experience_fingerprints: list[str] = []
        arguments = vars(CustomComponents(dynamics, bonus, discriminator, termination)) | {
            "policy": policy,
            "policy_kwargs": policy_kwargs,
            "planner": planner,
            "planner_kwargs": planner_kwargs,
            "config": config,
            "observed": observed,
            "state_constraints": state_constraints,
            "fallback_policy": fallback_policy,
        }
        if output_directory is not None and not isinstance(output_directory, RunDirectory):
            output_directory = RunDirectory(output_directory)
        self._directory = output_directory
        if self._directory is None:
            self._build_run(env, demos, check_units, seed, device, **arguments)
            return
        with self._directory.lock():
            demos = load_demonstrations(demos)
            state = self._directory.read_state(describe_run(demos, seed, observed))
            if state is None:
                self._build_run(env, demos, check_units, seed, device, **arguments)
            else:
                arguments = merge_arguments(state, arguments)
                env = RealEnv(env.venv if isinstance(env, RealEnv) else env, state["env"])
                self._build_run(env, restore_demonstrations(state), False, seed, device, **arguments)
                self._check_units = check_units
                self._restore_state(state, check_units)
            for steps in self._directory.replay_log(self._run.collector):
                self._run.safety_filter.count_events(steps)

    def _build_run(
        self,
        env: EnvSource | RealEnv,
        demos: Any,
        check_units: bool,
        seed: int | None,
        device: torch.device | str,
        **arguments: Any,
    ) -> None:
        self._env = env if isinstance(env, RealEnv) else RealEnv(env)
        self.observation_space, self.action_space = self._env.observation_space, self._env.action_space
        check_spaces(self.observation_space, self.action_space)
        arguments = resolve_planner_name(arguments, MobILEConfig())
        self.config: MobILEConfig = arguments["config"]
        self._observed: Sequence[int] | None = arguments["observed"]
        self._check_units = check_units
        self._run, self._inference_policy = build_run(self._env, demos, arguments, check_units, seed, device)
        self._update_inference_policy()
        self._initial_function = arguments["policy"] if is_plain_function(arguments["policy"]) else None
        self._arguments: dict[str, Any] = arguments | {
            "policy": self._run.spec.policy_spec.policy_class or "MlpPolicy",
            "policy_kwargs": self._run.spec.policy_spec.kwargs,
            "state_constraints": (constraints := self._run.spec.constraints) and constraints.resolve_source(),
            "observed": None if self._observed is None else list(self._observed),
        }

    def _restore_state(self, state: dict[str, Any], check_demonstrations: bool) -> None:
        self._run.load_state_dict(state["run"])
        if not check_demonstrations:
            self._run.demonstration_check.is_pending, self._run.demonstration_check.mismatch = False, None
        self.status, self._timestep_offset = state["status"], state["timestep_offset"]
        limit = self._run.learner.features.max_action_change
        stored_limit = state["run"]["features"] and state["run"]["features"].max_action_change
        # A function is not stored, so it is assumed to be the same one.
        constraints = self._arguments["state_constraints"]
        is_function = callable(constraints) and "state_constraints" in state["to_pass_again"]
        if limit != stored_limit or not (
            is_function or constraints == state["arguments"].get("state_constraints")
        ):
            self._run.change_limits()
            self.status = "unconfirmed" if self.status == "converged" else self.status
        self._update_inference_policy()
        self._experience_fingerprints = state["experience_fingerprints"]
        run_name, run_id = state["tensorboard_run"]
        # The name becomes a path under tensorboard_log, so the file may not supply directories.
        self._run_logger.run_name, self._run_logger.run_id = Path(run_name).name, int(run_id)

    def _record_changes(self) -> AbstractContextManager[None]:
        """Wraps every change to the run, so that `output_directory` holds it."""
        return self._directory.record_changes(self, self._run.collector) if self._directory else nullcontext()

    def _write_checkpoint(self) -> None:
        if self._directory is not None:
            self._directory.write_checkpoint(self)

    def learn(
        self,
        total_timesteps: int | None = None,
        callback: MaybeCallback = None,
        progress_bar: bool = False,
        reset_num_timesteps: bool = False,
        *,
        log_interval: int | None = 1,
        tb_log_name: str = DEFAULT_LOG_NAME,
    ) -> MobILE:
        """Take at most `total_timesteps` more real steps, training as they come.

        With no budget, stop once a policy passes the acceptance test, once more steps are unlikely to help,
        or at `config.rounds.max_steps`. `status` says which.

        :param reset_num_timesteps: whether `num_timesteps` restarts from 0, in a new TensorBoard run
        :param log_interval: the number of rounds between log entries, or None for no entries
        :param tb_log_name: the name of the run under `tensorboard_log`
        """
        budget = self._resolve_budget(total_timesteps)
        if log_interval is not None and log_interval < 1:
            raise ValueError(
                f"log_interval must be a positive number of rounds, or None, not {log_interval}."
            )
        self._run_logger.select_run(tb_log_name, reset_num_timesteps and self.num_timesteps > 0)
        if reset_num_timesteps:
            self._timestep_offset = self.real_step_count
        callbacks = combine_callbacks(callback, progress_bar, self._env, self)
        self._learn(budget, total_timesteps is None, callbacks, log_interval)
        return self

    def train(
        self, total_timesteps: int | None = None, callback: MaybeCallback | Callable[[int], Any] = None
    ) -> None:
        """`learn`, as imitation spells it. A function of one argument gets each round's index, from 0."""
        if not callable(callback) or not is_round_callback(callback):
            self.learn(total_timesteps, callback)
            return
        callbacks = combine_callbacks(None, False, self._env, self)
        self._learn(self._resolve_budget(total_timesteps), total_timesteps is None, callbacks, 1, callback)

    def _resolve_budget(self, total_timesteps: int | None) -> int:
        budget = self.config.rounds.max_steps if total_timesteps is None else total_timesteps
        if not isinstance(budget, Real) or not 0 <= budget < np.inf:
            raise ValueError(f"total_timesteps must be a number of real steps, or None, not {budget!r}.")
        return int(budget) // self.n_envs * self.n_envs

    def _learn(
        self,
        budget: int,
        is_auto_stopping: bool,
        callback: BaseCallback,
        log_interval: int | None,
        round_callback: Callable[[int], Any] | None = None,
    ) -> None:
        last_timestep = self.num_timesteps + budget
        with self._record_changes():
            self.status, self._start_time = "interrupted", time.perf_counter()
            self._write_checkpoint()  # Before any real step: the log needs a base, and the disk may be full.
            self._run.resume_collection(is_auto_stopping)
            self._update_inference_policy()
            callback.on_training_start({"self": self, "total_timesteps": last_timestep}, globals())
            try:
                callbacks = RoundCallbacks(callback, self, last_timestep, self._write_checkpoint)
                self.status = self._run_rounds(callbacks, log_interval, round_callback)
                run_final_evaluations(callback, self.num_timesteps)
            finally:
                callback.on_training_end()
        if mismatch := self._run.demonstration_check.mismatch:
            warnings.warn(mismatch, MismatchWarning, stacklevel=3)
        if self.verbose:
            print(f"MobILE stopped after {self.real_step_count} real steps: {self.status}")

    def _run_rounds(
        self, callbacks: RoundCallbacks, log_interval: int | None, round_callback: Callable[[int], Any] | None
    ) -> Status:
        run = self._run
        for round_index in count():
            if run.demonstration_check.mismatch:
                return "mismatch"
            if not (callbacks.has_budget() or run.untrained_step_count):
                break
            first_step = run.round_start_step
            try:
                if not run.run_round(callbacks):
                    return "callback"
                new_steps = run.replay_buffer.transitions[first_step - run.round_start_step :]
                self._env.update_normalization(new_steps.next_states)
            finally:
                self._update_inference_policy()
            self._write_checkpoint()
            if log_interval and len(run.history) % log_interval == 0:
                self._log_round(run.history[-1] | callbacks.episode_log.compute_metrics())
            if round_callback is not None:
                round_callback(round_index)
            if not callbacks.report_last_step():
                return "callback"
            if run.is_auto_stopping and (verdict := run.compute_verdict()):
                return verdict
        return "cap" if run.is_auto_stopping else "budget"

    def _update_inference_policy(self) -> None:
        self._inference_policy = self._inference_policy.copy_for_features(self._run.learner.features)
        self._inference_policy.load_weights(self._run.get_selected_weights())

    def assess_policy(self, n_eval_episodes: int | None = None) -> AssessmentResult:
        """Run the returned policy deterministically, and test it against the demonstrations with no reward.

        The episodes are real steps: they are counted and stored, and the next `learn` trains on them.

        :param n_eval_episodes: None takes only as many episodes as the decision needs
        """
        check_episode_count(n_eval_episodes)
        with self._record_changes():
            self._write_checkpoint()
            result = self._run.assess_selected_policy(n_eval_episodes)
            if self.status == "converged" and self.verdict != "converged":
                self.status = "unconfirmed"
            self._update_inference_policy()
        return result

    def add_experience(
        self,
        observations: Any,
        actions: Any = None,
        next_observations: Any = None,
        terminated: Any | None = None,
    ) -> None:
        """Store real steps that you already have, of any quality, in raw units. They count as no real step.

        :param observations: one for each step or, alone, any source of `load_demonstrations` with actions
        :param terminated: whether each step ended the task; a time limit does not count
        """
        space, log = self.observation_space, (observations, actions, next_observations, terminated)
        if actions is None and next_observations is None and terminated is None:
            space, log = flatten_space(space), load_experience(observations, space)
        elif actions is None or next_observations is None:
            raise ValueError("Pass both actions and next_observations, or only a source that holds them.")
        steps = parse_experience(space, self.action_space, *log, self._env.encoder, self._check_units)
        fingerprint = compute_fingerprint([steps.states, steps.actions, steps.next_states, steps.terminated])
        if self._directory is not None and fingerprint in self._experience_fingerprints:
            return  # A script that resumes its run makes this call again.
        with self._record_changes():
            self._run.replay_buffer.prepend_steps(steps)
            self._experience_fingerprints.append(fingerprint)
            collector, value_range = self._run.collector, self._run.evaluator.value_range
            repair_replay(
                collector, 0, len(steps), value_range, lambda row: f"row {row} of the added experience"
            )
            self._env.update_normalization(self._run.replay_buffer.transitions.next_states[: len(steps)])
            self._update_inference_policy()

    def learn_offline(self, rounds: int = 8) -> MobILE:
        """Train on the stored steps, and leave the env alone."""
        if not len(self._run.replay_buffer):
            raise ValueError("There is no experience to train on. Call add_experience() or learn() first.")
        for _ in range(rounds):
            with self._record_changes():
                self._run.run_round(None)
                self._update_inference_policy()
        return self

    def predict(
        self,
        observation: Any,
        state: tuple[np.ndarray, ...] | None = None,
        episode_start: np.ndarray | None = None,
        deterministic: bool = True,
    ) -> tuple[np.ndarray, tuple[np.ndarray, ...] | None]:
        """An action in the env's units for an observation as the env gives it, or a batch of each.

        A policy with history needs the `state` that the last call returned, and `episode_start`.
        """
        self._inference_policy.check_observations(observation)
        return self.policy.predict(observation, state, episode_start, deterministic)

    def reward_fn(self, state: Any, action: Any, next_state: Any, done: Any) -> np.ndarray:
        """The learnt imitation reward in [0, 1], as imitation's `RewardFn`. It reads raw states alone."""
        rows = (flatten_observations(self.observation_space, batch) for batch in (state, next_state))
        return self._run.learner.score_pairs(StatePairs(*map(self._env.encoder.encode_states, rows)))

    def set_demonstrations(self, demonstrations: Any) -> None:
        """Imitate these from now on. Real steps, models and the policy are kept, and scores are not."""
        with self._record_changes():
            expert = read_expert(
                demonstrations, self._env, self._run.collector, self._observed, self._check_units
            )
            self._run.change_expert(expert, self._check_units)
            self.status = "untrained"
            self._update_inference_policy()

    def set_env(self, env: EnvSource, force_reset: bool = True) -> None:
        """Take real steps in `env` from now on. It needs the same spaces, but not the same number of copies.

        `force_reset` is accepted as in SB3, and has no effect: every `learn` starts with a reset.
        """
        for argument in self._arguments.values():
            if isinstance(argument, MissingFunction):
                argument()
        real_env = RealEnv(env, self._env.state_dict())
        with self._record_changes():
            with seed_global_generators(np.random.default_rng(0)):
                self._inference_policy = self._inference_policy.copy_for_env(real_env)
            self._env = real_env
            self._run.collector.set_env(real_env.raw)
            self._run.change_env()
            if self.status == "converged":
                self.status = "unconfirmed"
            self._update_inference_policy()

    def to_sb3(self, algorithm: type[BaseAlgorithm] | None = None, **kwargs: Any) -> BaseAlgorithm:
        """A plain SB3 algorithm on the real env, by default the planner's, with a copy of the policy."""
        return self._inference_policy.to_sb3(algorithm, kwargs)

    def export_onnx(self, path: PathLike) -> None:
        """Write the returned policy as an ONNX model, from raw observations to clipped actions.

        It has no safety filter.
        """
        names = dict(zip(self.observed, self.demonstrations.names or (), strict=False))
        metadata = {
            "observation_names": [names.get(index) for index in range(flatdim(self.observation_space))]
        }
        run = self._run
        export_onnx(
            path, run.learner, run.get_selected_weights(), self.observation_space, self._env.encoder, metadata
        )

    def save(self, path: PathOrFile) -> None:
        """Write the whole run to a binary file object, or atomically to a path. The file holds no code."""
        arguments = self._arguments
        if self._initial_function is not None and not self._run.scheduler.has_policy:
            arguments = arguments | {
                "policy": self._initial_function
            }  # Or the warm-up would resume at random.
        state = export_arguments(arguments, self.demonstrations) | {
            "env": self._env.state_dict(),
            "experience_fingerprints": self._experience_fingerprints,
            "timestep_offset": self._timestep_offset,
            "tensorboard_run": (self._run_logger.run_name, self._run_logger.run_id),
            "status": self.status,
            "run": self._run.state_dict(),
        }
        write_checkpoint(path, state)

    @classmethod
    def load(cls, path: PathOrFile, env: EnvSource | None = None, **kwargs: Any) -> MobILE:
        """Open a saved run. Without `env` it can do all but take real steps.

        `kwargs` are the constructor's. Your own objects and classes must be passed again.
        """
        state = read_checkpoint(path)
        kwargs = add_missing_functions(state, kwargs) if env is None else kwargs
        check_code_arguments(state, kwargs, "MobILE.load(path, env")
        if "config" in kwargs and "config" in state["arguments"]:  # A dict keeps the stored limits.
            kwargs["config"] = resolve_config(kwargs["config"], state["arguments"]["config"])
        demos, check_units = restore_demonstrations(state), kwargs.get("check_units", env is not None)
        source = PlaceholderEnv(*state["env"]["spaces"]) if env is None else env
        if kwargs.get("output_directory") is not None:
            identity = {"initial_checkpoint": state["run"]["collector"]}
            directory = kwargs["output_directory"] = RunDirectory(kwargs["output_directory"], identity)
            if directory.has_checkpoint:
                return cls(source, demos, **{"observed": state["arguments"].get("observed")} | kwargs)
        model = cls(
            RealEnv(source, state["env"]), demos, **state["arguments"] | {"check_units": False} | kwargs
        )
        model._check_units = check_units
        model._restore_state(state, kwargs.get("check_units", True))
        return model

    @property
    def policy(self) -> BasePolicy:
        """An SB3 policy on the real env: the one chosen so far."""
        return self._inference_policy.policy

    @property
    def num_timesteps(self) -> int:
        """`real_step_count`, or the part of it since `learn(reset_num_timesteps=True)`."""
        return self.real_step_count - self._timestep_offset

    @property
    def real_step_count(self) -> int:
        """Real steps so far, those of assessments included."""
        return self._run.collector.step_count

    @property
    def experience(self) -> Transitions:
        """A copy of the stored real steps, oldest first."""
        if not len(self._run.replay_buffer):
            raise ValueError("There is no experience yet. Call add_experience() or learn() first.")
        return self._env.encoder.decode_batch(Transitions.join([self._run.replay_buffer.transitions]))

    @property
    def resolved_config(self) -> MobILEConfig:
        """`config`, with the settings that depend on the task filled in."""
        features, planning = self._run.learner.features, self._run.learner.optimizer.config
        rounds = replace(self.config.rounds, max_action_change=features.max_action_change)
        return replace(
            self.config, rounds=rounds, planning=planning, features=FeatureConfig.from_feature_map(features)
        )

    @property
    def history(self) -> pd.DataFrame:
        """The logged metrics that need no reward: one row for each round, with its real `steps`."""
        import pandas as pd  # It takes longer to import than all of this package.

        return pd.DataFrame(self._run.history)

    @property
    def demonstrations(self) -> Demonstrations:
        """The expert's episodes, with their columns in the order of `observed`."""
        return self._run.learner.expert.demos

    @property
    def distance(self) -> ImitationDistance:
        """Call it on (n, observed) states for their imitation distance."""
        return self._run.learner.expert.raw_distance

    @property
    def observed(self) -> list[int]:
        """The flat observation indices that the demonstrations hold."""
        return list(range(flatdim(self.observation_space)) if self._observed is None else self._observed)

    @property
    def verdict(self) -> Verdict | None:
        """Whether the run so far gives a plain `learn()` a reason to stop, and which."""
        return self._run.compute_verdict()

    @property
    def assessment(self) -> AssessmentResult | None:
        """The latest assessment of the returned policy, or None if that policy has not been run yet."""
        selector, weights = self._run.selector, self._run.get_selected_weights()
        policies = (each for each in (selector.latest, selector.accepted, selector.best) if each is not None)
        return next((each.result for each in policies if are_weights_equal(each.weights, weights)), None)

    @property
    def has_constraints(self) -> bool:
        return self._run.spec.constraints is not None

    @property
    def n_envs(self) -> int:
        return self._env.venv.num_envs

    @property
    def logger(self) -> Logger:
        return self._run_logger.get_logger(self.verbose, self.tensorboard_log)

    @logger.setter
    def logger(self, logger: Logger) -> None:
        self.set_logger(logger)

    def set_logger(self, logger: Logger) -> None:
        self._run_logger.custom_logger = logger

    def dump_logs(self) -> None:
        self.logger.record("time/total_timesteps", self.num_timesteps, exclude="tensorboard")
        self.logger.dump(self.num_timesteps)

    def get_env(self) -> VecEnv:
        return self._env.venv

    def get_vec_normalize_env(self) -> VecNormalize | None:
        return self._env.normalizer

    def _log_round(self, metrics: dict[str, Any]) -> None:
        for name, value in metrics.items():
            if name != "steps":
                self.logger.record(name, value)
        self.logger.record(
            "time/time_elapsed", int(time.perf_counter() - self._start_time), exclude="tensorboard"
        )
        self.dump_logs()


with suppress(ImportError):
    import_imitation("algorithms.base").DemonstrationAlgorithm.register(MobILE)

"""From `MobILE`'s constructor arguments to the parts of a run."""

from collections.abc import Sequence
from dataclasses import fields, replace
from typing import Any

import numpy as np
import torch
from gymnasium.spaces import flatdim, flatten_space
from sb3_contrib import TRPO

from sb3_mobile.data.collector import Collector
from sb3_mobile.data.demonstrations import load_demonstrations
from sb3_mobile.data.encoding import fit_state_encoder
from sb3_mobile.data.preparation import prepare_demonstrations
from sb3_mobile.data.replay_buffer import ReplayBuffer
from sb3_mobile.mobile.config import MobILEConfig, resolve_config
from sb3_mobile.mobile.constraints import StateConstraints
from sb3_mobile.mobile.controllers import create_controller
from sb3_mobile.mobile.feature_policy import get_feature_map
from sb3_mobile.mobile.inference_policy import InferencePolicy
from sb3_mobile.mobile.learner import CustomComponents, LearnerSpec
from sb3_mobile.mobile.normalization import find_training_normalizer
from sb3_mobile.mobile.real_env import RealEnv
from sb3_mobile.mobile.run import Run
from sb3_mobile.nets.randomness import seed_global_generators
from sb3_mobile.planning.config import PlanningConfig
from sb3_mobile.planning.expert_dataset import ExpertDataset
from sb3_mobile.planning.policy_spec import is_plain_function, parse_policy_argument


def resolve_planner_name(arguments: dict[str, Any], defaults: MobILEConfig) -> dict[str, Any]:
    """Return `arguments` with a `MobILEConfig`, which holds the optimizer's name if `planner` is one."""
    config, planner = resolve_config(arguments["config"], defaults), arguments["planner"]
    if not isinstance(planner, str):
        return arguments | {"config": config}
    if not isinstance(config.planning, PlanningConfig):
        raise ValueError(f"The paper's settings are for TRPO, so they can't take planner={planner!r}.")
    planning = replace(config.planning, optimizer=planner)  # type: ignore[arg-type]
    return arguments | {"config": replace(config, planning=planning), "planner": TRPO}


def build_run(
    env: RealEnv,
    demos: Any,
    arguments: dict[str, Any],
    check_units: bool,
    seed: int | None,
    device: torch.device | str,
) -> tuple[Run, InferencePolicy]:
    config, policy, planner = arguments["config"], arguments["policy"], arguments["planner"]
    rng, device = np.random.default_rng(seed), _parse_device(device)
    collector = Collector(
        env.raw, env.observation_space, ReplayBuffer(config.rounds.replay_size), int(rng.integers(2**31))
    )
    policy_spec, trained = parse_policy_argument(policy, arguments["policy_kwargs"], planner)
    expert = read_expert(demos, env, collector, arguments["observed"], check_units)
    collector.encoder = env.encoder
    spec = LearnerSpec(
        config,
        env.action_space,
        env.encoder,
        CustomComponents(*(arguments[field.name] for field in fields(CustomComponents))),
        planner,
        arguments["planner_kwargs"] or {},
        policy_spec,
        device,
        _parse_constraints(arguments, expert),
    )
    run = Run(collector, spec, expert, rng, check_units)
    _attach_controllers(run, env, policy, arguments["fallback_policy"])
    with seed_global_generators(np.random.default_rng(0)):
        inference_policy = InferencePolicy(
            env, planner, policy_spec, run.learner.optimizer.policy_kwargs, device
        )
    if trained is not None:
        weights = inference_policy.extract_weights(trained, find_training_normalizer(policy, env.normalizer))
        run.set_initial_policy(weights, get_feature_map(trained))
    return run, inference_policy


def read_expert(
    source: Any, env: RealEnv, collector: Collector, observed: Sequence[int] | None, check_units: bool
) -> ExpertDataset:
    """Also fit `env.encoder`, if the env has none yet."""
    space, needs_encoder, demos = (
        env.observation_space,
        not hasattr(env, "encoder"),
        load_demonstrations(source),
    )
    indices = list(range(flatdim(space)) if observed is None else observed)
    # Only a reset shows the offset of a float64 coordinate that the demonstrations leave out.
    needs_reset = check_units or (
        needs_encoder and len(indices) < flatdim(space) and flatten_space(space).dtype == np.float64
    )
    start = collector.reset_envs()[0] if needs_reset else np.zeros(flatdim(space))
    demos = prepare_demonstrations(demos, space, start, observed, check_units)
    if needs_encoder:
        env.encoder = fit_state_encoder(space, np.concatenate(demos.episodes), indices, start)
    return ExpertDataset(demos, observed, env.encoder, env.time_limit)


def _parse_constraints(arguments: dict[str, Any], expert: ExpertDataset) -> StateConstraints | None:
    if (source := arguments["state_constraints"]) is None and getattr(
        arguments["policy"], "has_constraints", False
    ):
        raise ValueError(
            "The run given as policy has state_constraints. Pass them again, or {} to train without any."
        )
    if source is None or source == {}:
        if arguments["fallback_policy"] is not None:
            raise ValueError("fallback_policy acts only to keep state_constraints, so pass those too.")
        return None
    indices = expert.observed_indices
    return StateConstraints(source, expert.width, dict(zip(expert.demos.names or (), indices, strict=False)))


def _attach_controllers(run: Run, env: RealEnv, policy: Any, fallback_policy: Any) -> None:
    """A plain function reads raw observations, since a `VecNormalize`'s statistics change in training."""
    if fallback_policy is not None:
        normalizer = None if is_plain_function(fallback_policy) else env.normalizer
        run.safety_filter.fallback = create_controller(
            fallback_policy, env, run.collector, "fallback_policy", normalizer
        )
        run.behavior_policy.initial_controller = run.safety_filter.get_fallback_actions
    if is_plain_function(policy) and policy != fallback_policy:
        run.behavior_policy.initial_controller = create_controller(policy, env, run.collector, "policy", None)


def _parse_device(name: torch.device | str) -> torch.device:
    kind = str(name).partition(":")[0]
    if kind not in ("auto", "cpu") and not getattr(getattr(torch, kind, None), "is_available", bool)():
        raise ValueError(f"The device must be auto, cpu, or one that torch finds here, not {name}.")
    return torch.device("cpu" if name == "auto" else name)

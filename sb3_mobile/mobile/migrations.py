"""Bringing the contents of older checkpoints up to date."""

from dataclasses import replace
from typing import Any

import numpy as np
import torch
from gymnasium.spaces import flatdim

from sb3_mobile.data.encoding import StateEncoder


def migrate_version_1(state: dict[str, Any]) -> None:
    """Version 1 planned with sampled returns, and kept no history but the imitation distances."""
    if config := state["arguments"].get("config"):
        state["arguments"]["config"] = replace(config, planning=replace(config.planning, pathwise=False))
    run = state["run"]
    del run["learner"]["own"]["inverse_error"]
    rounds = zip(run["selection"]["steps"], run["selection"]["raw_distances"], strict=True)
    run["history"] = [{"steps": steps, "imitation/distance": distance} for steps, distance in rounds]


def migrate_version_2(state: dict[str, Any]) -> None:
    """Version 2 planned in full from the start, and a policy that needs that would not outlast cloning."""
    state["run"]["learner"]["own"]["plans_in_full"] = True


def migrate_version_3(state: dict[str, Any]) -> None:
    """Version 3 stored raw states, and no assessment, `VecNormalize` statistics, column names or log name."""
    spaces = state.pop("spaces")
    state["env"] = {
        "spaces": spaces,
        "time_limit": state.pop("time_limit"),
        "encoder": vars(StateEncoder.create_identity(flatdim(spaces[0]))),
        "normalizer": None,
    }
    state["demos"]["names"] = None
    state["timestep_offset"], state["tensorboard_run"] = 0, ("MobILE", 0)
    _migrate_selection(state["run"])
    if state["status"] == "converged":
        state["status"] = "unconfirmed"  # No acceptance test supported it.


def _migrate_selection(run: dict[str, Any]) -> None:
    """Version 3 chose its policy by the imitation distance. That choice stands until a policy is scored."""
    old, trial_step_count = run.pop("selection"), run.pop("trial_steps")
    weights, timestep = _select_version_3_weights(old), run["collector"]["n_steps"]
    best = None if weights is old["average"] else {"weights": weights, "timestep": timestep, "result": None}
    run["selector"] = {"ema_weights": old["average"], "accepted": None, "best": best, "latest": None}
    run["selector"] |= {"scores": [], "successes": [], "attempt_number": 1}
    run["progress"] = {"timesteps": old["steps"], "distances": old["raw_distances"]}
    counters = {
        "step_count": trial_step_count,
        "screening_step_count": trial_step_count,
        "episode_count": len(old["trials"]),
        "success_count": sum(old["trials"]),
        "last_episode_length": 0,
    }
    run["evaluator"] = {"counters": counters, "baselines": {}, "candidate": None}
    run |= {"must_check_demonstrations": False, "mismatch": None, "env_change_step": 0}


def _select_version_3_weights(old: dict[str, Any]) -> Any:
    distances = old["distances"]
    if not distances:
        return old["average"]
    trial_count = min(max(old["steps"][-1] // 6000, 3), 5)
    is_in_doubt = old["failing"] or not all(old["trials"][-trial_count:])
    rival_distance = distances[-1] + 0.05 if old["failing"] else min(old["raw_distances"][-3:])
    if is_in_doubt and old["best_trial_distance"] < rival_distance:
        return old["champion"]
    if old["closest"] is not None and distances[-1] > 1.25 * min(distances) + 0.05:
        return old["closest"]
    return old["average"]


def migrate_version_4(state: dict[str, Any]) -> None:
    """Version 4 had other keys, no episode indices and no thresholds."""
    old, state["experience_fingerprints"] = state["run"], []
    own, parts, counters = old["learner"]["own"], old["learner"]["parts"], old["collector"]
    planner = parts["planner"]
    state["run"] = {name: old[name] for name in ("selector", "evaluator", "history")} | {
        "collector": {
            "seed": counters["seed"],
            "step_count": counters["n_steps"],
            "reset_count": counters["n_resets"],
            "termination_count": counters["n_early_ends"],
            "truncation_count": counters["n_abandoned"],
        },
        "replay_buffer": old["replay"]
        and old["replay"] | {"episode_indices": _infer_episodes(old["replay"])},
        "behavior_policy": old["rng"],
        "learner": {
            "dynamics": _migrate_module(parts.get("dynamics")),
            "termination": _migrate_module(parts.get("termination")),
            "bonus": parts.get("bonus"),
            "off_policy_optimizer": None,
            "imitation": _migrate_module(parts.get("discriminator")),
            "bc_trainer": {
                "action_std": own["action_spread"],
                "inverse_model": _migrate_module(parts.get("inverse")),
            },
            "optimizer": {
                "scale": {"mean": planner["scale"]["mean"], "std": planner["scale"]["spread"]},
                "parameters": planner["parts"],
                "temperature": planner["temperature"],
                "imagined_history": parts["matching"]["history"],
            },
        },
        "scheduler": {
            "round_count": own["rounds"],
            "off_policy_reason": None,
            "is_warm_started": own["warm"],
            "min_distance": min(old["progress"]["distances"], default=np.inf),
            "cloning_exit_reason": "as in the loaded checkpoint" if own["plans_in_full"] else None,
        },
        "stopping": old["progress"],
        "demonstration_check": {
            "is_pending": old["must_check_demonstrations"],
            "env_change_step": old["env_change_step"],
            "mismatch": old["mismatch"],
        },
        "latest_weights": own["latest"],
        "round_start_step": old["round_start"],
        # Version 4 returned an accepted policy even with select=False.
        "is_auto_stopping": old["selector"]["accepted"] is not None,
        "safety_filter": {
            "counts": (0, 0),
            "fitted_range": None,
            "fallback_model": None,
            "step_keys": np.empty(0, np.int64),
            "fallback_actions": np.empty(0),
        },
        "features": None,
        "is_detection_pending": not (own["rounds"] or own["warm"]),
        "thresholds": {},
    }


def _migrate_module(state: Any) -> Any:
    """Rename the keys of a built-in module. A user's own component has none of these."""
    if not isinstance(state, dict) or not any(str(key).endswith("scale.spread") for key in state):
        return state
    names = {"seen": "state_range", "moves": "is_varying", "calibrated": "is_fitted", "spread": "std"}
    migrated: dict[str, Any] = {}
    for key, value in state.items():
        prefix, dot, name = key.rpartition(".")  # A user's module may hold a built-in one.
        is_built_in = any(f"{prefix}{dot}{each}spread" in state for each in ("", "scale.", "change_scale."))
        if is_built_in and name in ("is_stochastic", "has_seen_an_end"):
            migrated[f"{prefix}{dot}_extra_state"] = bool(value)
        else:
            migrated[f"{prefix}{dot}{names.get(name, name)}" if is_built_in else key] = value
        if key.endswith("input_scale.spread"):
            owner = key.removesuffix("input_scale.spread")
            migrated[f"{owner}is_varying"] = torch.ones_like(state[f"{owner}change_scale.spread"])
    return migrated


def _infer_episodes(replay: dict[str, np.ndarray]) -> np.ndarray:
    """Chain the steps by their states, since a VecEnv's copies are interleaved. The indices are negative."""
    indices = -1 - np.arange(len(replay["ages"]))
    unfinished: dict[tuple[int, bytes], int] = {}
    for row, age in enumerate(replay["ages"].tolist()):
        indices[row] = unfinished.pop((age, replay["states"][row].tobytes()), indices[row])
        unfinished[age + 1, replay["next_states"][row].tobytes()] = int(indices[row])
    return indices


MIGRATIONS = migrate_version_1, migrate_version_2, migrate_version_3, migrate_version_4

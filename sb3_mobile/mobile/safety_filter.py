"""A predictive safety filter for real steps. It rests on a learnt model, so it is no safety certificate."""

from contextlib import nullcontext
from typing import Any

import numpy as np
import torch

from sb3_mobile.data.collector import Collector
from sb3_mobile.data.spaces import ActionCodec, BoxActions
from sb3_mobile.data.transitions import ActionSource, Transitions
from sb3_mobile.dynamics.inverse import compute_action_loss
from sb3_mobile.mobile.controllers import Controller
from sb3_mobile.mobile.learner import Learner
from sb3_mobile.nets.fitting import FitConfig, fit_network
from sb3_mobile.nets.layers import GatedMLPEnsemble, Standardizer, to_tensor
from sb3_mobile.nets.randomness import RandomStreams


class FallbackModel(torch.nn.Module):
    """A clone of the fallback policy for imagined states. Those would corrupt a real PID's integral."""

    FIT_CONFIG, CAPACITY = FitConfig(steps=300, prior_rows=50), 10_000

    def __init__(self, learner: Learner) -> None:
        super().__init__()
        self.codec, self.scale = learner.policy.codec, Standardizer(learner.features.width)
        self.network = GatedMLPEnsemble(learner.features.width, (32, 32), self.codec.width)
        self.to(learner.world_model.device)

    def fit(self, features: np.ndarray, action_features: np.ndarray) -> None:
        self.scale.fit_statistics(features)

        def compute_loss(inputs: torch.Tensor, targets: torch.Tensor) -> torch.Tensor:
            return compute_action_loss(self.codec, self.network(inputs)[0], targets)

        indices = torch.randint(len(features), (self.FIT_CONFIG.steps, self.FIT_CONFIG.batch_size))
        columns = self.scale(features), to_tensor(action_features)
        fit_network("fallback model", self.network, compute_loss, columns, indices, self.FIT_CONFIG)

    def forward(self, features: torch.Tensor) -> torch.Tensor:
        outputs = self.network(self.scale(features))[0]
        if isinstance(self.codec, BoxActions):
            return outputs.clamp(-1, 1)
        groups = outputs.split(self.codec.sizes.tolist(), dim=1)
        return torch.cat([group == group.amax(dim=1, keepdim=True) for group in groups], dim=1).float()


class SafetyFilter:
    """With a fallback policy, an action is allowed if the fallback could keep the constraints after it.

    Without one, the episode ends once some action could lead to a violation within a few steps.
    """

    PARTICLE_COUNT = 8
    # Steps that are predicted, beyond any dead time: with the fallback acting, and without a fallback.
    RECOVERY_HORIZON, TERMINATION_HORIZON = 30, 3
    # If the fallback could also recover from this many extreme actions, that many checks are skipped.
    SKIPPED_CHECK_COUNT = 4
    # Each predicted step has this many times the ensemble's expected error as noise.
    ERROR_SCALE = 3.0
    # Outside the model's data, the last step's change is extrapolated over this many steps.
    EXTRAPOLATION_STEPS = 8

    def __init__(self, collector: Collector, learner: Learner) -> None:
        self.collector, self.learner = collector, learner
        self.fallback: Controller | None = None
        self._fallback_actions: np.ndarray | None = None
        self.fallback_model: FallbackModel | None = None
        self.intervention_count = self.violation_count = 0
        self.fitted_range: np.ndarray | None = None
        """(2, width) of the real states that the dynamics were fitted on."""
        self._recorded_actions: dict[int, np.ndarray] = {}
        self._skipped_check_count = 0

    def fit_fallback_model(self, replay: Transitions, streams: RandomStreams) -> None:
        """Call after each fit of the dynamics."""
        if self.learner.constraints is None:
            return
        states, self._skipped_check_count = self.collector.replay_buffer.transitions.states, 0
        self.fitted_range = np.stack([states.min(axis=0), states.max(axis=0)])
        steps = replay[-FallbackModel.CAPACITY :]
        keys = _compute_step_keys(steps).tolist()
        self._recorded_actions = {
            key: self._recorded_actions[key] for key in keys if key in self._recorded_actions
        }
        if self._recorded_actions:
            features = steps.states[np.isin(keys, list(self._recorded_actions))]
            with streams.select_stream("fallback_model"):
                (model := FallbackModel(self.learner)).fit(
                    features, np.array(list(self._recorded_actions.values()))
                )
            self.fallback_model = model

    def get_fallback_actions(self) -> np.ndarray:
        """The fallback sees each real observation exactly once, whether or not it acts."""
        assert self.fallback is not None
        if self._fallback_actions is None:
            self._fallback_actions = self.fallback()
        return self._fallback_actions

    def filter_actions(self, actions: np.ndarray, sources: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
        features = self.learner.compute_current_features(self.collector)
        actions = self._limit_action_change(features, actions)
        if self.learner.constraints is not None and not self.collector.step_count:
            self.learner.find_violations(to_tensor(features))  # A faulty function must fail before any step.
        if self.fallback is None:
            return actions, sources
        is_unsafe = self._predict_violations(features, self.learner.policy.codec.encode_features(actions))
        actions[is_unsafe] = self._limit_action_change(features, self.get_fallback_actions())[is_unsafe]
        return actions, np.where(is_unsafe, np.int32(ActionSource.FALLBACK), sources)

    def review_step(self, steps: Transitions) -> tuple[np.ndarray, bool]:
        """Record the latest real steps. Return which are violations, and whether the episodes must end."""
        fallback_actions, self._fallback_actions = self._fallback_actions, None
        is_violation = self.count_events(steps)
        if self.learner.constraints is None:
            return is_violation, False
        if fallback_actions is not None:
            action_features = self.learner.policy.codec.encode_features(fallback_actions)
            self._recorded_actions.update(
                zip(_compute_step_keys(steps).tolist(), action_features, strict=True)
            )
            return is_violation, False
        is_unsafe = self._predict_violations(self.learner.compute_current_features(self.collector), None)
        must_end = bool((is_unsafe & (self.collector.episode_step_indices > 0)).any())
        self.intervention_count += must_end
        return is_violation, must_end

    def count_events(self, steps: Transitions) -> np.ndarray:
        """Add the fallback's steps and the violations to the counts, and return which are violations."""
        if self.learner.constraints is None:
            return np.zeros(len(steps), bool)
        is_violation = self.learner.constraints.find_violations(
            self.collector.encoder.decode_states(steps.next_states)
        )
        self.violation_count += int(is_violation.sum())
        self.intervention_count += int((steps.sources == ActionSource.FALLBACK).sum())
        return is_violation

    def discard_episode_state(self) -> None:
        self._fallback_actions, self._skipped_check_count = None, 0

    def _limit_action_change(self, features: np.ndarray, actions: np.ndarray) -> np.ndarray:
        codec, feature_map = self.learner.policy.codec, self.learner.features
        if feature_map.max_action_change is None:
            return actions.copy()
        unit_actions = feature_map.limit_actions(
            to_tensor(features), to_tensor(codec.encode_features(actions))
        )
        return codec.denormalize_actions(unit_actions.numpy())

    def _predict_violations(self, features: np.ndarray, action_features: np.ndarray | None) -> np.ndarray:
        """:param action_features: the first step's, after which the fallback acts. None is any actions."""
        collector, constraints = self.collector, self.learner.constraints
        assert constraints is not None
        states, changes = collector.states, collector.states - collector.previous_states
        paths = (
            collector.encoder.decode_states(states + step * changes)
            for step in (0, 1, self.EXTRAPOLATION_STEPS)
        )
        is_heading_out = np.any([constraints.find_violations(each) for each in paths], axis=0)
        if self.fitted_range is None or (action_features is not None and self.fallback_model is None):
            return is_heading_out
        # Beyond its data, the ensemble can agree on a wrong prediction.
        is_unfamiliar = ((states < self.fitted_range[0]) | (states > self.fitted_range[1])).any(axis=1)
        is_unfamiliar |= constraints.find_violations(collector.encoder.decode_states(states))
        if is_unfamiliar.any():
            self._skipped_check_count = 0
        if self._skipped_check_count and collector.episode_step_indices.all():
            self._skipped_check_count -= 1
            return np.zeros(len(features), bool)
        with RandomStreams(collector.seed, collector.step_count).select_stream("safety_filter"):
            is_unsafe, is_margin_unsafe = self._simulate_particles(features, action_features)
        self._skipped_check_count = 0 if (is_unsafe | is_margin_unsafe).any() else self.SKIPPED_CHECK_COUNT
        return is_unsafe | (is_unfamiliar & is_heading_out)

    @torch.no_grad()
    def _simulate_particles(self, features: np.ndarray, action_features: np.ndarray | None) -> np.ndarray:
        """Return (2, envs) violations: of the check, and after `SKIPPED_CHECK_COUNT` extreme actions."""
        learner, model, codec = self.learner, self.learner.world_model, self.learner.policy.codec
        particle_actions = _list_extreme_actions(codec, self.PARTICLE_COUNT)
        shape = 2, len(particle_actions), len(features)

        def repeat_rows(rows: np.ndarray) -> torch.Tensor:
            return to_tensor(np.tile(rows, (shape[0] * shape[1], 1)), model.device)

        extreme_actions = to_tensor(np.tile(particle_actions.repeat(len(features), 0), (2, 1)), model.device)
        has_margin = (
            torch.arange(len(extreme_actions), device=model.device)[:, None] >= len(extreme_actions) // 2
        )
        horizon = learner.features.history_length
        horizon += self.TERMINATION_HORIZON if action_features is None else self.RECOVERY_HORIZON

        def compute_action_features(states: torch.Tensor, step: int) -> torch.Tensor:
            if action_features is None or self.fallback_model is None:
                return extreme_actions
            if step == 0:
                return repeat_rows(action_features)
            actions = self.fallback_model(states)
            return extreme_actions.where(has_margin, actions) if step <= self.SKIPPED_CHECK_COUNT else actions

        ensemble, starts = (
            learner.dynamics.ensemble,
            (learner.compute_previous_features(self.collector), features),
        )
        with ensemble.inflate_errors(self.ERROR_SCALE) if ensemble else nullcontext():
            steps = model.generate_rollouts(
                repeat_rows(starts[0]),
                repeat_rows(starts[1]),
                compute_action_features,
                horizon + self.SKIPPED_CHECK_COUNT,
            )
        violations = learner.find_violations(steps.next_states).reshape(-1, *shape)
        return np.stack([violations[:horizon, 0].any(axis=(0, 1)), violations[:, 1].any(axis=(0, 1))])

    def compute_metrics(self) -> dict[str, int]:
        if self.learner.constraints is None:
            return {}
        return {"safety/interventions": self.intervention_count, "safety/violations": self.violation_count}

    def state_dict(self) -> dict[str, Any]:
        return {
            "counts": (self.intervention_count, self.violation_count),
            "fitted_range": self.fitted_range,
            "fallback_model": self.fallback_model and self.fallback_model.state_dict(),
            "step_keys": np.array(list(self._recorded_actions), np.int64),
            "fallback_actions": np.array(list(self._recorded_actions.values())),
        }

    def load_state_dict(self, state: dict[str, Any]) -> None:
        (self.intervention_count, self.violation_count), self.fitted_range = (
            state["counts"],
            state["fitted_range"],
        )
        self._recorded_actions = dict(
            zip(state["step_keys"].tolist(), state["fallback_actions"], strict=True)
        )
        if state["fallback_model"] is not None:
            with RandomStreams(0, 0).select_stream("safety_filter"):
                self.fallback_model = FallbackModel(self.learner)
            self.fallback_model.load_state_dict(state["fallback_model"])


def _list_extreme_actions(codec: ActionCodec, min_count: int) -> np.ndarray:
    """Return features that cover every discrete choice, or every corner of a Box's first three actions."""
    if not isinstance(codec, BoxActions):
        return codec.encode_features(np.arange(max(min_count, int(codec.sizes.max())))[:, None] % codec.sizes)
    bits = np.random.randint(2, size=(min_count, codec.width))
    bits[:, :3] = np.arange(min_count)[:, None] >> np.arange(min(3, codec.width)) & 1
    return 2.0 * bits - 1


def _compute_step_keys(steps: Transitions) -> np.ndarray:
    return (steps.episode_indices.astype(np.int64) << 31) + steps.ages

"""Behavioral cloning from observation (BCO): infer the expert's actions, then fit the policy to them."""

from dataclasses import replace
from typing import Any

import numpy as np
import torch

from sb3_mobile.data.spaces import BoxActions
from sb3_mobile.dynamics import GaussianEnsemble, InverseModel
from sb3_mobile.dynamics.action_regularization import ActionRegularizer
from sb3_mobile.dynamics.inverse import compute_action_loss
from sb3_mobile.nets.fitting import fit_network
from sb3_mobile.nets.layers import to_tensor
from sb3_mobile.planning.config import CloningConfig
from sb3_mobile.planning.normalized_policy import NormalizedPolicy, compute_policy_outputs
from sb3_mobile.planning.round_inputs import RoundSettings, TrainingData, TrainingPhase


class BCTrainer:
    """:param label_noise: the probability of a random discrete action, as a multiple of `action_std`. A
    deterministic policy never tries another action, so the planner could not find its mistakes.
    :param ensemble: used to find inferred actions that have no effect
    """

    # Factors on the configured steps: the first rounds start from nothing, and cloning undoes planning.
    INITIAL_STEP_SCALE, EARLY_TERMINATION_STEP_SCALE = 3, 0.5
    # In half action ranges.
    DEFAULT_ACTION_STD, MIN_ACTION_STD, SATURATION_THRESHOLD = 0.55, 0.2, 0.9
    MAX_LABEL_NOISE = 0.5

    def __init__(
        self,
        config: CloningConfig | None,
        inverse_model: InverseModel | None,
        policy: NormalizedPolicy,
        label_noise: float,
        ensemble: GaussianEnsemble | None,
    ) -> None:
        self.config, self.inverse_model, self.policy = config, inverse_model, policy
        self.label_noise, self.ensemble, self.regularizer = label_noise, ensemble, ActionRegularizer()
        self.action_std = self.DEFAULT_ACTION_STD
        """Of the expert's inferred actions. All action noise is a multiple of it."""

    def clone_inferred_actions(self, data: TrainingData, settings: RoundSettings) -> None:
        if self.config is None or self.inverse_model is None or settings.phase is TrainingPhase.OFF_POLICY:
            return
        policy, codec = self.policy, self.policy.codec
        self.inverse_model.fit(data.replay, data.expert_pairs)
        actions = self.inverse_model.infer_actions(data.expert_pairs)
        if isinstance(codec, BoxActions):
            self.action_std = max(self.MIN_ACTION_STD, float(actions.var(dim=0, correction=0).mean().sqrt()))
        pairs, actions = data.expert_pairs[data.expert_indices], actions[data.expert_indices]
        is_failing = settings.phase is TrainingPhase.EARLY_TERMINATION
        if not isinstance(codec, BoxActions):
            uniform = to_tensor(np.repeat(1 / codec.sizes, codec.sizes), actions.device)
            actions = actions.lerp(uniform, min(self.label_noise * self.action_std, self.MAX_LABEL_NOISE))
        elif self.ensemble is not None and self.ensemble.is_fitted and not is_failing:
            actions = self.regularizer.clip_ineffective_actions(self.ensemble, data.replay, pairs, actions)

        step_scale = self.EARLY_TERMINATION_STEP_SCALE if is_failing else 1
        config = replace(
            self.config.fit,
            steps=round(
                self.config.fit.steps * (self.INITIAL_STEP_SCALE if settings.is_initial_round else step_scale)
            ),
            # Few demonstrations fill the sample with duplicates, which are not more data.
            prior_rows=round(self.config.fit.prior_rows * max(1, len(pairs) / len(data.expert_pairs))),
        )

        def compute_loss(inputs: torch.Tensor, targets: torch.Tensor) -> torch.Tensor:
            outputs = compute_policy_outputs(policy.network, inputs)
            return compute_action_loss(codec, outputs, targets, self.SATURATION_THRESHOLD)

        indices = torch.randint(len(pairs), (config.steps, config.batch_size))
        columns = policy.scale(pairs.states), actions
        fit_network("cloned policy", policy.network, compute_loss, columns, indices, config)

    def state_dict(self) -> dict[str, Any]:
        inverse_state = self.inverse_model and self.inverse_model.state_dict()
        return {"action_std": self.action_std, "inverse_model": inverse_state}

    def load_state_dict(self, state: dict[str, Any]) -> None:
        self.action_std = state["action_std"]
        if self.inverse_model is not None and state["inverse_model"] is not None:
            self.inverse_model.load_state_dict(state["inverse_model"])

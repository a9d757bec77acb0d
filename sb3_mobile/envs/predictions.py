"""A batch of the world model's steps."""

from collections.abc import Sequence
from dataclasses import dataclass
from functools import cached_property

import torch

from sb3_mobile.data.transitions import ImaginedSteps, StatePairs
from sb3_mobile.envs.adapters import DynamicsAdapter, TerminationAdapter


@dataclass(frozen=True)
class PredictedTransitions:
    """Derived values are computed on first use, so a rollout computes them once, for all of its steps."""

    dynamics: DynamicsAdapter
    termination: TerminationAdapter
    states: torch.Tensor
    action_features: torch.Tensor
    next_states: torch.Tensor
    member_outputs: torch.Tensor

    @staticmethod
    def concatenate(batches: Sequence[PredictedTransitions]) -> PredictedTransitions:
        names = "states", "action_features", "next_states"
        states, features, next_states = (
            torch.cat([getattr(each, name) for each in batches]) for name in names
        )
        outputs = torch.cat([each.member_outputs for each in batches], dim=1)
        return PredictedTransitions(
            batches[0].dynamics, batches[0].termination, states, features, next_states, outputs
        )

    @cached_property
    def uncertainty(self) -> torch.Tensor:
        return self.dynamics.compute_uncertainty(self.member_outputs)

    @cached_property
    def terminated(self) -> torch.Tensor:
        return self.termination.compute_logits(self.next_states.detach()) > 0

    def to_pairs(self) -> StatePairs:
        return StatePairs(self.states.numpy(force=True), self.next_states.numpy(force=True))

    def to_arrays(self) -> ImaginedSteps:
        pairs, actions = self.to_pairs(), self.dynamics.decode_actions(self.action_features)
        return ImaginedSteps(pairs.states, pairs.next_states, actions, self.uncertainty.numpy(force=True))

"""The world model: dynamics, termination and reward, on the tensors of one device."""

from collections.abc import Callable, Sequence
from dataclasses import dataclass

import torch

from sb3_mobile.data.transitions import StatePairs, Transitions
from sb3_mobile.envs.adapters import DynamicsAdapter, TerminationAdapter
from sb3_mobile.envs.predictions import PredictedTransitions
from sb3_mobile.envs.reward_terms import RewardTerm
from sb3_mobile.nets.layers import to_tensor


@dataclass(frozen=True)
class WorldModel:
    dynamics: DynamicsAdapter
    termination: TerminationAdapter
    reward_terms: Sequence[RewardTerm]
    device: torch.device

    def predict_transitions(
        self, states: torch.Tensor, action_features: torch.Tensor, previous_states: torch.Tensor
    ) -> PredictedTransitions:
        """Sample one step from each state. The result is differentiable wherever the components are."""
        next_states, outputs = self.dynamics.sample_next_states(states, action_features, previous_states)
        return PredictedTransitions(
            self.dynamics, self.termination, states, action_features, next_states, outputs
        )

    @torch.no_grad()
    def predict_real_steps(self, steps: Transitions) -> PredictedTransitions:
        columns = steps.states, self.dynamics.codec.encode_features(steps.actions), steps.previous_states
        return self.predict_transitions(*(to_tensor(column, self.device) for column in columns))

    def compute_rewards(self, steps: PredictedTransitions) -> torch.Tensor:
        return torch.stack([term.weight * term.compute_rewards(steps) for term in self.reward_terms]).sum(0)

    def sample_starts(self, starts: StatePairs, count: int) -> tuple[torch.Tensor, torch.Tensor]:
        """Return the previous and the current states of `count` of the steps in `starts`."""
        pairs = starts.sample(count)
        return to_tensor(pairs.states, self.device), to_tensor(pairs.next_states, self.device)

    def reset_states(
        self, steps: PredictedTransitions, is_done: torch.Tensor, starts: StatePairs
    ) -> tuple[torch.Tensor, torch.Tensor]:
        """Return the previous and the current states after `steps`, with new starts where `is_done`."""
        previous_states, states = steps.states.clone(), steps.next_states.clone()
        previous_states[is_done], states[is_done] = self.sample_starts(starts, int(is_done.sum()))
        return previous_states, states

    def generate_rollouts(
        self,
        previous_states: torch.Tensor,
        states: torch.Tensor,
        compute_action_features: Callable[[torch.Tensor, int], torch.Tensor],
        step_count: int,
        restarts: StatePairs | None = None,
    ) -> PredictedTransitions:
        """Return `step_count` steps from each state, in rows that run through the episodes, then the steps.

        :param compute_action_features: takes the states and the step's index
        :param restarts: where terminated episodes restart. With None they continue, and must be masked.
        """
        batches = []
        for step in range(step_count):
            steps = self.predict_transitions(states, compute_action_features(states, step), previous_states)
            batches.append(steps)
            if restarts is not None:
                previous_states, states = self.reset_states(steps, steps.terminated, restarts)
            elif self.dynamics.is_built_in:
                previous_states, states = states, steps.next_states
            else:  # A custom model need not be stable beyond a termination.
                previous_states, states = states, states.where(steps.terminated[:, None], steps.next_states)
        return PredictedTransitions.concatenate(batches)

"""Regularization of inferred actions that have no effect.

A motor that holds a joint against its limit gives the same states whatever its torque. The inverse model then
reproduces the learner's own torque, which may be needlessly large.
"""

import torch

from sb3_mobile.data.transitions import StatePairs, Transitions
from sb3_mobile.dynamics.ensemble import GaussianEnsemble
from sb3_mobile.nets.layers import to_tensor


class ActionRegularizer:
    # An action is ineffective if its effect is under this fraction of the same actuator's effect at this
    # quantile of the earliest real steps, which are the least confined. Actuators differ in strength.
    MIN_EFFECT_FRACTION, EFFECT_QUANTILE, REFERENCE_STEP_COUNT = 0.45, 0.75, 500
    # In root mean squares of the effective actions.
    MAGNITUDE_LIMIT = 1.3
    # An expert whose median action exceeds this, in half ranges, may press against joint limits on purpose.
    MAX_MEDIAN_ACTION = 0.4

    @torch.no_grad()
    def clip_ineffective_actions(
        self, ensemble: GaussianEnsemble, replay: Transitions, pairs: StatePairs, actions: torch.Tensor
    ) -> torch.Tensor:
        """Clip each of the unit `actions` (n, width) whose halving barely changes the predicted step."""
        if actions.abs().median() > self.MAX_MEDIAN_ACTION:
            return actions
        steps = replay[: self.REFERENCE_STEP_COUNT]
        step_actions = to_tensor(ensemble.codec.encode_features(steps.actions), actions.device)
        references = _compute_effects(ensemble, steps, step_actions).quantile(self.EFFECT_QUANTILE, dim=0)
        effects = _compute_effects(ensemble, pairs, actions)
        references = references.clamp(max=effects.quantile(self.EFFECT_QUANTILE))
        is_ineffective = effects < self.MIN_EFFECT_FRACTION * references
        limit = self.MAGNITUDE_LIMIT * actions[~is_ineffective].square().mean().sqrt()
        return torch.where(is_ineffective, actions.clamp(-limit, limit), actions)


def _compute_effects(ensemble: GaussianEnsemble, pairs: StatePairs, actions: torch.Tensor) -> torch.Tensor:
    """Return how much halving each action changes the predicted step, per unit of action."""
    previous_states = 2 * pairs.states - pairs.next_states

    def predict_changes(features: torch.Tensor) -> torch.Tensor:
        return (
            ensemble.compute_outputs(pairs.states, features, previous_states).chunk(2, dim=-1)[0].mean(dim=0)
        )

    changes, masks = predict_changes(actions), torch.eye(actions.shape[1], device=actions.device)
    differences = [(predict_changes(actions * (1 - mask / 2)) - changes).norm(dim=1) for mask in masks]
    return torch.stack(differences, dim=1) / actions.abs().clamp(min=1e-3)

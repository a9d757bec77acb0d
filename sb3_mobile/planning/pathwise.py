"""TRPO's advantages from pathwise gradients (stochastic value gradients), in place of sampled returns.

One action barely changes a noisy return, so most of a sampled policy gradient is noise. A differentiable
world model gives each action's effect directly.
"""

import numpy as np
import torch
from sb3_contrib import TRPO

from sb3_mobile.data.transitions import StatePairs
from sb3_mobile.envs.world_model import WorldModel
from sb3_mobile.planning.normalized_policy import NormalizedPolicy
from sb3_mobile.planning.trpo import fill_buffer


def compute_lambda_terms(
    rewards: torch.Tensor, next_values: torch.Tensor, gamma: float, gae_lambda: float
) -> tuple[torch.Tensor, torch.Tensor]:
    """Return terms (steps, n) and discounts (steps, 1) such that the lambda-return from step t is the sum of
    the terms from t on, divided by discount t. Rewards and values past an episode's end must be zero."""
    steps = torch.arange(len(rewards), device=rewards.device)
    discounts = ((gamma * gae_lambda) ** steps[:, None]).clamp(min=1e-30)
    bootstrap_weights = torch.full_like(discounts, 1 - gae_lambda)
    bootstrap_weights[-1] = 1
    return discounts * (rewards + gamma * bootstrap_weights * next_values), discounts


def convert_gradients_to_advantages(
    action_gradients: torch.Tensor, clip_factor: float
) -> tuple[torch.Tensor, torch.Tensor]:
    """Return unit perturbations and advantages whose products are proportional to `action_gradients`.

    Each perturbation is along or against its gradient, at random, so that the advantages have zero mean.
    """
    norms = action_gradients.norm(dim=1, keepdim=True)
    signs = 2 * torch.randint(2, norms.shape, device=norms.device) - 1
    max_norm = clip_factor * norms[norms > 0].median().nan_to_num(1)
    return signs * action_gradients / norms.clamp(min=1e-30), (signs * norms.clamp(max=max_norm) / max_norm)[
        :, 0
    ]


class PathwiseEstimator:
    # Contact discontinuities cause outlier gradients: clip each norm to this times the median norm.
    GRADIENT_CLIP_FACTOR = 3.0
    # Each episode has its own noise scale, since some failures appear only without noise.
    NOISE_SCALE_RANGE = (0.0, 1.6)

    def fill_rollout_buffer(
        self,
        algorithm: TRPO,
        policy: NormalizedPolicy,
        model: WorldModel,
        starts: StatePairs,
        reward_scale: float,
    ) -> StatePairs:
        """Replace `collect_rollouts`, so that `algorithm.train()` can follow. Return the imagined steps."""
        network, buffer = algorithm.policy, algorithm.rollout_buffer
        shape = step_count, env_count = buffer.buffer_size, buffer.n_envs
        std = network.log_std.detach().exp()
        noise_std = std * std.new_empty(env_count, 1).uniform_(*self.NOISE_SCALE_RANGE)
        noises = [(noise_std * torch.randn_like(noise_std)).requires_grad_() for _ in range(step_count)]
        steps = model.generate_rollouts(
            *model.sample_starts(starts, env_count),
            lambda states, step: (policy.compute_outputs(states) + noises[step]).clamp(-1, 1),
            step_count,
        )
        terminated = steps.terminated.view(shape)
        is_valid = terminated.cumsum(dim=0) - terminated.long() == 0
        terms, discounts = compute_lambda_terms(
            reward_scale * model.compute_rewards(steps).view(shape) * is_valid,
            network.predict_values(policy.scale(steps.next_states)).view(shape) * (is_valid & ~terminated),
            algorithm.gamma,
            algorithm.gae_lambda,
        )
        gradients = torch.stack(torch.autograd.grad(terms.sum(), noises)) / discounts[..., None]

        with torch.no_grad():
            returns = terms.flip(0).cumsum(0).flip(0) / discounts
            # The buffer has a fixed size, so valid steps are repeated in place of those after a termination.
            valid_rows = is_valid.flatten().nonzero()[:, 0]
            rows = valid_rows[
                torch.tensor(np.resize(np.random.permutation(len(valid_rows)), returns.numel()))
            ]
            observations = policy.scale(steps.states[rows])
            perturbations, advantages = convert_gradients_to_advantages(
                gradients.flatten(0, 1)[rows].nan_to_num(0).clamp(-1e6, 1e6), self.GRADIENT_CLIP_FACTOR
            )
            distribution = network.get_distribution(observations)
            actions = distribution.mode() + std * perturbations
            fill_buffer(
                buffer,
                observations=observations,
                actions=actions,
                log_probs=distribution.log_prob(actions),
                advantages=advantages,
                returns=returns.flatten()[rows],
            )
        return steps.to_pairs()[valid_rows.numpy(force=True)]

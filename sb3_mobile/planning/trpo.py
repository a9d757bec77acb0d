"""sb3-contrib's TRPO, with faster Fisher-vector products, which take most of an update."""

from typing import Any

import numpy as np
import torch
from sb3_contrib import TRPO
from stable_baselines3.common.buffers import RolloutBuffer
from stable_baselines3.common.distributions import Distribution
from torch import nn
from torch.distributions import Normal
from torch.nn.utils import parameters_to_vector


def compute_fisher_coordinates(distribution: Distribution) -> torch.Tensor:
    """(n, k) values such that a small change's KL divergence is half its squared length in them."""
    inner: Any = distribution.distribution
    if isinstance(inner, Normal):
        # SB3 takes the mean of a Gaussian's divergences over the actions, and the sum of discrete ones.
        coordinates = torch.cat([inner.loc / inner.scale.detach(), 2**0.5 * inner.scale.log()], dim=1)
        return coordinates / inner.loc.shape[1] ** 0.5
    categoricals = inner if isinstance(inner, list) else [inner]
    logits = torch.cat([categorical.logits for categorical in categoricals], dim=1)
    return logits * (logits.detach() / 2).exp()


def fill_buffer(buffer: RolloutBuffer, **columns: torch.Tensor) -> None:
    """Store a whole batch at once. Each column's rows run through the envs, then through the steps."""
    buffer.reset()
    for name, column in columns.items():
        getattr(buffer, name)[:] = column.numpy(force=True).reshape(getattr(buffer, name).shape)
    buffer.full = True


class GaussNewtonTRPO(TRPO):
    """The Fisher matrix is J'J / n, where J is the Jacobian of `compute_fisher_coordinates`.

    That equals the KL divergence's Hessian, without the terms that are zero but that autograd would compute.
    """

    def _select_fisher_rows(self, observations: np.ndarray) -> np.ndarray:
        return observations

    def _compute_actor_grad(
        self, kl_div: torch.Tensor, policy_objective: torch.Tensor
    ) -> tuple[list[nn.Parameter], torch.Tensor, Any, list[tuple[int, ...]]]:
        trainable = [
            w for name, w in self.policy.named_parameters() if "value" not in name and w.requires_grad
        ]
        gradients = torch.autograd.grad(policy_objective, trainable, allow_unused=True)
        actor_gradients = {
            w: gradient for w, gradient in zip(trainable, gradients, strict=True) if gradient is not None
        }

        observations = self.rollout_buffer.to_torch(
            self._select_fisher_rows(self.rollout_buffer.observations)
        )
        coordinates = compute_fisher_coordinates(self.policy.get_distribution(observations))
        # J'u is linear in u, so its gradient with respect to u gives products with J.
        u = torch.zeros_like(coordinates, requires_grad=True)
        transposed = parameters_to_vector(
            torch.autograd.grad(coordinates, list(actor_gradients), u, create_graph=True)
        )
        graphs = coordinates, u, transposed
        return (
            list(actor_gradients),
            parameters_to_vector(actor_gradients.values()),
            graphs,
            [w.shape for w in actor_gradients],
        )

    def hessian_vector_product(
        self, params: list[nn.Parameter], grad_kl: Any, vector: torch.Tensor, retain_graph: bool = True
    ) -> torch.Tensor:
        coordinates, u, transposed = grad_kl
        (jacobian_product,) = torch.autograd.grad(transposed, u, vector, retain_graph=True)
        product = torch.autograd.grad(
            coordinates, params, jacobian_product / len(jacobian_product), retain_graph=True
        )
        return parameters_to_vector(product) + self.cg_damping * vector


class SampledFisherTRPO(GaussNewtonTRPO):
    """Estimates the Fisher matrix on a subsample. The gradient and the line search use the whole batch.

    TRPO's own `sub_sampling_factor` would also subsample the policy gradient, and raise its variance.
    """

    FISHER_SAMPLE_COUNT = 512

    def _select_fisher_rows(self, observations: np.ndarray) -> np.ndarray:
        return observations[np.random.randint(len(observations), size=self.FISHER_SAMPLE_COUNT)]

"""The one routine behind every supervised fit."""

from collections.abc import Callable, Sequence
from dataclasses import dataclass

import torch
from torch import nn

from sb3_mobile.nets.cuda_graphs import capture_cuda_graph


@dataclass(frozen=True)
class FitConfig:
    steps: int = 300
    """The maximum number of gradient steps in one fit."""
    batch_size: int = 256
    learning_rate: float = 1e-2
    """AdamW's peak rate. It is constant while the loss improves, then decays over half of `steps`."""
    prior_rows: int = 500
    """Weight decay is this divided by the row count, at most 0.5: more data needs less regularization."""
    warmup_steps: int = 20
    plateau_steps: int = 50
    plateau_improvement: float = 0.02
    """The loss has plateaued once its mean over `plateau_steps` falls by less than this fraction."""
    recency_exponent: float = 6
    """See `sample_recent_indices`."""


@dataclass(frozen=True)
class SGDConfig:
    """The paper's optimizer: a constant rate, momentum and gradient norm clipping."""

    passes: int = 20
    batch_size: int = 256
    learning_rate: float = 0.005
    momentum: float = 0.99
    gradient_clip: float = 2.0


def sample_recent_indices(row_count: int, shape: tuple[int, ...], recency_exponent: float) -> torch.Tensor:
    """Sample half of the indices uniformly, and half mostly from the last rows, of the latest policy."""
    exponents = torch.where(torch.rand(shape) < 0.5, 1, 1 / recency_exponent)
    return (row_count * torch.rand(shape) ** exponents).long().clamp(max=row_count - 1)


def fit_network(
    name: str,
    network: nn.Module,
    compute_loss: Callable[..., torch.Tensor],
    columns: Sequence[torch.Tensor],
    batch_indices: torch.Tensor,
    config: FitConfig | SGDConfig,
) -> None:
    """Minimize `compute_loss`, which receives each column's rows for one row of `batch_indices` at a time.

    A fit that diverges is rolled back, and raises `FloatingPointError` with `name` in its message.
    """
    weights = list(network.parameters())
    backups, device = [weight.detach().clone() for weight in weights], weights[0].device
    try:
        _run_optimizer(weights, compute_loss, [each.to(device) for each in columns], batch_indices, config)
    finally:
        network.zero_grad()
    if not all(weight.isfinite().all() for weight in weights):
        for weight, backup in zip(weights, backups, strict=True):
            weight.data.copy_(backup)
        raise FloatingPointError(f"The {name} diverged to NaN or infinity. Its earlier weights were kept.")


def _run_optimizer(
    weights: list[nn.Parameter],
    compute_loss: Callable[..., torch.Tensor],
    columns: Sequence[torch.Tensor],
    batch_indices: torch.Tensor,
    config: FitConfig | SGDConfig,
) -> None:
    device = weights[0].device
    batch_indices, learning_rate = batch_indices.to(device), torch.zeros((), device=device)
    indices = batch_indices[0].clone()
    optimizer: torch.optim.Optimizer
    if isinstance(config, SGDConfig):
        optimizer = torch.optim.SGD(weights, config.learning_rate, config.momentum)
    else:
        decay = min(0.5, config.prior_rows / len(columns[0]))
        optimizer = torch.optim.AdamW(
            weights, learning_rate, weight_decay=decay, fused=True, capturable=indices.is_cuda
        )

    def take_gradient_step() -> torch.Tensor:
        for weight in weights:
            weight.grad = None
        loss = compute_loss(*(column[indices] for column in columns))
        loss.backward()
        if isinstance(config, SGDConfig):
            nn.utils.clip_grad_norm_(weights, config.gradient_clip)
        optimizer.step()
        return loss.detach()

    if isinstance(config, SGDConfig):
        for indices in batch_indices:  # noqa: B007  take_gradient_step reads it.
            take_gradient_step()
        return
    # The learning rate is still zero, so the capture's warm-up calls leave the weights unchanged.
    take_step = capture_cuda_graph(take_gradient_step, device)
    final_step, decay_steps = len(batch_indices), len(batch_indices) / 2
    total_loss, previous_total = torch.zeros_like(learning_rate), torch.inf
    for step, step_indices in enumerate(batch_indices):
        if step >= final_step:
            break
        factor = min((step + 1) / config.warmup_steps, 1, (final_step - step) / decay_steps)
        learning_rate.fill_(config.learning_rate * factor)
        indices.copy_(step_indices)
        total_loss += take_step()
        if (step + 1) % config.plateau_steps == 0:
            if total_loss > (1 - config.plateau_improvement) * previous_total:
                final_step = min(final_step, step + int(decay_steps))
            total_loss, previous_total = torch.zeros_like(learning_rate), float(total_loss)

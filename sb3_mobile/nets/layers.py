"""The building blocks of every learnt model."""

from itertools import pairwise

import numpy as np
import torch
from torch import nn
from torch.nn import functional

type Rows = np.ndarray | torch.Tensor


def to_tensor(rows: Rows, device: torch.device | None = None) -> torch.Tensor:
    """Return arrays as float32 tensors. Tensors are assumed to be on `device` already."""
    if isinstance(rows, torch.Tensor):
        return rows
    return torch.from_numpy(np.require(rows, np.float32, "W")).to(device)


def compute_std(rows: np.ndarray) -> np.ndarray:
    """Return each column's standard deviation, or 1 where the column is constant up to rounding."""
    std = rows.std(axis=0, dtype=np.float64)
    return np.where(std > 1e-6 * np.abs(rows).max(axis=0) + 1e-9, std, 1).astype(np.float32)


def reset_parameters(network: nn.Module) -> None:
    """Draw new initial weights.

    Models call this at their first fit, so that a run depends on its seed and not on who constructed them.
    """
    for module in network.modules():
        if isinstance(module, nn.Linear | BatchedLinear):
            module.reset_parameters()


class Standardizer(nn.Module):
    """Gives each column zero mean and unit variance on the rows of the latest `fit_statistics`."""

    mean: torch.Tensor
    std: torch.Tensor

    def __init__(self, width: int) -> None:
        super().__init__()
        self.register_buffer("mean", torch.zeros(width))
        self.register_buffer("std", torch.ones(width))

    @property
    def device(self) -> torch.device:
        return self.mean.device

    def fit_statistics(self, rows: np.ndarray) -> None:
        self.mean.copy_(to_tensor(rows.mean(axis=0, dtype=np.float64)))
        self.std.copy_(to_tensor(compute_std(rows)))

    def forward(self, rows: Rows) -> torch.Tensor:
        return (to_tensor(rows, self.device) - self.mean) / self.std

    def restore_units(self, standardized: torch.Tensor) -> torch.Tensor:
        return torch.addcmul(self.mean, standardized, self.std)


class GatedMLPEnsemble(nn.Module):
    """Independent MLPs evaluated in one batched matmul: (members, n, inputs) to (members, n, outputs).

    Gated linear units fit robot dynamics as well as SiLU layers of the same width, in two thirds of the time.
    """

    def __init__(
        self, input_size: int, hidden_sizes: tuple[int, ...], output_size: int, member_count: int = 1
    ) -> None:
        super().__init__()
        self.member_count = member_count
        shapes = [(a, 2 * b) for a, b in pairwise((input_size, *hidden_sizes))]
        shapes.append((hidden_sizes[-1], output_size))
        self.layers = nn.ModuleList(BatchedLinear(member_count, *shape) for shape in shapes)

    def forward(self, rows: torch.Tensor) -> torch.Tensor:
        """Rows of shape (n, inputs) go to every member."""
        rows = rows.expand(self.member_count, -1, -1)
        for depth, layer in enumerate(self.layers):
            rows = layer.forward(functional.glu(rows) if depth else rows)
        return rows


class BatchedLinear(nn.Module):
    def __init__(self, member_count: int, input_size: int, output_size: int) -> None:
        super().__init__()
        self.weight = nn.Parameter(torch.empty(member_count, input_size, output_size))
        self.bias = nn.Parameter(torch.empty(member_count, 1, output_size))
        self.reset_parameters()

    @torch.no_grad()
    def reset_parameters(self) -> None:
        self.weight.copy_(0.7 * torch.randn(self.weight.shape) / self.weight.shape[1] ** 0.5)
        self.bias.zero_()

    def forward(self, rows: torch.Tensor) -> torch.Tensor:
        return torch.baddbmm(self.bias, rows, self.weight)

import pytest
import torch
from torch.nn import functional

from sb3_mobile.nets.fitting import FitConfig, fit_network, sample_recent_indices
from tests.toys import QUICK, compute_final_error, make_test_model

needs_gpu = pytest.mark.skipif(not torch.cuda.is_available(), reason="needs a CUDA GPU")
CONFIG = FitConfig(steps=400, batch_size=64, prior_rows=0)


def fit_linear_model(compute_targets, device="cpu"):
    """The network, and how many times its loss was computed."""
    network, inputs, calls = torch.nn.Linear(2, 1), torch.randn(1000, 2), []

    def compute_loss(inputs, targets):
        calls.append(None)
        return functional.mse_loss(network(inputs)[:, 0], targets)

    batches = torch.randint(1000, (CONFIG.steps, CONFIG.batch_size))
    fit_network(
        "toy model", network.to(device), compute_loss, (inputs, compute_targets(inputs)), batches, CONFIG
    )
    return network.cpu(), len(calls)


def test_early_stopping_requires_a_loss_plateau():
    assert fit_linear_model(lambda inputs: 3 * inputs[:, 0])[1] == 400
    assert fit_linear_model(lambda inputs: torch.randn(1000).sign() * 100)[1] < 300


def test_diverging_fit_raises_and_restores_the_weights():
    network = torch.nn.Linear(1, 1)
    before = network.weight.item()
    with pytest.raises(FloatingPointError, match="The toy model diverged"):
        fit_network(
            "toy model",
            network,
            lambda x: network(x).sum(),
            [torch.tensor([[torch.nan]])],
            torch.zeros(2, 1).long(),
            CONFIG,
        )
    assert network.weight.item() == before


def test_recent_indices_are_oversampled():
    rows = sample_recent_indices(100, (100_000,), 6)
    assert (rows.min(), rows.max()) == (0, 99)
    assert (rows >= 90).float().mean() == pytest.approx((0.1 + 1 - 0.9**6) / 2, abs=0.01)


@needs_gpu
def test_cuda_graph_fits_as_the_cpu_does():
    torch.manual_seed(0)
    on_cpu, _ = fit_linear_model(lambda inputs: inputs[:, 0])
    torch.manual_seed(0)
    on_gpu, calls = fit_linear_model(lambda inputs: inputs[:, 0], "cuda")
    assert calls == 4 and torch.allclose(on_gpu.weight, on_cpu.weight, atol=0.02)


@needs_gpu
def test_learning_with_fits_on_the_gpu():
    assert compute_final_error(make_test_model(config=QUICK, device="cuda").learn(400)) < 0.3

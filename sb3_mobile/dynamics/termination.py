"""Where episodes terminate, learnt from real steps."""

from itertools import pairwise

import numpy as np
import torch
from torch import nn
from torch.nn import functional

from sb3_mobile.data.transitions import Transitions
from sb3_mobile.nets.fitting import FitConfig, fit_network
from sb3_mobile.nets.layers import GatedMLPEnsemble, Rows, Standardizer, reset_parameters

CERTAIN_LOGIT = 30.0


class LearntTermination(nn.Module):
    """A classifier of terminal states. Until a real episode has terminated, no state is terminal."""

    FIT_CONFIG = FitConfig(steps=100, prior_rows=200)
    TERMINAL_BATCH_SIZE, NONTERMINAL_BATCH_SIZE = 32, 192

    def __init__(self, width: int) -> None:
        super().__init__()
        self.scale = Standardizer(width)
        self.network = GatedMLPEnsemble(width, (32, 32), 1)
        self.is_fitted = False
        self.expert_states = np.empty((0, width), np.float32)
        """Non-terminal examples from regions that the learner may never have reached."""

    def fit(self, replay: Transitions) -> None:
        if not replay.terminated.any():
            return
        if not self.is_fitted:
            reset_parameters(self)
        nonterminal = [states for states in (replay.states, self.expert_states) if len(states)]
        self.scale.fit_statistics(
            np.vstack([states[np.random.randint(len(states), size=2048)] for states in nonterminal])
        )
        final_steps, config = replay[replay.terminated], self.FIT_CONFIG
        # The state just before each termination locates the boundary most precisely.
        groups = [final_steps.next_states, final_steps.states, *nonterminal]
        sizes = [self.TERMINAL_BATCH_SIZE] * 2
        sizes += [self.NONTERMINAL_BATCH_SIZE // len(nonterminal)] * len(nonterminal)
        spans = pairwise(np.cumsum([0, *map(len, groups)]))
        indices = [
            torch.randint(*span, (config.steps, size)) for span, size in zip(spans, sizes, strict=True)
        ]
        inputs = self.scale(np.vstack(groups))
        labels = (torch.arange(len(inputs)) < len(final_steps)).float()

        def compute_loss(inputs: torch.Tensor, labels: torch.Tensor) -> torch.Tensor:
            return functional.binary_cross_entropy_with_logits(self.network(inputs)[0, :, 0], labels)

        columns = inputs, labels
        fit_network("termination model", self.network, compute_loss, columns, torch.cat(indices, 1), config)
        self.is_fitted = True

    def compute_logits(self, states: Rows) -> torch.Tensor:
        if not self.is_fitted:
            return torch.full((len(states),), -CERTAIN_LOGIT, device=self.scale.device)
        return self.network(self.scale(states))[0, :, 0]

    @torch.no_grad()
    def forward(self, states: np.ndarray) -> np.ndarray:
        return self.compute_logits(states).numpy(force=True) > 0

    def get_extra_state(self) -> bool:
        return self.is_fitted

    def set_extra_state(self, state: bool) -> None:
        self.is_fitted = state

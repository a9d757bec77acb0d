"""What the trainer gives to cloning and to a policy optimizer in each round."""

from dataclasses import dataclass
from enum import StrEnum

import numpy as np

from sb3_mobile.data.transitions import StatePairs, Transitions
from sb3_mobile.planning.expert_dataset import ExpertDataset


class TrainingPhase(StrEnum):
    CLONING = "cloning"
    """Cloning still improves the policy, or has matched the expert."""
    EARLY_TERMINATION = "early_termination"
    """Cloning is insufficient, and real episodes terminate sooner than the demonstrations end."""
    FINE_TUNING = "fine_tuning"
    """Cloning is insufficient, and real episodes last."""
    OFF_POLICY = "off_policy"
    """TRPO has stopped improving the policy too, and the off-policy optimizer continues."""


@dataclass(frozen=True)
class RoundSettings:
    phase: TrainingPhase
    reason: str
    """Why the run entered this phase, or stays in the cloning phase."""
    round_length: int
    mean_steps_to_failure: float
    """Infinity if real episodes outlast the demonstrations on average."""
    is_initial_round: bool
    """Whether the policy is still too poor to average or assess."""


@dataclass(frozen=True)
class TrainingData:
    replay: Transitions
    expert: ExpertDataset
    expert_pairs: StatePairs
    """`expert.pairs` as full states."""
    expert_indices: np.ndarray
    """This round's sample of `expert_pairs`."""

    @staticmethod
    def sample_round(replay: Transitions, expert: ExpertDataset, settings: RoundSettings) -> TrainingData:
        pairs = expert.impute_unobserved_states(replay)
        return TrainingData(replay, expert, pairs, expert.sample_indices(settings.mean_steps_to_failure))

    def get_initial_states(self) -> StatePairs:
        """Return the states that real episodes began in, or the expert's if the replay has none."""
        states, step_indices = self.replay.states[self.replay.ages == 0], self.expert.episode_step_indices
        if not len(states):
            states = self.expert_pairs.states[step_indices == step_indices.min()]
        return StatePairs(states, states)

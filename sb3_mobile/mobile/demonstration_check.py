"""The test of the demonstrations against the env's first real steps."""

from dataclasses import dataclass
from typing import Any

from sb3_mobile.assessment.consistency import MIN_STEP_COUNT, find_mismatch
from sb3_mobile.data.collector import Collector
from sb3_mobile.planning.expert_dataset import ExpertDataset


@dataclass
class DemonstrationCheck:
    MAX_STEP_COUNT = 3000

    is_pending: bool
    env_change_step: int = 0
    mismatch: str | None = None
    """Why the env can't have produced the demonstrations."""

    def check_demonstrations(self, collector: Collector, expert: ExpertDataset, labels: list[str]) -> None:
        """Run the test as soon as there are enough steps, and again only after a mismatch."""
        buffer = collector.replay_buffer
        count = collector.step_count - self.env_change_step if self.env_change_step else len(buffer)
        if self.is_pending and count >= MIN_STEP_COUNT:
            steps = collector.encoder.decode_batch(buffer.transitions[-min(count, self.MAX_STEP_COUNT) :])
            pairs = steps.columns(expert.observed)
            self.mismatch = find_mismatch(expert.demos.episodes, pairs, pairs.states[steps.ages == 0], labels)
            self.is_pending = self.mismatch is not None

    def state_dict(self) -> dict[str, Any]:
        return {
            "is_pending": self.is_pending,
            "env_change_step": self.env_change_step,
            "mismatch": self.mismatch,
        }

    def load_state_dict(self, state: dict[str, Any]) -> None:
        vars(self).update({name: state[name] for name in self.state_dict()})

"""Where imagined episodes start, and which steps the discriminator compares."""

import numpy as np

from sb3_mobile.data.transitions import StatePairs
from sb3_mobile.planning.config import PlanningConfig
from sb3_mobile.planning.round_inputs import TrainingData


class DiscriminatorSampler:
    """Compares the learner with the expert at the same episode step indices.

    More of the learner's steps are near an episode's start, since it fails and since imagined episodes begin
    there. Against all of the expert's steps, even a perfect start would get a low reward, and the planner
    would learn to rush it.
    """

    START_COUNT, RECENT_START_STEPS, RECENT_REAL_STEPS = 4096, 4000, 2000
    SAMPLES_PER_SOURCE = 512
    HISTORY_CAPACITY, HISTORY_SAMPLES_PER_UPDATE = 25_600, 256

    def __init__(self) -> None:
        self.history: list[StatePairs] = []
        """Earlier imagined steps, which keep the discriminator from forgetting what the planner has tried."""
        self._imagined_steps: list[StatePairs] = []

    def start_round(self, data: TrainingData, config: PlanningConfig) -> StatePairs:
        """Return the steps that imagined episodes continue from."""
        expert, replay, count = data.expert, data.replay, self.START_COUNT
        expert_count, initial_count = int(count * config.expert_starts), int(count * config.initial_starts)
        expert_indices = np.random.choice(data.expert_indices, expert_count)
        recent_steps = replay[-self.RECENT_START_STEPS :].sample(count - expert_count - initial_count)

        real_steps = replay[-self.RECENT_REAL_STEPS :]
        start_ages = (
            expert.episode_step_indices[expert_indices] + 1,
            np.zeros(initial_count, int),
            recent_steps.ages,
        )
        imagined_ages = np.concatenate(start_ages) + np.random.randint(config.sizes[1], size=count)
        ages = np.append(imagined_ages, real_steps.sample(count // 2).ages)
        self._expert_steps = expert.pairs[expert.sample_indices_at_steps(ages)]
        self._real_steps, self._observed = real_steps.columns(expert.observed), expert.observed
        self._imagined_steps.clear()
        initial_states = data.get_initial_states().sample(initial_count)
        return StatePairs.join([data.expert_pairs[expert_indices], initial_states, recent_steps.arrivals()])

    def record_imagined_steps(self, steps: StatePairs) -> None:
        self._imagined_steps.append(steps)

    def sample_steps(self) -> tuple[StatePairs, StatePairs]:
        """Return the expert's steps, and equally many real, newly imagined and earlier imagined ones."""
        sources = [self._real_steps]
        if self._imagined_steps:
            sources.append(StatePairs.join(self._imagined_steps).columns(self._observed))
            history = StatePairs.join([*self.history, sources[-1].sample(self.HISTORY_SAMPLES_PER_UPDATE)])
            self.history = [history[-self.HISTORY_CAPACITY :]]
            self._imagined_steps.clear()
        samples = [source.sample(self.SAMPLES_PER_SOURCE) for source in sources + self.history]
        return self._expert_steps, StatePairs.join(samples)

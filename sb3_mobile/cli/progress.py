"""Training's progress on the terminal."""

from typing import Any

from rich.console import Console
from rich.progress import BarColumn, Progress, TextColumn, TimeElapsedColumn
from stable_baselines3.common.callbacks import BaseCallback


class TrainingProgress(BaseCallback):
    """A bar with the real steps and the imitation distance, or in a log file one line for each round."""

    model: Any

    def __init__(self, total: int | None) -> None:
        super().__init__()
        columns = (
            BarColumn(),
            TextColumn("{task.completed:,} real steps{task.description}"),
            TimeElapsedColumn(),
        )
        console = Console(stderr=True)
        self.bar = Progress(
            *columns, console=console, transient=True, disable=not console.is_terminal, refresh_per_second=4
        )
        self.task = self.bar.add_task("", total=total)

    def _on_training_start(self) -> None:
        self.bar.start()

    def _on_rollout_start(self) -> None:
        if len(history := self.model.history):
            distance, floor = (
                history["imitation/distance"].iloc[-1],
                self.model.distance.between_demonstrations,
            )
            text = f", imitation distance {distance:.2f} (between demonstrations {floor:.2f})"
            self.bar.update(self.task, description=text)
            if self.bar.disable:
                self.bar.console.out(f"{self.model.num_timesteps:,} real steps{text}")

    def _on_step(self) -> bool:
        self.bar.update(self.task, completed=self.num_timesteps)
        return True

    def _on_training_end(self) -> None:
        if not self.bar.disable:
            self.bar.stop()

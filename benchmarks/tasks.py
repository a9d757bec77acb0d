"""The suites' tasks, with their budgets."""

from pathlib import Path

import numpy as np

from sb3_mobile.data.demonstrations import Demonstrations, load_demonstrations
from sb3_mobile.tools.comparison.task import Task, read_mean_return
from sb3_mobile.tools.environments import EnvReference

# Env id: (real steps, episodes in a final evaluation)
BUDGETS = {
    "Hopper-v5": (20_000, 20),
    "Walker2d-v5": (60_000, 20),
    "HalfCheetah-v5": (8_000, 20),
    "Ant-v5": (15_000, 20),
    "CartPole-v1": (3_000, 100),
    "Pendulum-v1": (3_000, 100),
    "Acrobot-v1": (3_000, 100),
    "Reacher-v5": (30_000, 100),
}
DEFAULT_BUDGET = (30_000, 20)
ANT_WIDTH_WITHOUT_CONTACTS = 27


def make_task(
    env_id: str, demos: Demonstrations, expert_return: float, demonstration_count: int | None = 10
) -> Task:
    no_contacts = env_id.startswith("Ant") and demos.width == ANT_WIDTH_WITHOUT_CONTACTS
    kwargs = {"include_cfrc_ext_in_observation": False} if no_contacts else {}
    make_env = EnvReference(env_id, kwargs).make_picklable_factory()
    return Task(
        env_id, make_env, demos[:demonstration_count], expert_return, *BUDGETS.get(env_id, DEFAULT_BUDGET)
    )


def load_task(path: Path, demonstration_count: int | None = 10, env_id: str | None = None) -> Task:
    """From `<env id>.npz`, which holds each episode's return beside the demonstrations."""
    if np.isnan(expert_return := read_mean_return(path)):
        raise ValueError(f"{path} has no `returns` array, so there is no expert's return to score against.")
    return make_task(
        env_id or path.stem, load_demonstrations(path, with_actions=True), expert_return, demonstration_count
    )

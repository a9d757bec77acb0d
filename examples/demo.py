"""Learn to swing up a pendulum from the expert's states alone."""

from importlib.resources import files

import gymnasium as gym
import numpy as np

from sb3_mobile import MobILE, example_demonstrations
from sb3_mobile.tools.comparison.scoring import Evaluator

ENV_ID = "Pendulum-v1"
DEMO_SEED = 1000  # The expert's episodes were recorded from this reset seed on.

demos = example_demonstrations(ENV_ID)
model = MobILE(ENV_ID, demos).learn(2_000, progress_bar=True)

evaluator = Evaluator(lambda: gym.make(ENV_ID))
learner = evaluator.compute_mean_return(lambda batch: model.predict(batch)[0], len(demos), DEMO_SEED)
with (files("sb3_mobile") / "demos" / f"{ENV_ID}.npz").open("rb") as file:
    expert = np.load(file)["returns"].mean()
print(f"Mean return after {model.num_timesteps} real steps, from the expert's own start states")
print(f"  learner {learner:8.1f}")
print(f"  expert  {expert:8.1f}")
print(f"  random  {evaluator.compute_random_return(len(demos), DEMO_SEED):8.1f}")

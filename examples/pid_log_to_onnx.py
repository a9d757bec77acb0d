"""From a controller's log of a tank with dead time to an ONNX file, with the level kept inside bounds."""

import gymnasium as gym
import numpy as np
import onnxruntime
import pandas as pd

from sb3_mobile import MobILE

env = gym.make("sb3_mobile/Tank-v0", action_delay_steps=3)

# The log holds the level and its set point under a well-tuned PI controller, and not the pump's commands.
rows = []
for episode in range(10):
    observation, _ = env.reset(seed=episode)
    for _ in range(env.spec.max_episode_steps):
        rows.append((episode, *observation))
        observation, *_ = env.step(env.unwrapped.compute_expert_action())
pd.DataFrame(rows, columns=["episode", "level", "set_point"]).to_csv("tank_log.csv", index=False)


def compute_fallback_action(observation):
    """Slow, and never quite at the set point, but trusted."""
    level, set_point = observation
    return [42 + (set_point - level)]


model = MobILE(
    env,
    "tank_log.csv",
    state_constraints={"level": (10, 90)},
    fallback_policy=compute_fallback_action,
    output_directory="tank_run",
)
model.learn(max(0, 1_000 - model.real_step_count))
model.export_onnx("tank.onnx")
print(f"Dead time found: {model.resolved_config.features.action_history} steps")
print(f"Violations while learning: {model.history['safety/violations'].iloc[-1]}")

# From here on, nothing of sb3-mobile is needed.
session = onnxruntime.InferenceSession("tank.onnx")
history = np.zeros((1, session.get_inputs()[1].shape[1]), np.float32)
observation, _ = env.reset(seed=100)
for step in range(60):
    inputs = {"observations": observation[None], "history": history, "episode_start": np.array([step == 0])}
    actions, history = session.run(None, inputs)
    observation, *_ = env.step(actions[0])
print(f"Level {observation[0]:.1f} cm, set point {observation[1]:.1f} cm")

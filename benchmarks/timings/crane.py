"""A trolley that carries a swinging load to a target. MobILE's defaults were not tuned on it."""

import gymnasium as gym
import numpy as np

COLUMNS = "position", "speed", "swing", "swing rate"
DT, TARGET, HORIZON = 0.05, 1.5, 125


class Crane(gym.Env):
    observation_space = gym.spaces.Box(-np.inf, np.inf, (4,))
    action_space = gym.spaces.Box(-3, 3, (1,))

    def reset(self, *, seed=None, options=None):
        super().reset(seed=seed)
        self.state = np.float32(self.np_random.uniform(-0.2, 0.2, 4))
        return self.state, {}

    def step(self, action):
        position, speed, swing, rate = self.state
        speed += DT * action[0]
        rate -= DT * (9.8 * np.sin(swing) + action[0] * np.cos(swing))
        self.state = np.float32([position + DT * speed, speed, swing + DT * rate, rate])
        return self.state, -float(abs(position - TARGET) + abs(swing)), False, False, {}


def compute_expert_actions(states):
    return np.clip((states - [TARGET, 0, 0, 0]) @ [[-1.5], [-2.2], [2], [1.2]], -3, 3)


gym.register("Crane-v0", Crane, max_episode_steps=HORIZON)

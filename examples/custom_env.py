"""Imitate on an env of your own. It needs no reward, and the recordings need no actions."""

import gymnasium as gym
import numpy as np

from sb3_mobile import MobILE

SET_POINT = 60.0


class Tank(gym.Env):
    """A heater warms a tank, with a lag. The observation is the temperatures of the water and the element."""

    observation_space = gym.spaces.Box(0, 400, (2,))
    action_space = gym.spaces.Box(0, 3000, (1,))  # Watts.

    def reset(self, *, seed=None, options=None):
        super().reset(seed=seed)
        self.state = np.full(2, self.np_random.uniform(15, 30), np.float32)
        return self.state, {}

    def step(self, action):
        water, element = self.state
        flow = element - water
        self.state = np.float32(
            [water + 0.04 * flow - 0.01 * (water - 20), element + action[0] / 250 - 0.2 * flow]
        )
        return self.state, 0.0, False, False, {}


def record_episode(env, act, seed):
    states, done = [env.reset(seed=seed)[0]], False
    while not done:
        state, _, _, done, _ = env.step(act(states[-1]))
        states.append(state)
    return np.array(states)


def compute_operator_action(state):
    water, element = state
    return np.clip([500 + 300 * (SET_POINT - water) - 30 * (element - water - 10)], 0, 3000)


env = gym.wrappers.TimeLimit(Tank(), 100)
recordings = [record_episode(env, compute_operator_action, seed) for seed in range(5)]

model = MobILE(env, recordings).learn(1_500)

learner_states = record_episode(env, lambda state: model.predict(state)[0], seed=10)
print(
    f"The water ends at {learner_states[-1, 0]:.1f} degrees; the operator holds {recordings[0][-1, 0]:.1f}."
)

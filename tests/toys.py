"""Small envs, experts and settings that the tests share."""

from dataclasses import replace

import gymnasium as gym
import numpy as np
import torch
from gymnasium import spaces

from benchmarks.suites import generate_random_experience as random_log
from sb3_mobile import CloningConfig, MobILE, MobILEConfig, PlanningConfig, RoundConfig
from sb3_mobile.data.experience import parse_experience
from sb3_mobile.dynamics import EnsembleConfig, InverseConfig
from sb3_mobile.nets.fitting import FitConfig
from sb3_mobile.rewards import NeuralConfig

TARGET = np.array([1.0, -1.0])
HORIZON = 20
UNIT_BOX = spaces.Box(-1, 1, (2,), np.float32)


def settings(fit_steps, updates, round_steps=100):
    fit = FitConfig(steps=fit_steps, batch_size=64)
    return MobILEConfig(
        rounds=RoundConfig(schedule=((0, round_steps),)),
        ensemble=EnsembleConfig(hidden=(16, 16), fit=fit),
        discriminator=NeuralConfig(hidden=32, steps=5),
        planning=PlanningConfig(updates=updates, n_envs=32, n_steps=16, gamma=0.9),
        cloning=CloningConfig(InverseConfig((16, 16), fit), replace(fit, learning_rate=2e-3)),
    )


INSTANT = settings(fit_steps=3, updates=2, round_steps=40)  # For behavior other than learning.
QUICK = settings(fit_steps=80, updates=8)  # Enough to learn `Point`.


def replace_round_config(config, **changes):
    return replace(config, rounds=replace(config.rounds, **changes))


class Point(gym.Env):
    """A point in the plane, pushed by the action. The expert walks to `TARGET` and stays there."""

    def __init__(self, action_space=UNIT_BOX, horizon=HORIZON):
        self.observation_space = spaces.Box(-np.inf, np.inf, (2,), np.float32)
        self.action_space, self.horizon = action_space, horizon
        self.actions, self.resets = [], 0

    def push(self, action):
        space = self.action_space
        if isinstance(space, spaces.Box):
            return (2 * (action - space.low) / (space.high - space.low) - 1).ravel()
        return np.array(divmod(action, 3) if isinstance(space, spaces.Discrete) else action) - 1

    def reset(self, *, seed=None, options=None):
        super().reset(seed=seed)
        self.position, self.age = self.np_random.uniform(-0.5, 0.5, 2), 0
        self.resets += 1
        return self.position.astype(np.float32), {}

    def step(self, action):
        assert self.action_space.contains(action), action
        self.actions.append(action)
        self.position, self.age = self.position + 0.2 * self.push(action), self.age + 1
        reward = -float(np.linalg.norm(self.position - TARGET))
        return self.position.astype(np.float32), reward, False, self.age == self.horizon, {}


class Observed(gym.ObservationWrapper):
    """`Point`, with its observations converted to another space."""

    def __init__(self, space, convert):
        super().__init__(Point())
        self.observation_space, self.convert = space, convert

    def observation(self, observation):
        return self.convert(observation)


class ReusedArrayObservation(gym.ObservationWrapper):
    def __init__(self, env):
        super().__init__(env)
        self.array = np.zeros(env.observation_space.shape, np.float32)

    def observation(self, observation):
        self.array[:] = observation
        return self.array


def compute_expert_action(observation):
    return np.clip(3 * (TARGET - observation), -1, 1).astype(np.float32)


def record_episode(env, act, seed=0):
    states, done = [env.reset(seed=seed)[0]], False
    while not done:
        state, _, terminated, truncated, _ = env.step(act(states[-1]))
        states.append(state)
        done = terminated or truncated
    return states


def record_point_demos(count=8):
    return [np.array(record_episode(Point(), compute_expert_action, seed)) for seed in range(count)]


def make_test_model(env=None, demos=None, config=INSTANT, **kwargs):
    return MobILE(Point() if env is None else env, demos or record_point_demos(), config=config, **kwargs)


def compute_final_error(model, env=None):
    """Return the mean final distance to `TARGET`. The zero action gives about 1.4."""
    env, errors = env or Point(), []
    for seed in range(100, 105):
        record_episode(env, lambda observation: model.predict(observation, deterministic=True)[0], seed)
        errors.append(np.linalg.norm(env.unwrapped.position - TARGET))
    return np.mean(errors)


def collect_random_transitions(env, count):
    return parse_experience(env.observation_space, env.action_space, *random_log(env, count))


def weights(model):
    return torch.cat([value.flatten() for value in model.policy.state_dict().values()])


def have_equal_weights(a, b):
    return torch.equal(weights(a), weights(b))


def stored_steps(model):
    return model.experience


def record_plant_expert(env_id, count=10, **kwargs):
    env = gym.make(env_id, **kwargs)
    return [
        np.array(record_episode(env, lambda _: env.unwrapped.compute_expert_action(), seed))
        for seed in range(count)
    ]

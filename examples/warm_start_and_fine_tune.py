"""Start from a BC policy, improve it with MobILE, then fine-tune with PPO on a reward. Needs imitation."""

import gymnasium as gym
import numpy as np
from imitation.algorithms.bc import BC
from imitation.data import rollout
from imitation.util.logger import configure
from stable_baselines3 import PPO
from stable_baselines3.common.env_util import make_vec_env
from stable_baselines3.common.evaluation import evaluate_policy

from sb3_mobile import MobILE, example_demonstrations

ENV_ID = "CartPole-v1"
env, rng = make_vec_env(ENV_ID, seed=0), np.random.default_rng(0)


def print_mean_return(name, policy):
    print(f"{name:8}{evaluate_policy(policy, env, n_eval_episodes=5)[0]:6.0f}")


def compute_novice_actions(observations, state, episode_starts):
    """Our only recordings with actions: pushing toward the lean, which soon fails."""
    return (observations[:, 2] > 0).astype(int), state


bc = BC(
    observation_space=env.observation_space,
    action_space=env.action_space,
    demonstrations=rollout.rollout(
        compute_novice_actions, env, rollout.make_min_episodes(10), rng=rng, unwrap=False
    ),
    rng=rng,
    custom_logger=configure("runs/bc", []),
)
bc.train(n_epochs=10, progress_bar=False)
print_mean_return("BC", bc.policy)

model = MobILE(gym.make(ENV_ID), example_demonstrations(ENV_ID), policy=bc.policy).learn(2_000)
print_mean_return("MobILE", model)

print_mean_return("PPO", model.to_sb3(PPO, n_steps=512).learn(1_024))

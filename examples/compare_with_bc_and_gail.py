"""MobILE beside imitation's BC and GAIL, for the same number of real steps. Needs imitation.

BC and GAIL are given the expert's actions, and MobILE is not.
"""

import numpy as np
from imitation.algorithms.adversarial.gail import GAIL
from imitation.algorithms.bc import BC
from imitation.data import rollout
from imitation.rewards.reward_nets import BasicRewardNet
from imitation.util.logger import configure
from imitation.util.networks import RunningNorm
from stable_baselines3 import PPO
from stable_baselines3.common.env_util import make_vec_env
from stable_baselines3.common.evaluation import evaluate_policy

from sb3_mobile import MobILE

ENV_ID, REAL_STEPS = "CartPole-v1", 2_048
env, rng, logger = make_vec_env(ENV_ID, seed=0), np.random.default_rng(0), configure("runs/compare", [])
spaces = {"observation_space": env.observation_space, "action_space": env.action_space}


def compute_expert_actions(observations, state, episode_starts):
    return (observations @ [0.1, 0.3, 3.0, 1.0] > 0).astype(int), state


demos = rollout.rollout(compute_expert_actions, env, rollout.make_min_episodes(3), rng=rng, unwrap=False)

bc = BC(**spaces, demonstrations=demos, rng=rng, custom_logger=logger)
bc.train(n_epochs=10, progress_bar=False)

gail = GAIL(
    demonstrations=demos,
    demo_batch_size=256,
    venv=make_vec_env(ENV_ID, seed=1),
    gen_algo=PPO("MlpPolicy", env, n_steps=512, seed=0),
    reward_net=BasicRewardNet(**spaces, normalize_input_layer=RunningNorm),
    allow_variable_horizon=True,
    custom_logger=logger,
    log_dir="runs/compare",
)
gail.train(REAL_STEPS)

mobile = MobILE(ENV_ID, demos).learn(REAL_STEPS)

for name, algorithm in {"BC": bc, "GAIL": gail, "MobILE": mobile}.items():
    print(f"{name:8}{evaluate_policy(algorithm.policy, env, n_eval_episodes=5)[0]:6.0f}")

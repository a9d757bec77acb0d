"""Train experts with TRPO on the true reward and record their states.

python -m benchmarks.experts --env-id Pendulum-v1 --output-directory sb3_mobile/demos
"""

from dataclasses import dataclass, field
from pathlib import Path

import numpy as np
import torch
import tyro
from sb3_contrib import TRPO
from stable_baselines3.common.env_util import make_vec_env
from stable_baselines3.common.vec_env import VecNormalize

from sb3_mobile.tools.environments import EnvReference
from sb3_mobile.tools.recording import record_episodes, save_episodes

ENV_COUNT = 16


@dataclass(frozen=True)
class ExpertTrainingConfig:
    target_return: float
    gamma: float = 0.99
    steps_per_check: int = 50_000
    max_steps: int = 4_000_000
    training_kwargs: dict[str, float] = field(default_factory=dict)


TRAINING_CONFIGS = {
    "CartPole-v1": ExpertTrainingConfig(500),
    "Pendulum-v1": ExpertTrainingConfig(-180, gamma=0.95),
    "Acrobot-v1": ExpertTrainingConfig(-82),
    "Hopper-v5": ExpertTrainingConfig(3000, gamma=0.995, steps_per_check=100_000),
    "Reacher-v5": ExpertTrainingConfig(-4.5, gamma=0.95),
    "Swimmer-v5": ExpertTrainingConfig(150, gamma=0.999, steps_per_check=100_000),
    "Pusher-v5": ExpertTrainingConfig(-33, gamma=0.97, steps_per_check=100_000),
    "sb3_mobile/BinnedReacher-v0": ExpertTrainingConfig(-8, gamma=0.95, steps_per_check=25_000),
    "sb3_mobile/StochasticCartPole-v0": ExpertTrainingConfig(181, steps_per_check=25_000),
    "sb3_mobile/ShortSwimmer-v0": ExpertTrainingConfig(38, gamma=0.995),
    # At the full reward for staying up, it learns to stand still.
    "sb3_mobile/ShortHopper-v0": ExpertTrainingConfig(
        1100, gamma=0.995, training_kwargs={"healthy_reward": 0.4}
    ),
}


def make_demonstrations(env_id: str, output_directory: Path, episode_count: int = 10, seed: int = 0) -> None:
    """Train until the recorded episodes reach the target return, then write `<env_id>.npz`."""
    torch.set_num_threads(1)
    config = TRAINING_CONFIGS[env_id]
    make_env = EnvReference(env_id, config.training_kwargs).make
    env = VecNormalize(make_vec_env(make_env, ENV_COUNT, seed=seed), gamma=config.gamma)
    expert = TRPO(
        "MlpPolicy",
        env,
        n_steps=256,
        batch_size=512,
        n_critic_updates=5,
        gamma=config.gamma,
        target_kl=0.02,
        cg_max_steps=10,
        policy_kwargs={"log_std_init": -0.5},
        seed=seed,
        device="cpu",
    )
    while expert.num_timesteps < config.max_steps:
        expert.learn(config.steps_per_check, reset_num_timesteps=False)
        episodes = list(record_episodes(expert.policy, EnvReference(env_id).make(), episode_count, env))
        mean_return = np.mean([episode.total_reward for episode in episodes])
        print(f"{env_id}: return {mean_return:.1f} after {expert.num_timesteps} steps", flush=True)
        if mean_return >= config.target_return:
            save_episodes(episodes, output_directory / f"{env_id.split('/')[-1]}.npz")
            return
    raise RuntimeError(
        f"TRPO did not reach a return of {config.target_return} on {env_id}. Try another seed."
    )


if __name__ == "__main__":
    tyro.cli(make_demonstrations)

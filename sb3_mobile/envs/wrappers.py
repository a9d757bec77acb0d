"""Wrappers that give a model env its reward. Each adds to the reward beneath it, so they stack."""

from collections.abc import Callable

import numpy as np
import torch
from stable_baselines3.common.vec_env import VecEnv, VecEnvWrapper
from stable_baselines3.common.vec_env.base_vec_env import VecEnvObs, VecEnvStepReturn

from sb3_mobile.envs.model_env import ModelVecEnv
from sb3_mobile.envs.reward_terms import BonusTerm, GoalTerm, ImitationTerm, RewardTerm
from sb3_mobile.rewards import Bonus, Discriminator


class AddedReward(VecEnvWrapper):
    def __init__(self, venv: VecEnv, term: RewardTerm) -> None:
        super().__init__(venv)
        if not isinstance(venv.unwrapped, ModelVecEnv):
            raise TypeError(
                f"{type(self).__name__} wraps a ModelVecEnv, not {type(venv.unwrapped).__name__}."
            )
        self.model_env, self.term = venv.unwrapped, term

    def reset(self) -> VecEnvObs:
        return self.venv.reset()

    @torch.no_grad()
    def step_wait(self) -> VecEnvStepReturn:
        observations, rewards, dones, infos = self.venv.step_wait()
        added_rewards = self.term.compute_rewards(self.model_env.last_steps).numpy(force=True)
        return observations, rewards + self.term.weight * added_rewards, dones, infos


class ImitationReward(AddedReward):
    """Adds `weight` times the discriminator's reward, on the `observed` coordinates."""

    def __init__(
        self,
        venv: VecEnv,
        discriminator: Discriminator,
        weight: float = 1.0,
        observed: np.ndarray | slice = slice(None),
    ) -> None:
        super().__init__(venv, ImitationTerm(discriminator, weight, observed))


class BonusReward(AddedReward):
    """Adds `weight` times the exploration bonus."""

    def __init__(self, venv: VecEnv, bonus: Bonus, weight: float = 0.05) -> None:
        super().__init__(venv, BonusTerm(bonus, weight))


class GoalReward(AddedReward):
    """Adds an expert's discounted return at each termination that `is_goal`."""

    def __init__(self, venv: VecEnv, is_goal: Callable[[np.ndarray], np.ndarray], gamma: float) -> None:
        super().__init__(venv, GoalTerm(is_goal, gamma))

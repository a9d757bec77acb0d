"""Envs that run inside a model."""

from sb3_mobile.envs.model_env import ModelVecEnv
from sb3_mobile.envs.single import ModelEnv
from sb3_mobile.envs.wrappers import BonusReward, GoalReward, ImitationReward

__all__ = ["BonusReward", "GoalReward", "ImitationReward", "ModelEnv", "ModelVecEnv"]

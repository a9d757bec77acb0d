import numpy as np
import pytest
from gymnasium.utils.env_checker import check_env as gymnasium_check
from sb3_contrib import TRPO
from stable_baselines3.common.env_checker import check_env as sb3_check
from stable_baselines3.common.logger import Logger

from sb3_mobile.data.transitions import ImaginedSteps, StatePairs
from sb3_mobile.dynamics import GaussianEnsemble
from sb3_mobile.envs import BonusReward, GoalReward, ImitationReward, ModelEnv, ModelVecEnv
from sb3_mobile.rewards import DisagreementBonus, MMDDiscriminator
from tests.toys import (
    QUICK,
    UNIT_BOX,
    Point,
    collect_random_transitions,
    compute_final_error,
    record_point_demos,
)


class AdditiveDynamics:
    def predict(self, states, actions, previous_states):
        return states + actions, np.full(len(states), 0.5)


def make_wrapped_model_env(n_envs):
    steps, expert = collect_random_transitions(Point(), 1000), StatePairs.from_episodes(record_point_demos())
    dynamics, bonus, discriminator = (
        GaussianEnsemble(2, UNIT_BOX, QUICK.ensemble),
        DisagreementBonus(),
        MMDDiscriminator(2),
    )
    dynamics.fit(steps)
    next_states, uncertainty = dynamics.predict(steps.states, steps.actions, steps.previous_states)
    bonus.update(ImaginedSteps(steps.states, next_states, steps.actions, uncertainty))
    discriminator.update(expert, steps)
    env = ModelVecEnv(dynamics, steps.states, UNIT_BOX, n_envs=n_envs, horizon=20)
    return BonusReward(ImitationReward(env, discriminator, weight=0.95), bonus, weight=0.05)


def test_plain_trpo_learns_in_a_wrapped_model_env():
    trpo = TRPO(
        "MlpPolicy", make_wrapped_model_env(64), n_steps=16, batch_size=512, gamma=0.9, target_kl=0.03, seed=0
    )
    trpo.set_logger(Logger(None, []))
    assert compute_final_error(trpo) > 1.2
    assert compute_final_error(trpo.learn(20_000)) < 0.35


@pytest.mark.filterwarnings("ignore:.*(infinity|render)")
def test_model_env_passes_both_env_checkers():
    env = ModelEnv(make_wrapped_model_env(1))
    gymnasium_check(env)
    sb3_check(env)


def test_terminations_resets_and_rewards():
    model = ModelVecEnv(
        AdditiveDynamics(), np.zeros((1, 2)), UNIT_BOX, lambda s: np.abs(s[:, 0]) > 1.5, n_envs=3, horizon=2
    )
    env = GoalReward(BonusReward(model, DisagreementBonus(), weight=0.1), lambda s: s[:, 0] > 0, gamma=0.9)
    actions = np.float32([[1, 0], [-1, 0], [0, 1]])
    env.reset()
    first, *_ = env.step(actions)
    states, rewards, dones, infos = env.step(actions)
    assert first.tolist() == actions.tolist()  # Not overwritten by the second step.
    assert dones.all() and not states.any()
    assert rewards == pytest.approx([5.05, 0.05, 0.05])
    assert [info["TimeLimit.truncated"] for info in infos] == [False, False, True]
    assert infos[0]["terminal_observation"].tolist() == [2, 0]

import gymnasium as gym
import numpy as np
import pytest

from sb3_mobile.data.episodes import collect_episodes
from sb3_mobile.tasks import ENVS


@pytest.mark.parametrize("name", ENVS)
def test_seeded_episode_is_reproducible_within_the_horizon(name):
    env = gym.make(f"sb3_mobile/{name}")
    action = np.array([env.action_space.sample()])
    first, second = (collect_episodes([env], lambda _: action, 3)[0] for _ in range(2))
    assert np.array_equal(first.states, second.states) and len(first.actions) <= ENVS[name][1]


def test_reacher_has_five_evenly_spaced_torques():
    env = gym.make("sb3_mobile/BinnedReacher-v0")
    env.reset(seed=0)
    env.step(np.array([1, 4]))
    assert env.unwrapped.data.ctrl.tolist() == [-0.5, 1]


def test_hopper_center_of_mass_starts_in_free_fall():
    env = gym.make("sb3_mobile/ShortHopper-v0", reset_noise_scale=0)
    env.reset(seed=0)
    assert env.step(np.zeros(3))[0][-2:] == pytest.approx([0, -9.81 * 0.008], abs=0.005)


@pytest.mark.parametrize(
    ("name", "min_return"), [("Bandit-v0", 1), ("CombinationLock-v0", 12), ("LinearSystem-v0", -20)]
)
def test_analytic_expert_reaches_min_return(name, min_return):
    env = gym.make(f"sb3_mobile/{name}")
    assert collect_episodes([env], env.unwrapped.compute_expert_actions, 0)[0].total_reward >= min_return

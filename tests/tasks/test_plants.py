import gymnasium as gym
import numpy as np
import pytest
from gymnasium.utils.env_checker import check_env

from sb3_mobile.tasks.plants import BallAndBeam, Car, Tank
from tests.toys import record_plant_expert


@pytest.mark.filterwarnings("ignore")
@pytest.mark.parametrize("plant", [Tank, BallAndBeam, Car])
def test_plant_follows_the_gymnasium_api(plant):
    env = plant(action_delay_steps=2, actuator_time_constant=0.1, sensor_noise=0.01, hide_velocities=True)
    check_env(env, skip_render_check=True)
    assert env.observation_space.shape == (len(plant.STATE_SCALES) - len(plant.VELOCITY_INDICES),)


def test_command_passes_through_the_delay_and_the_lag():
    env = BallAndBeam(action_delay_steps=2, actuator_time_constant=0.02)
    angles = [env.reset(seed=0)[0][2], *(env.step(np.ones(1))[0][2] for _ in range(4))]
    assert np.diff(angles) / 0.02 == pytest.approx([0, 0, 1 - np.exp(-1), 1 - np.exp(-2)], abs=1e-5)


@pytest.mark.parametrize("delay", [0, 10])
@pytest.mark.parametrize("name", ["BallAndBeam", "Car"])
def test_expert_succeeds(name, delay):
    env = gym.make(f"sb3_mobile/{name}-v0", action_delay_steps=delay)
    for seed in range(5):
        env.reset(seed=seed)
        infos = [
            env.step(env.unwrapped.compute_expert_action())[4] for _ in range(env.spec.max_episode_steps)
        ]
        assert infos[-1]["is_success"]


def test_tank_expert_reaches_the_set_point():
    final_states = np.array([episode[-1] for episode in record_plant_expert("sb3_mobile/Tank-v0")])
    assert final_states[:, 0] == pytest.approx(final_states[:, 1], abs=0.1)


def test_car_passes_on_both_sides_and_its_heading_wraps():
    episodes = record_plant_expert("sb3_mobile/Car-v0")
    assert {np.sign(episode[35, 1]) for episode in episodes} == {-1, 1}
    assert all(np.abs(np.diff(episode[:, 2])).max() > 6 for episode in episodes)

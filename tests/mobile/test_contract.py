"""The contract of `learn`: real steps, seeds, rewards and invalid input."""

import random
from types import SimpleNamespace

import gymnasium as gym
import numpy as np
import pytest
import torch
from gymnasium import spaces
from stable_baselines3 import DQN
from stable_baselines3.common.vec_env import DummyVecEnv

from sb3_mobile import MobILE, PlanningConfig, RoundConfig, example_demonstrations
from tests.toys import (
    INSTANT,
    Point,
    have_equal_weights,
    make_test_model,
    random_log,
    record_point_demos,
    replace_round_config,
    stored_steps,
    weights,
)


@pytest.mark.parametrize(
    ("env_count", "budget", "expected_steps"), [(1, 0, 0), (1, 1, 1), (1, 57, 57), (3, 50, 48), (3, 2, 0)]
)
def test_budget_is_a_hard_limit_for_each_call(env_count, budget, expected_steps):
    envs = [Point() for _ in range(env_count)]
    model = make_test_model(DummyVecEnv([lambda env=env: env for env in envs]))
    for call in (1, 2):
        assert model.learn(budget) is model
        assert sum(len(env.actions) for env in envs) == model.num_timesteps == call * expected_steps
    assert model.status == "budget"


def test_learn_without_budget_stops_at_max_steps():
    model = make_test_model(config=replace_round_config(INSTANT, max_steps=70)).learn()
    assert (model.num_timesteps, model.status) == (70, "cap")


def test_seed_is_reproducible_and_preserves_global_generators():
    def get_global_rng_state():
        return random.getstate(), np.random.get_state()[1].tolist(), torch.get_rng_state().tolist()

    before = get_global_rng_state()
    first = make_test_model(seed=3).learn(120)
    assert get_global_rng_state() == before
    torch.rand(1), np.random.rand()
    assert have_equal_weights(first, make_test_model(seed=3).learn(120))
    assert not have_equal_weights(first, make_test_model(seed=4).learn(120))


def test_training_ignores_rewards_and_expert_actions():
    def make_cartpole(reward):
        return gym.wrappers.TransformReward(gym.make("CartPole-v1"), reward)

    clean = list(example_demonstrations("CartPole-v1")[:2])
    nan_action_demos = [
        SimpleNamespace(obs=episode, acts=np.full(len(episode) - 1, np.nan)) for episode in clean
    ]
    with_nan = make_test_model(make_cartpole(lambda _: np.nan), nan_action_demos).learn(200)
    assert have_equal_weights(
        with_nan, make_test_model(make_cartpole(lambda reward: reward), clean).learn(200)
    )


def test_no_transition_crosses_an_episode_boundary():
    steps = stored_steps(make_test_model(DummyVecEnv([Point, lambda: Point(horizon=7)])).learn(100).learn(30))
    assert np.allclose(steps.next_states, steps.states + 0.2 * steps.actions, atol=1e-6)
    assert not steps.terminated.any()


def test_added_experience_precedes_collected_steps():
    model = make_test_model().learn(40)
    collected_states = stored_steps(model).states
    model.add_experience(*random_log(Point(), 50))
    assert np.array_equal(stored_steps(model).states[-40:], collected_states)


def make_demos_with_nan():
    demos = record_point_demos()
    demos[2][5, 1] = np.nan
    return demos


@pytest.mark.parametrize(
    ("demos", "message"),
    [
        ([np.zeros((5, 3))], "width 3, but the env's observations have width 2"),
        (make_demos_with_nan(), "episode 2, row 5"),
        ([], "empty"),
        ([np.zeros((1, 2))], "one row"),
    ],
)
def test_incompatible_demonstrations_are_rejected_before_any_step(demos, message):
    env = Point()
    with pytest.raises(ValueError, match=message):
        MobILE(env, demos)
    assert not env.actions


@pytest.mark.parametrize(
    ("name", "space", "message"),
    [
        ("observation_space", spaces.Tuple([spaces.Discrete(4)]), "FlattenObservation"),
        ("observation_space", spaces.Discrete(4, start=1), "start at 0"),
        ("observation_space", spaces.Box(0, 255, (32, 32, 3), np.uint8), "images"),
        ("observation_space", spaces.Dict(eye=spaces.Box(0, 1, (3, 32, 32))), "images"),
        ("action_space", spaces.Box(-np.inf, np.inf, (2,)), "finite bounds"),
        ("action_space", spaces.MultiBinary(2), "Box, Discrete or MultiDiscrete"),
        ("action_space", spaces.Discrete(3, start=-1), "start at 0"),
    ],
)
def test_unsupported_spaces_are_rejected(name, space, message):
    env = Point()
    setattr(env, name, space)
    with pytest.raises(ValueError, match=message):
        make_test_model(env)
    assert not env.resets


@pytest.mark.parametrize(
    "invalid_call",
    [
        lambda: PlanningConfig(gamma=1),
        lambda: RoundConfig(schedule=((0, 0),)),
        lambda: make_test_model(policy="CnnPolicy"),
        lambda: make_test_model(planner_kwargs={"gamma": 0.5}),
        lambda: make_test_model(Point(spaces.Discrete(9)), planner=DQN),
        lambda: make_test_model(planner_kwargs={"use_sde": True}),
        lambda: make_test_model(
            Point(horizon=None), config=replace_round_config(INSTANT, whole_episodes=True)
        ).learn(300),
        lambda: make_test_model(config=replace_round_config(INSTANT, replay_size=10)).add_experience(
            *random_log(Point(), 11)
        ),
        lambda: make_test_model().learn(-1),
        lambda: make_test_model().learn_offline(),
    ],
)
def test_invalid_arguments_are_rejected(invalid_call):
    with pytest.raises(ValueError):
        invalid_call()


class RecordingComponent:
    """Implements all four component protocols, and records its calls."""

    def __init__(self, value=0.5):
        self.calls, self.value = set(), value

    def fit(self, replay):
        self.calls.add("fit")

    def update(self, *batches):
        self.calls.add("update")

    def predict(self, states, actions, previous_states):
        self.calls.add("predict")
        return states + self.value * actions, np.zeros(len(states))

    def reward(self, steps):
        self.calls.add("reward")
        return self.value * (steps.next_states[:, 0] > 0)

    def __call__(self, states):
        self.calls.add("call")
        return states[:, 0] > 1


def test_every_component_can_be_replaced():
    components = {
        name: RecordingComponent() for name in ("dynamics", "bonus", "discriminator", "termination")
    }
    make_test_model(**components).learn(40)
    assert {name: component.calls for name, component in components.items()} == {
        "dynamics": {"fit", "predict"},
        "bonus": {"update", "reward"},
        "discriminator": {"update", "reward"},
        "termination": {"fit", "call"},
    }


def test_termination_can_be_a_plain_function():
    terminating, nonterminating = (
        make_test_model(termination=lambda s, x=x: s[:, 0] > x).learn(40) for x in (0, 99)
    )
    assert not have_equal_weights(terminating, nonterminating)


@pytest.mark.parametrize("component", ["dynamics", "bonus", "discriminator"])
def test_nan_from_a_component_raises_and_preserves_the_policy(component):
    model = make_test_model(**{component: RecordingComponent(np.nan)})
    with pytest.raises(FloatingPointError, match=f"The {component}.* returned NaN"):
        model.learn(40)
    assert weights(model).isfinite().all() and len(stored_steps(model)) == 40


def test_max_noise_bounds_exploration():
    env = Point()
    model = make_test_model(env, config=replace_round_config(INSTANT, max_noise=0.05)).learn(40)
    assert 0.04 < np.abs(env.actions).max() <= 0.05
    frozen = model.to_sb3()
    steps = stored_steps(model.learn(40))[40:]
    assert 0.04 < np.abs(steps.actions - frozen.predict(steps.states, deterministic=True)[0]).max() < 0.0501


def test_added_experience_replaces_the_warmup_round():
    env = Point()
    model = make_test_model(env, config=replace_round_config(INSTANT, noise=0))
    model.add_experience(*random_log(Point(), 50)[:3])
    model.learn(20)
    assert np.abs(np.diff(env.actions, axis=0)).mean() < 0.1  # Random actions differ by 0.67.
    assert (model.num_timesteps, len(stored_steps(model))) == (20, 70)


@pytest.mark.parametrize("is_allowed", [True, False])
def test_diverged_episode_is_reset(is_allowed):
    class DriftingPoint(Point):
        def push(self, action):
            return np.array([-9, 9])

    env = DriftingPoint(horizon=None)
    make_test_model(
        env, config=replace_round_config(INSTANT, reset_when_lost=is_allowed), check_units=False
    ).learn(120)
    assert (env.resets >= 2) == is_allowed


def test_continuing_episode_is_not_reset():
    env = Point(horizon=None)
    make_test_model(env, check_units=False).learn(120)
    assert env.resets == 1

"""Storing real episodes, and resuming from them."""

import multiprocessing
import os
import shutil
import signal
import warnings
from dataclasses import replace
from pathlib import Path

import gymnasium as gym
import numpy as np
import pytest

from benchmarks.pac.lakes import TASKS
from benchmarks.pac.task import Task
from sb3_mobile.pac import EnsemblePAC, bandit_tree, exact_value
from tests.pac.helpers import assert_claim_holds, hide_real_env, scale_rewards


@pytest.fixture(scope="module")
def task():
    return TASKS["B"]()


@pytest.fixture
def path(tmp_path):
    return tmp_path / "episodes.log"


class FaultInjector(gym.Wrapper):
    """Passes the result of the first step of one episode through `corrupt_step`."""

    def __init__(self, env, episode_index, corrupt_step):
        super().__init__(env)
        self.remaining_resets, self.corrupt_step = episode_index + 1, corrupt_step

    def reset(self, **keywords):
        self.remaining_resets -= 1
        return super().reset(**keywords)

    def step(self, action):
        result = super().step(action)
        return self.corrupt_step(*result) if self.remaining_resets == 0 else result


def test_episodes_survive_an_error_and_a_change_of_features(task, path):
    failing = replace(hide_real_env(task, fail_at=10, error=OSError), features=None).make_trainer(
        seed=0, checkpoint=path
    )
    with pytest.raises(OSError):
        failing.learn()
    hidden = hide_real_env(task)
    resumed = hidden.make_trainer(seed=0, checkpoint=path)
    for loaded, original in zip(resumed.episodes, failing.episodes, strict=True):
        assert all(np.array_equal(value, vars(original)[name]) for name, value in vars(loaded).items())
    result = resumed.learn()
    assert_claim_holds(task, result)
    assert hidden.real_env.reset_count == result.n_episodes - 10
    assert "checkpoint's 10 episodes" in result.assumptions[-1]


@pytest.mark.skipif(os.name != "posix", reason="Needs fork and SIGKILL.")
@pytest.mark.filterwarnings("ignore:.*fork:DeprecationWarning")
def test_finished_episodes_survive_sigkill(task, path):
    env = FaultInjector(task.real_env, 17, lambda *_: os.kill(os.getpid(), signal.SIGKILL))
    trainer = replace(task, real_env=env).make_trainer(seed=0, checkpoint=path)
    process = multiprocessing.get_context("fork").Process(target=trainer.learn)
    process.start()
    process.join(60)
    assert process.exitcode == -signal.SIGKILL
    assert len(task.make_trainer(checkpoint=path).episodes) == 17


def test_second_trainer_is_locked_out_and_later_appends(task, path):
    first, second = (task.make_trainer(seed=seed, checkpoint=path) for seed in range(2))

    def start_second_trainer(result):
        with pytest.raises(ValueError, match="locked by another run"):
            second.learn()
        return result.n_episodes < 20

    assert first.learn(callback=start_second_trainer).n_episodes == 26
    assert second.learn(max_episodes=36).n_episodes == 36
    assert len(task.make_trainer(checkpoint=path).episodes) == 36


def test_episodes_of_another_system_are_excluded(path):
    simulators = [gym.make("FrozenLake-v1", is_slippery=slippery) for slippery in (False, True)]

    def train_on_lake(is_slippery):
        real_env = gym.make("FrozenLake-v1", is_slippery=is_slippery)
        return EnsemblePAC(
            simulators, real_env, 20, certificate="conditional", checkpoint=path, seed=0
        ).learn()

    assert train_on_lake(False).measured_return == 1
    for _ in range(2):  # The second run also has matching stored episodes.
        with pytest.warns(UserWarning, match="another system") as records:
            result = train_on_lake(True)
        assert len(records) == 1
        assert (
            result.value_bounds[0] <= exact_value(simulators[1], 20, result.policy) <= result.value_bounds[1]
        )
        assert result.weights[1, 0] > 0.9


def test_episodes_with_other_rewards_are_excluded(task, path):
    task.make_trainer(seed=0, checkpoint=path).learn(max_episodes=100)
    with pytest.warns(UserWarning, match="another system"):
        replace(task, real_env=scale_rewards(task.real_env, 0.2)).make_trainer(seed=0, checkpoint=path).learn(
            max_episodes=200
        )


def test_stored_episodes_alone_support_no_claim(task, path):
    first = task.make_trainer(seed=0, checkpoint=path).learn()
    result = task.make_trainer(seed=0, checkpoint=path).learn(max_episodes=first.n_episodes)
    assert (result.status, result.gap_bound, result.value_bounds) == ("budget", np.inf, (0, 1))
    with warnings.catch_warnings(action="error"):
        result = task.make_trainer(seed=0, checkpoint=path).learn()
    assert_claim_holds(task, result)
    assert result.n_episodes == first.n_episodes + 50 + 100


@pytest.mark.filterwarnings("ignore:.*another system")
def test_stored_episodes_do_not_hide_a_change_off_the_policys_path(path):
    original, changed = (
        replace(Task.from_tree(bandit_tree(1, leaf, 0.24)), epsilon=0.3) for leaf in (None, 1)
    )
    original.make_trainer(seed=0, certificate="full", checkpoint=path).learn(max_episodes=600)
    result = changed.make_trainer(seed=0, certificate="full", checkpoint=path).learn()
    assert_claim_holds(changed, result, "certified")


@pytest.mark.parametrize(
    ("corrupt_step", "message"),
    [
        (lambda state, reward, *rest: (state, np.nan, *rest), "the reward nan"),
        (lambda state, *rest: (16, *rest), "the observation 16"),
        (lambda state, *rest: (-1, *rest), "the observation -1"),
        (lambda state, reward, *_: (state, reward, False, True, {}), "truncated after 1 steps"),
    ],
)
def test_invalid_episode_is_rejected_on_arrival(task, path, corrupt_step, message):
    trainer = replace(task, real_env=FaultInjector(task.real_env, 3, corrupt_step)).make_trainer(
        seed=0, checkpoint=path
    )
    with pytest.raises(ValueError, match=message):
        trainer.learn()
    assert len(trainer.episodes) == len(task.make_trainer(checkpoint=path).episodes) == 3
    assert trainer.learn(max_episodes=8).n_episodes == 8


def test_return_out_of_range_names_the_rewards_and_does_not_block_a_resume(task, path):
    env = FaultInjector(task.real_env, 3, lambda state, reward, *rest: (state, 1e9, *rest))
    with pytest.raises(ValueError, match=r"outside return_range.*real rewards differ"):
        replace(task, real_env=env).make_trainer(seed=0, checkpoint=path).learn()
    with pytest.warns(UserWarning, match="Skipping episode 3"):
        trainer = task.make_trainer(seed=0, checkpoint=path)
    assert len(trainer.episodes) == 4
    result = trainer.learn()
    assert_claim_holds(task, result)
    assert "recording errors" in result.assumptions[1]


def test_version_1_file_is_migrated_and_resumes_without_its_invalid_episodes(task, path):
    shutil.copy(Path(__file__).parents[1] / "fixtures" / "pac_episodes_v1.npz", path)
    for _ in range(2):  # Before and after the migration.
        with pytest.warns(UserWarning) as records:
            trainer = task.make_trainer(seed=0, checkpoint=path)
        assert ["observation 99" in str(records[0].message), "reward nan" in str(records[1].message)] == [
            True
        ] * 2
        assert [len(episode.rewards) for episode in trainer.episodes] == [11, 14, 7, 8, *[20] * 6]
    assert_claim_holds(task, trainer.learn())


def test_unrelated_file_is_refused_and_preserved(task, path):
    path.write_text("notes")
    with pytest.raises(ValueError, match="not a PAC episodes file"):
        task.make_trainer(checkpoint=path)
    assert path.read_text() == "notes"

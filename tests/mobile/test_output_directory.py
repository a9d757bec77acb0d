import errno
import json
import os
import shutil
import signal
import time
import traceback
from pathlib import Path

import numpy as np
import pytest
import torch
from filelock import FileLock
from gymnasium import spaces

from sb3_mobile import MobILE
from sb3_mobile.data.output_directory import compute_fingerprint
from sb3_mobile.data.write_ahead_log import WriteAheadLog
from sb3_mobile.mobile.run_directory import LOG_KIND, LOG_VERSION
from tests.toys import (
    INSTANT,
    Point,
    have_equal_weights,
    make_test_model,
    random_log,
    record_point_demos,
    replace_round_config,
)

FIXTURES = Path(__file__).parents[1] / "fixtures"


class HookedPoint(Point):
    """Calls `hook` with the number of steps taken, at the end of each step."""

    def __init__(self, hook):
        super().__init__()
        self.hook = hook

    def step(self, action):
        result = super().step(action)
        self.hook(len(self.actions))
        return result


@pytest.fixture
def directory(tmp_path):
    return tmp_path / "run"


def read_files(directory):
    return {path.name: path.read_bytes() for path in directory.iterdir() if path.suffix != ".lock"}


def count_log_records(directory):
    with WriteAheadLog(directory / "steps.wal", LOG_KIND, LOG_VERSION) as log:
        return len(log.read_records())


def copy_during_step(directory, step_number):
    """Return an env that copies `directory` as a kill during that step would leave it, and that copy."""
    copy = directory.with_name("copy")
    return HookedPoint(lambda count: count == step_number and shutil.copytree(directory, copy)), copy


def fail_writes(monkeypatch, error):
    def raise_error(descriptor):
        os.ftruncate(descriptor, os.fstat(descriptor).st_size - 1)
        raise error

    monkeypatch.setattr(os, "fsync", raise_error)


def run_until_killed(directory, step_count, delay, signal_number):
    """Kill a forked run `delay` seconds after `step_count` steps. Return the actions that it executed."""
    reader, writer = os.pipe()
    if (pid := os.fork()) == 0:
        try:
            signal.signal(signal.SIGHUP, signal.SIG_DFL)
            env = HookedPoint(lambda _: os.write(writer, env.actions[-1].tobytes()))
            model = make_test_model(env, output_directory=directory)
            while True:
                model.learn(80).assess_policy(1)
        except BaseException:
            traceback.print_exc()
        finally:
            os._exit(1)
    os.close(writer)
    with os.fdopen(reader, "rb") as pipe:
        try:
            content = pipe.read(8 * step_count)
            time.sleep(delay)
        finally:
            os.kill(pid, signal_number)
        assert os.waitstatus_to_exitcode(os.waitpid(pid, 0)[1]) == -signal_number
        return np.frombuffer(content + pipe.read(), np.float32).reshape(-1, 2)


@pytest.mark.skipif(
    not hasattr(os, "fork") or torch.cuda.is_available(), reason="CUDA's autograd threads do not survive fork"
)
@pytest.mark.filterwarnings("ignore:.*fork")
def test_a_run_killed_at_50_random_moments_loses_no_finished_step(directory, tmp_path):
    make_test_model(output_directory=tmp_path / "warm").learn(80)  # The children inherit its lazy imports.
    rng, stored, replayed_run_count = np.random.default_rng(0), np.empty((0, 2), np.float32), 0
    for index in range(50):
        signal_number = signal.SIGHUP if index % 5 == 0 else signal.SIGKILL
        executed = run_until_killed(directory, rng.integers(25), 10 ** rng.uniform(-4, -0.5), signal_number)
        model = make_test_model(output_directory=directory)
        new_count = model.real_step_count - len(stored)
        assert new_count in (len(executed), len(executed) - 1)
        stored = np.vstack([stored, executed[:new_count]])
        if len(stored):
            np.testing.assert_array_equal(model.experience.actions, stored)
            replayed_run_count += count_log_records(directory) > 0
    assert replayed_run_count >= 10 and len(model.history) >= 5
    assert model.learn(40).history.steps.iloc[-1] == len(stored) + 40
    assert set(read_files(directory)) == {"model.zip", "steps.wal", "metrics.csv", "settings.json"}


def test_resumed_run_equals_an_uninterrupted_one_and_keeps_omitted_arguments(directory):
    config = replace_round_config(INSTANT, max_noise=0.2)
    make_test_model(config=config, policy_kwargs={"net_arch": [8]}, output_directory=directory).learn(80)
    resumed = make_test_model(config={"rounds": {"max_steps": 99}}, output_directory=directory)
    assert resumed.config == replace_round_config(config, max_steps=99) and resumed.status == "budget"
    expected = make_test_model(config=config, policy_kwargs={"net_arch": [8]}).learn(80)
    assert have_equal_weights(resumed.learn(40), expected.learn(40))


def test_log_is_replayed_up_to_a_torn_record_and_emptied_each_round(directory):
    env, copy = copy_during_step(directory, 91)
    expected = make_test_model(env, output_directory=directory).learn(100).experience
    assert (count_log_records(copy), count_log_records(directory)) == (10, 0)
    log = (copy / "steps.wal").read_bytes()
    (copy / "steps.wal").write_bytes(log[:-7])
    model = make_test_model(output_directory=copy)
    for name, column in vars(model.experience).items():
        np.testing.assert_array_equal(column, getattr(expected, name)[:89], strict=True)
    assert model.learn(0).history.steps.tolist() == [40, 80, 89]

    (directory / "steps.wal").write_bytes(log)  # As after a kill between a checkpoint and emptying the log.
    assert len(make_test_model(output_directory=directory).experience) == 100
    (directory / "model.zip").unlink()
    with pytest.raises(ValueError, match="is missing or older"):
        make_test_model(output_directory=directory)


def test_assessment_steps_and_added_experience_are_kept_once(directory):
    env, copy = copy_during_step(directory, 8)
    model, log = make_test_model(env, output_directory=directory), random_log(Point(), 30)
    model.add_experience(*log)
    model.assess_policy(1)
    resumed = make_test_model(output_directory=copy)
    resumed.add_experience(*log)
    assert (resumed.real_step_count, len(resumed.experience)) == (7, 37)


def test_directory_keeps_the_latest_replay_size_steps(directory):
    env, copy = copy_during_step(directory, 71)
    make_test_model(
        env, config=replace_round_config(INSTANT, replay_size=50), output_directory=directory
    ).learn(80)
    resumed = make_test_model(config=None, output_directory=copy)
    assert resumed.real_step_count == 70
    np.testing.assert_array_equal(resumed.experience.actions, env.actions[20:70])


def test_directory_of_another_run_or_process_is_refused_unchanged(directory, tmp_path):
    stale_model = make_test_model(output_directory=directory).learn(5)
    make_test_model(output_directory=directory).learn(5)
    before, env = read_files(directory), Point()
    for kwargs, expected_text in [
        ({"seed": 1}, "its seed is 0"),
        ({"demos": record_point_demos(3)}, "demonstrations differ"),
        ({"env": Point(spaces.Discrete(9))}, "Action spaces do not match"),
    ]:
        with pytest.raises(ValueError, match=expected_text):
            make_test_model(output_directory=directory, **kwargs)
    with FileLock(directory / ".lock"), pytest.raises(ValueError, match="Another process"):
        make_test_model(env, output_directory=directory)
    with pytest.raises(ValueError, match="has changed since"):
        stale_model.learn(5)
    with pytest.raises(ValueError, match="not a run's directory"):
        make_test_model(output_directory=tmp_path)
    assert read_files(directory) == before and not env.resets


def test_full_disk_stops_before_another_step_and_reports_the_safe_steps(directory, monkeypatch):
    error = OSError(errno.ENOSPC, "No space left on device")
    env = HookedPoint(lambda count: count == 50 and fail_writes(monkeypatch, error))
    model = make_test_model(env, output_directory=directory)
    for call in (lambda: model.learn(100), lambda: model.learn(100), model.assess_policy):
        with pytest.raises(
            OSError, match=r"No space left on device\.\n49 of the 50 real steps taken are safe"
        ):
            call()
    assert len(env.actions) == 50 and make_test_model(output_directory=directory).real_step_count == 49
    monkeypatch.undo()
    model.learn(5)
    np.testing.assert_array_equal(make_test_model(output_directory=directory).experience.actions, env.actions)


def test_second_interrupt_during_the_save_loses_no_step(directory, monkeypatch):
    def interrupt(count):
        if count == 50:
            fail_writes(monkeypatch, KeyboardInterrupt())
            raise KeyboardInterrupt

    with pytest.raises(KeyboardInterrupt):
        make_test_model(HookedPoint(interrupt), output_directory=directory).learn(100)
    assert MobILE.load(directory / "model.zip").real_step_count == 40
    assert len(make_test_model(output_directory=directory).experience) == 49


def test_callback_may_assess_inside_learn(directory):
    def assess_once(variables, _):
        return model.real_step_count != 45 or bool(model.assess_policy(1))

    env, copy = copy_during_step(directory, 150)
    model = make_test_model(env, output_directory=directory)
    model.learn(160, assess_once)
    assert make_test_model(output_directory=copy).real_step_count == 149


def test_loaded_checkpoint_continues_in_an_output_directory(directory, tmp_path):
    make_test_model().learn(10).save(path := tmp_path / "model.zip")
    for expected_count in (15, 20):
        assert (
            MobILE.load(path, Point(), output_directory=directory).learn(5).real_step_count == expected_count
        )


def test_directory_without_a_log_and_with_a_version_4_checkpoint_resumes(directory):
    directory.mkdir()
    old = MobILE.load(shutil.copy(FIXTURES / "checkpoint_v4.zip", directory / "model.zip"))
    settings = {"version": 1, "env": {"id": "Point-v0", "kwargs": {}}, "seed": 0, "observed": None}
    settings["demonstrations"] = compute_fingerprint(old.demonstrations)
    (directory / "settings.json").write_text(json.dumps(settings))
    model = MobILE(Point(), old.demonstrations, output_directory=directory)
    assert have_equal_weights(model, old)
    assert len(model.learn(5).experience) == len(old.experience) + 5

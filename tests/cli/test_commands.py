import errno
import json
import os
import re
import shlex
import shutil
import signal
import subprocess
import sys
from pathlib import Path

import gymnasium as gym
import numpy as np
import pandas as pd
import pytest
from filelock import FileLock
from stable_baselines3 import DQN, PPO, SAC
from stable_baselines3.common.env_util import make_vec_env
from stable_baselines3.common.vec_env import VecNormalize

from sb3_mobile import MobILE, example_demonstrations, load_demonstrations
from sb3_mobile.cli import main
from sb3_mobile.cli.arguments import COMMANDS, parse_arguments
from sb3_mobile.cli.messages import format_message
from sb3_mobile.mobile import algorithm
from sb3_mobile.pac import PACResult
from tests.toys import INSTANT, Point, record_point_demos, replace_round_config

ROOT = Path(__file__).parents[2]
TRAIN = "train Pendulum-v1 example:Pendulum-v1 --out run"
ENV_MODULE = """
import gymnasium, pathlib
pathlib.Path("imported").touch()
gymnasium.register("{0}-v0", "tests.toys:Point")
"""


@pytest.fixture(autouse=True)
def isolate_test_environment(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    monkeypatch.setattr(sys, "path", list(sys.path))
    monkeypatch.setattr(algorithm, "MobILEConfig", lambda: INSTANT)
    load_demonstrations(record_point_demos()).save("point.npz")


@pytest.fixture
def run_command(capsys):
    def run_command(command, status=0):
        try:
            result = main(command.split())
        except SystemExit as stop:
            result = stop.code
        out, err = capsys.readouterr()
        assert result == status, err
        return out

    return run_command


@pytest.fixture
def assert_command_fails(capsys):
    def assert_command_fails(command):
        assert main(command.split()) == 1
        (line,) = (line for line in capsys.readouterr().err.splitlines() if "imitation distance" not in line)
        return line

    return assert_command_fails


def test_help_imports_nothing_slow():
    command = [sys.executable, "-X", "importtime", "-m", "sb3_mobile", "train", "--help"]
    result = subprocess.run(command, cwd=ROOT, capture_output=True, text=True, check=True)
    modules = set(result.stderr.split())
    assert "--episode-length" in result.stdout
    assert "tyro" in modules and not {"numpy", "torch", "gymnasium"} & modules


@pytest.mark.parametrize("name", COMMANDS)
def test_each_command_has_help(name, run_command):
    assert ("--out FILE" if name == "export" else "--env-arg KEY=VALUE") in run_command(f"{name} --help")


def test_documented_command_lines_parse():
    text = "".join(page.read_text() for page in [ROOT / "README.md", *ROOT.glob("docs/*.md")])
    lines = re.findall(r"^sb3-mobile (.*)", text.replace("\\\n", ""), re.MULTILINE)
    assert len(lines) >= 7
    for name, *argv in (shlex.split(line, comments=True) for line in lines):
        assert type(parse_arguments([name, *argv])) is COMMANDS[name]


def test_option_values_are_converted():
    command = (
        "train --seed=3 Rig-v0 log.csv --columns x 2 --time-axis -1 --out ~/run --env-arg a=1 --env-arg b=x"
    )
    arguments = parse_arguments(command.split())
    assert (arguments.env, arguments.demos, arguments.seed) == ("Rig-v0", "log.csv", 3)
    assert (arguments.out, dict(arguments.env_arg)) == (Path.home() / "run", {"a": 1, "b": "x"})
    assert (arguments.loading.columns, arguments.loading.time_axis) == (["x", 2], -1)
    videos = [
        parse_arguments(f"evaluate run {text}".split()).video for text in ("", "--video", "--video a.mp4")
    ]
    assert videos == [None, True, Path("a.mp4")]


@pytest.mark.parametrize(
    ("command", "expected_text"),
    [
        ("train Pendulum-v1", "--out"),
        (f"{TRAIN} --steps many", "integer of at least 1"),
        (f"{TRAIN} --steps 0", "integer of at least 1"),
        (f"{TRAIN} --env-arg g", "'g' is not KEY=VALUE"),
        (f"{TRAIN} --columns", "at least one value"),
        (f"{TRAIN} --stpes 3", "--stpes"),
        ("evaluate run --video a.mp4 b.mp4", "at most one file"),
        ("compare Pendulum-v1 point.npz --out run --seeds 2 --seed-list 4", "--seed-list"),
        ("pac FrozenLake-v1 --out run", "--simulator"),
    ],
)
def test_usage_error_exits_with_2(command, expected_text, capsys):
    with pytest.raises(SystemExit, match="2"):
        main(command.split())
    assert expected_text in " ".join(capsys.readouterr().err.replace("│", "").split())


def test_message_is_kept_and_followed_by_its_options():
    message = "Ignored [rate=3, my_columns=]: pass action_columns=[...]."
    assert format_message(message) == f"{message} (On the command line: --action-columns.)"


def test_train_writes_a_run_that_resumes_and_evaluates(run_command):
    assert "Stopped after 80 real steps: budget." in run_command(f"{TRAIN} --steps 80 --env-arg g=9.0")
    settings = json.loads(Path("run/settings.json").read_text())
    assert settings["env"] == {"id": "Pendulum-v1", "kwargs": {"g": 9.0}}
    assert Path("run/settings.json").stat().st_mode & 0o777 == 0o600
    assert (settings["source"], settings["config"]["planning"]["gamma"]) == ("example:Pendulum-v1", 0.9)
    run_command(f"{TRAIN} --steps 120 --env-arg g=9.0 --resume")
    assert pd.read_csv("run/metrics.csv").steps.tolist() == [40, 80, 120]
    assert Path("run/report.png").read_bytes().startswith(b"\x89PNG")

    model, env = MobILE.load("run/model.zip"), gym.make("Pendulum-v1", g=9.0)
    observation, total = env.reset(seed=7)[0], 0
    for _ in range(200):
        observation, reward, *_ = env.step(model.predict(observation)[0])
        total += reward
    assert f"Return    {total:.5g} on average" in run_command("evaluate run --episodes 1 --seed 7")


def test_a_video_has_a_frame_for_each_step(run_command, assert_command_fails, monkeypatch):
    monkeypatch.setenv("SDL_VIDEODRIVER", "dummy")
    run_command(f"{TRAIN} --steps 10")
    run_command("evaluate run --episodes 1 --video --env-arg max_episode_steps=6")
    assert pytest.importorskip("imageio_ffmpeg").count_frames_and_secs("run/video.mp4")[0] == 6
    assert "new .mp4 file" in assert_command_fails("evaluate run --video")


def test_output_directory_of_another_run_is_never_overwritten(run_command, assert_command_fails):
    run_command(f"{TRAIN} --steps 10")
    before = Path("run/model.zip").read_bytes()
    assert (
        "Continue with resume=True, or choose another directory. (On the command line: --resume.)"
        in assert_command_fails(TRAIN)
    )
    assert "its seed is 0, and this one's is 1" in assert_command_fails(f"{TRAIN} --resume --seed 1")
    example_demonstrations("Pendulum-v1")[:2].save("two.npz")
    assert "differ from example:Pendulum-v1" in assert_command_fails(
        "train Pendulum-v1 two.npz --out run --resume"
    )
    line = assert_command_fails(f"{TRAIN} --resume --env-arg password=hunter2")
    assert "another run: its env" in line and "hunter2" not in line
    with FileLock("run/.lock"):
        assert "Another process" in assert_command_fails(f"{TRAIN} --resume")
    assert "not a run's directory" in assert_command_fails(f"{TRAIN} --resume --out .")
    assert Path("run/model.zip").read_bytes() == before


@pytest.fixture
def restore_sigint_handler():
    """A shell's background job inherits an ignored SIGINT."""
    previous_handler = signal.signal(signal.SIGINT, signal.default_int_handler)
    yield
    signal.signal(signal.SIGINT, previous_handler)


@pytest.mark.usefixtures("restore_sigint_handler")
@pytest.mark.parametrize(("fault", "status"), [(signal.SIGINT, 130), (signal.SIGTERM, 130), (None, 1)])
def test_an_interrupted_run_keeps_every_step(run_command, monkeypatch, fault, status):
    class Faulty(Point):
        def step(self, action):
            if len(self.actions) == 55:
                if fault is None:
                    raise RuntimeError("Connection lost.")
                os.kill(os.getpid(), fault)
            return super().step(action)

    monkeypatch.setitem(gym.registry, "Faulty-v0", gym.envs.registration.EnvSpec("Faulty-v0", Faulty))
    run_command("train Faulty-v0 point.npz --out run --steps 100", status)
    assert len(MobILE.load("run/model.zip").experience) == 55
    assert "after 100 real steps" in run_command("train Faulty-v0 point.npz --out run --steps 100 --resume")


@pytest.fixture
def register_failing_env(monkeypatch):
    """Registers FailingEnv-v0, which raises at `failure_step`."""

    class FailingEnv(Point):
        def __init__(self, failure_step=None):
            super().__init__()
            self.failure_step = failure_step

        def step(self, action):
            if len(self.actions) == self.failure_step:
                raise ConnectionError("connection lost")
            return super().step(action)

    monkeypatch.setitem(
        gym.registry, "FailingEnv-v0", gym.envs.registration.EnvSpec("FailingEnv-v0", FailingEnv)
    )


def test_env_error_reports_the_saved_state(register_failing_env, assert_command_fails):
    command = "train FailingEnv-v0 point.npz --out run --steps 100"
    assert "saved" not in assert_command_fails(f"{command} --env-arg failure_step=0")
    line = assert_command_fails(f"{command} --env-arg failure_step=9")
    assert "ConnectionError in " in line and line.endswith(
        "is saved in run. Continue with resume=True. (On the command line: --resume.)"
    )
    assert "stopped before any training" in assert_command_fails("evaluate run")


def test_record_keeps_the_episodes_before_an_error(register_failing_env, assert_command_fails):
    PPO("MlpPolicy", Point()).save("expert.zip")
    command = "record FailingEnv-v0 expert.zip --out new.npz --trust --env-arg failure_step=50"
    assert "not written by VecNormalize.save" in assert_command_fails(f"{command} --vec-normalize expert.zip")
    assert "The 2 finished episodes are saved in new.npz." in assert_command_fails(command)
    assert load_demonstrations("new.npz").n_transitions == 40


@pytest.mark.parametrize(
    ("command", "lock_path"),
    [
        ("train Rig-v0 point.npz --out run --steps 5 --resume", "run/.lock"),
        ("compare Rig-v0 point.npz --out run --resume", "run/.lock"),
        ("pac Rig-v0 --simulator Rig-v0 --out run --resume", "run/.lock"),
        ("record Rig-v0 expert.zip --out run/new.npz --trust", "run/.new.npz.lock"),
    ],
)
def test_locked_output_is_refused_before_the_env_is_built(
    command, lock_path, assert_command_fails, monkeypatch
):
    envs = []
    spec = gym.envs.registration.EnvSpec("Rig-v0", lambda: envs.append(Point()) or envs[-1])
    monkeypatch.setitem(gym.registry, "Rig-v0", spec)
    PPO("MlpPolicy", Point()).save("expert.zip")
    Path("run").mkdir()
    Path("run/settings.json").write_text('{"version": 1}')
    with FileLock(lock_path):
        assert "Another process" in assert_command_fails(command)
    assert "point.npz" in assert_command_fails("record Rig-v0 expert.zip --out point.npz/new.npz --trust")
    assert not envs


def test_record_drops_an_episode_with_a_terminal_nan(run_command, assert_command_fails, monkeypatch):
    class TerminalNan(Point):
        def step(self, action):
            observation, *rest = super().step(action)
            return observation * (np.nan if len(self.actions) == 40 else 1), *rest

    monkeypatch.setitem(gym.registry, "Nan-v0", gym.envs.registration.EnvSpec("Nan-v0", TerminalNan))
    PPO("MlpPolicy", Point()).save("expert.zip")
    assert "at step 20 of episode 1" in assert_command_fails("record Nan-v0 expert.zip --out new.npz --trust")
    assert run_command("inspect new.npz").startswith("1 episodes, 20 steps")


@pytest.mark.filterwarnings("ignore:.*reward returned")
def test_env_without_rewards_is_trained_evaluated_and_recorded(run_command, monkeypatch):
    spec = gym.envs.registration.EnvSpec(
        "Rig-v0", lambda: gym.wrappers.TransformReward(Point(), lambda _: None)
    )
    monkeypatch.setitem(gym.registry, "Rig-v0", spec)
    run_command("train Rig-v0 point.npz --out run --steps 5")
    assert "Return    unknown" in run_command("evaluate run --episodes 1")
    PPO("MlpPolicy", Point()).save("expert.zip")
    assert "Return: unknown" in run_command("record Rig-v0 expert.zip --out new.npz --trust --episodes 1")
    run_command("inspect new.npz")


def test_control_characters_in_column_names_are_escaped(run_command, assert_command_fails):
    Path("log.csv").write_text("x\x1b[2J,y\x07\n0.25,0.1\n0.3,0.2\n0.4,0.3\n")
    for output in (
        run_command("inspect log.csv --plot log.svg"),
        assert_command_fails("inspect log.csv --env CartPole-v1"),
    ):
        assert r"x\x1b[2J" in output and not {"\x1b", "\x07"} & set(output)
    plot = Path("log.svg").read_bytes()
    assert "--plot must be a new" in assert_command_fails("inspect point.npz --plot log.svg")
    assert Path("log.svg").read_bytes() == plot and b"\x1b" not in plot


def test_inspect_names_columns_and_shows_the_envs_start(
    register_failing_env, run_command, assert_command_fails
):
    Path("log.csv").write_text("Run #,x,y\n1,0.25,0.1\n1,0.3,0.2\n1,0.4,0.3\n")
    assert "width 3 (Run #, x, y), but" in assert_command_fails("inspect log.csv --env FailingEnv-v0")
    last = run_command("inspect log.csv --env FailingEnv-v0 --columns y x").splitlines()[-1].split()
    assert last == ["1", "x", "0.25", "0.25", f"{Point().reset(seed=0)[0][1]:.4g}"]


def test_compare_rejects_expert_return_below_random(capsys):
    command = "compare Pendulum example:Pendulum-v1 --out run --seeds 1 --jobs 1 --expert-return -5000"
    with pytest.warns(UserWarning, match="latest versioned"):
        assert main(command.split()) == 1
    assert "no better than that of random actions" in capsys.readouterr().err
    assert not Path("run/settings.json").exists()


def test_pac_plans_in_simulators_of_the_users_own(register_failing_env, run_command, assert_command_fails):
    Path("state_setter.py").write_text("def set_state(env, state):\n    env.unwrapped.position = state\n")
    command = (
        "pac FailingEnv-v0 --simulator FailingEnv-v0 --horizon 5 --planner A2C --planner-steps 8 "
        "--return-range -20 0 --max-episodes 6 --out run"
    )
    assert "--set-state" in assert_command_fails(command)
    run_command(f"{command} --set-state state_setter:set_state")
    assert PACResult.load("run/result.npz").n_episodes == 6


def test_a_module_is_imported_only_when_the_command_line_names_it(run_command, assert_command_fails):
    Path("own_env.py").write_text(ENV_MODULE.format("Own"))
    run_command("train own_env:Own-v0 point.npz --out run --steps 10 --env-arg horizon=7")
    Path("imported").unlink()
    Path("planted.py").write_text(ENV_MODULE.format("Planted"))
    assert "name it yourself with --env" in assert_command_fails("evaluate run")
    assert "Length    7 on average" in run_command("evaluate run --env own_env:Own-v0")
    assert "cannot record video" in assert_command_fails("evaluate run --env own_env:Own-v0 --video")
    path = Path("run/settings.json")
    for env in (
        {"id": "planted:Planted-v0", "kwargs": {}},
        {"id": "Own-v0", "kwargs": {"env_id": "planted:X"}},
    ):
        path.write_text(json.dumps(json.loads(path.read_text()) | {"env": env}))
        assert "can't have a module imported" in assert_command_fails("evaluate run")
    assert not Path("imported").exists()
    path.write_text(
        json.dumps(json.loads(path.read_text()) | {"env": {"id": "Own-v0", "kwargs": {"horizon": ":"}}})
    )
    assert "Length    3 on average" in run_command("evaluate run --env-arg horizon=3")


@pytest.mark.parametrize(
    ("command", "expected_text"),
    [
        (f"{TRAIN} --env-arg gravity=3", "unexpected keyword argument 'gravity'"),
        (f"{TRAIN} --device tpu", "The device must be"),
        ("train Pendulun-v1 point.npz --out run", "Did you mean: `Pendulum`"),
        ("train Pendulum-v1 absent.csv --out run", "absent.csv"),
        ("train Pendulum-v1 point.npz --out run", "(On the command line: --columns, --observed.)"),
        ("train absent:X-v0 point.npz --out run", "No module named 'absent'"),
        ("evaluate run", "run is not a run's directory"),
        ("inspect point.npz --env CartPole-v1", "have width 2"),
        ("record Pendulum-v1 point.npz --out new.npz", "add --trust"),
        ("record Pendulum-v1 point.npz --out point.npz --trust", "must be a new .npz file"),
        ("record Pendulum-v1 point.npz --out new.npz --trust", "not a model saved by Stable-Baselines3"),
        ("inspect point.npz --rate 50", "--rate does nothing without --resample"),
        ("pac FrozenLake-v1 --simulator FrozenLake-v1 --planner-steps 9 --out run", "without --planner"),
        ("compare Pendulum-v1 example:Pendulum-v1 --out run/a --methods bc --seed-list 4", "have no actions"),
        ("compare CartPole-v1 point.npz --out run", "have width 2"),
        ("pac FrozenLake-v1 --simulator CartPole-v1 --out run", "space"),
        ("pac FrozenLake-v1 --simulator FrozenLake-v1 --regions 0 1 --out run", "--regions"),
        (f"{TRAIN} --resume", "run is not a run's directory"),
        ("compare Pendulum-v1 example:Pendulum-v1 --out run --resume", "run is not a run's directory"),
        ("pac FrozenLake-v1 --simulator FrozenLake-v1 --out run --resume", "run is not a run's directory"),
        (f"{TRAIN} --out point.npz", "point.npz is a file"),
        ("train Mine-v0 point.npz --out run", "write module:Id"),
        ("inspect point.npz --observed 0 1", "--observed does nothing without --env"),
        ("inspect point.npz --resample 0", "The time step must be a positive number, not 0.0."),
    ],
)
def test_invalid_input_prints_one_line_and_writes_no_file(assert_command_fails, command, expected_text):
    assert expected_text in assert_command_fails(command)
    assert [path.name for path in Path().iterdir()] == ["point.npz"]


def test_inspect_describes_a_table(run_command):
    Path("log.csv").write_text("episode;x;y\n0;1;5\n0;2;5\n0;4;5\n1;0;5\n1;3;5\n")
    out = run_command("inspect log.csv --plot log.png")
    assert "2 episodes, 3 steps, 2 columns, without actions" in out and "Columns 1 never change." in out
    assert out.splitlines()[3].split()[:5] == ["0", "x", "0", "2", "4"] and Path("log.png").exists()


@pytest.mark.parametrize(
    ("build", "env_id"),
    [
        (lambda env: PPO("MlpPolicy", env, n_steps=64, n_epochs=1, use_sde=True), "Pendulum-v1"),
        (lambda env: SAC("MlpPolicy", env, buffer_size=10, policy_kwargs={"net_arch": [8]}), "Pendulum-v1"),
        (lambda env: DQN("MlpPolicy", env, buffer_size=10), "CartPole-v1"),
    ],
)
def test_record_runs_an_sb3_model(run_command, build, env_id):
    expert = build(env_id).learn(3)
    expert.save("expert.zip")
    option = "" if isinstance(expert, PPO) else "--vec-normalize none"
    run_command(f"record {env_id} expert.zip --out new.npz --trust --episodes 2 {option}")
    demos = load_demonstrations("new.npz", with_actions=True)
    assert len(demos) == 2
    assert demos.actions[1] == pytest.approx(expert.predict(demos[1][:-1], deterministic=True)[0], abs=1e-5)


@pytest.mark.parametrize(("build", "kwargs"), [(PPO, {"n_steps": 64}), (SAC, {"buffer_size": 99})])
def test_record_applies_the_statistics_and_stores_raw_states(
    run_command, assert_command_fails, build, kwargs
):
    env = VecNormalize(make_vec_env("Pendulum-v1"))
    expert = build("MlpPolicy", env, **kwargs).learn(64)
    expert.save("expert.zip")
    env.save("statistics.pkl")
    command = "record Pendulum-v1 expert.zip --out new.npz --trust --episodes 1"
    assert "trained under VecNormalize" in assert_command_fails(command)
    run_command(f"{command} --vec-normalize statistics.pkl")
    demos = load_demonstrations("new.npz", with_actions=True)
    assert np.hypot(*demos[0][:, :2].T) == pytest.approx(1, abs=1e-5)
    expected = expert.predict(env.normalize_obs(demos[0][:-1]), deterministic=True)[0]
    assert demos.actions[0] == pytest.approx(expected, abs=1e-5)


def test_compare_reports_missing_actions(run_command):
    out = run_command(
        "compare Pendulum-v1 example:Pendulum-v1 --out run --steps 40 --seeds 1 --gail-minutes 1e-9 --jobs 1"
    )
    assert "have no actions" in out and "Score" in out
    assert pd.read_csv("run/table.csv").Method.tolist() == ["MobILE", "cloning alone", "GAIL on states"]
    assert Path("run/curves.png").exists()


def test_pac_reports_its_claim_in_the_exit_status(run_command):
    simulators = "--simulator FrozenLake-v1 is_slippery=false --simulator FrozenLake-v1 is_slippery=True"
    command = f"pac FrozenLake-v1 {simulators} --horizon 20 --out run"
    assert run_command(command).startswith("Conditional")
    assert PACResult.load("run/result.npz").weights[1, 0] > 0.9
    output = run_command(f"{command} --resume --certificate full --max-episodes 500", status=3)
    assert output.startswith("Budget after 500 real episodes")


def test_train_adds_experience_once(run_command, assert_command_fails):
    frame = pd.DataFrame(example_demonstrations("Pendulum-v1")[0][:31], columns=["cos", "sin", "speed"])
    frame.assign(torque=0.5, mode="RUN").to_csv("log.csv", index=False)
    assert "Ignored [mode]: text." in run_command("inspect log.csv --action-columns torque")
    assert "--action-columns" in assert_command_fails(f"{TRAIN} --steps 40 --experience log.csv")
    command = f"{TRAIN} --experience log.csv --action-columns torque"
    run_command(f"{command} --steps 40")
    run_command(f"{command} --steps 80 --resume")
    assert len(MobILE.load("run/model.zip").experience) == 30 + 80


def test_train_exits_with_3_unless_the_policy_passed(run_command, monkeypatch):
    monkeypatch.setattr(
        algorithm, "MobILEConfig", lambda: replace_round_config(INSTANT, schedule=((0, 200),), max_steps=600)
    )
    output = run_command(TRAIN, status=3)
    assert "Not passed: the score is" in output and "It worked" not in output
    assert "95% interval" in run_command("evaluate run --episodes 2")


def test_swapped_columns_are_named_by_train_and_inspect(run_command, assert_command_fails, monkeypatch):
    monkeypatch.setattr(
        algorithm, "MobILEConfig", lambda: replace_round_config(INSTANT, schedule=((0, 300),))
    )
    for name, first_columns in (("Pendulum-v1", [1, 0, 2]), ("Hopper-v5", [1, 0, *range(2, 11)])):
        load_demonstrations(example_demonstrations(name), columns=first_columns).save(f"{name}.npz")
    output = run_command("train Pendulum-v1 Pendulum-v1.npz --out run --steps 900", status=3)
    assert "after 300 real steps: mismatch" in output and "--no-unit-check" in output
    assert "swap coordinate 0 and coordinate 1" in assert_command_fails(
        "inspect Hopper-v5.npz --env Hopper-v5"
    )


def test_train_takes_config_options_and_keeps_them_on_resuming(run_command):
    Path("rig.toml").write_text("[rounds]\nmax_noise = 1\nschedule = [[0, 30]]\n[planning]\nupdates = 1\n")
    run_command(f"{TRAIN} --steps 5 --config rig.toml --max-noise 0.1 --whole-episodes")
    run_command(f"{TRAIN} --steps 10 --resume")
    model = MobILE.load("run/model.zip")
    expected = replace_round_config(INSTANT, max_noise=0.1, schedule=((0, 30),), whole_episodes=True)
    assert model.config.rounds == expected.rounds and model.config.planning.updates == 1
    assert np.abs(model.experience.actions[:5]).max() <= 0.2 + 1e-6


def test_train_starts_from_an_sb3_model_or_another_run(run_command, assert_command_fails):
    def assert_starts_from(predict, options, directory):
        run_command(f"{TRAIN} --out {directory} --steps 5 --max-noise 0 {options}")
        steps = MobILE.load(f"{directory}/model.zip").experience
        assert steps.actions == pytest.approx(predict(steps.states), abs=1e-5)

    env = VecNormalize(make_vec_env("Pendulum-v1"))
    expert = PPO("MlpPolicy", env, n_steps=64, n_epochs=1).learn(64)
    expert.save("expert.zip")
    env.save("statistics.pkl")
    assert "add --trust" in assert_command_fails(f"{TRAIN} --policy expert.zip")
    options = "--policy expert.zip --trust --vec-normalize statistics.pkl"
    assert_starts_from(
        lambda states: expert.predict(env.normalize_obs(states), deterministic=True)[0], options, "first"
    )
    run_command(f"{TRAIN} --out first --steps 8 --resume {options}")
    assert_starts_from(
        lambda states: MobILE.load("first/model.zip").predict(states)[0], "--policy first", "second"
    )


def test_evaluate_takes_a_run_started_from_python(run_command, assert_command_fails):
    MobILE("Pendulum-v1", example_demonstrations("Pendulum-v1"), output_directory="run").learn(5)
    assert "--env" in assert_command_fails("evaluate run")
    assert "Return" in run_command("evaluate run --env Pendulum-v1 --episodes 1")


@pytest.mark.parametrize(
    ("command", "expected_text", "resume_option", "expected_output"),
    [
        ("train Rig-v0 point.npz --out run --steps 80", "49 of the 50 real steps", "--resume", "after 80"),
        ("record Rig-v0 expert.zip --out new.npz --trust --episodes 4", "2 of the 3 finished", "", "Wrote 4"),
    ],
)
def test_full_disk_is_not_reported_as_saved(
    command, expected_text, resume_option, expected_output, run_command, assert_command_fails, monkeypatch
):
    def raise_full_disk(descriptor):
        raise OSError(errno.ENOSPC, "No space left on device")

    class Rig(Point):
        def step(self, action):
            if len(self.actions) == 49:
                patch.setattr(os, "fsync", raise_full_disk)
            return super().step(action)

    PPO("MlpPolicy", Point()).save("expert.zip")
    monkeypatch.setitem(gym.registry, "Rig-v0", gym.envs.registration.EnvSpec("Rig-v0", Rig))
    with monkeypatch.context() as patch:
        line = assert_command_fails(command)
    assert "No space left" in line and expected_text in line and "saved" not in line
    assert expected_output in run_command(f"{command} {resume_option}")


def test_record_resumes_from_the_log_of_a_killed_process(run_command, assert_command_fails, monkeypatch):
    actions = []

    class Rig(Point):
        def step(self, action):
            actions.append(action)
            if len(actions) == 50:
                shutil.copy("first.npz.wal", "second.npz.wal")
            return super().step(action)

    PPO("MlpPolicy", Point()).save("expert.zip")
    monkeypatch.setitem(gym.registry, "Rig-v0", gym.envs.registration.EnvSpec("Rig-v0", Rig))
    command = "record Rig-v0 expert.zip --trust --episodes 3"
    run_command(f"{command} --out first.npz")
    assert "holds 2 episodes of a recording with" in assert_command_fails(
        f"{command} --out second.npz --seed 1"
    )
    run_command(f"{command} --out second.npz")
    assert len(actions) == 60 + 20 and not list(Path().glob("*.wal*"))
    for name, expected in np.load("first.npz").items():
        np.testing.assert_array_equal(np.load("second.npz")[name], expected)


def test_constrained_run_is_trained_and_exported(run_command, assert_command_fails):
    Path("rig.py").write_text(ENV_MODULE.format("Rig") + "def return_to_origin(x): return -x")
    output = run_command(
        "train rig:Rig-v0 point.npz --out run --steps 80 --constraint 0 -0.9 0.9 --constraint 1 none 2 "
        "--fallback-policy rig:return_to_origin --max-action-change 0.5"
    )
    assert (
        "Stopped after 80 real steps" in output
        and "safety/interventions" in Path("run/metrics.csv").read_text()
    )
    assert "--no-safety-filter" in assert_command_fails("evaluate run --env rig:Rig-v0")
    assert "Return" in run_command("evaluate run --env rig:Rig-v0 --no-safety-filter")
    assert "fallback" in assert_command_fails("train rig:Rig-v0 point.npz --out run --steps 90 --resume")
    assert "has not passed" in run_command("export run --out policy.onnx")
    assert Path("policy.onnx").stat().st_size > 1000

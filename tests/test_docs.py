"""The examples, and the Python blocks of each page in order, must print and return what they say."""

import re
import runpy
from dataclasses import is_dataclass
from pathlib import Path
from types import SimpleNamespace

import numpy as np
import pytest

import sb3_mobile
from sb3_mobile import MobILE
from sb3_mobile.mobile import algorithm
from sb3_mobile.rewards import MMDConfig
from tests.toys import INSTANT, replace_round_config

ROOT = Path(__file__).parents[1]
BLOCK = re.compile(r"^```python\n(.*?)^```", re.MULTILINE | re.DOTALL)
PAGES = [
    page for page in [ROOT / "README.md", *sorted(ROOT.glob("docs/*.md"))] if BLOCK.search(page.read_text())
]
EXAMPLES = sorted(ROOT.glob("examples/*.py"))
# These run with the real defaults. The others use minimal settings, since learning is tested elsewhere.
LEARNING_SOURCES = "README.md", "custom_env.py", "pid_log_to_onnx.py"


@pytest.mark.parametrize("path", [*PAGES, *EXAMPLES], ids=lambda path: path.name)
def test_documented_code(path, tmp_path, monkeypatch, capsys):
    monkeypatch.chdir(tmp_path)
    if path.name not in LEARNING_SOURCES:
        config = replace_round_config(INSTANT, schedule=((0, 500),), max_steps=1000)
        monkeypatch.setattr(algorithm, "MobILEConfig", lambda: config)
    if path.suffix == ".py":
        variables = runpy.run_path(str(path), run_name="__main__")
    else:
        variables = {"__name__": "__main__"}
        for block in BLOCK.findall(path.read_text()):
            exec(compile(block, path.name, "exec"), variables)
    check_name = f"check_{path.stem.lower()}"
    assert check_name in globals(), f"Define {check_name}(variables, output) for {path.name}."
    globals()[check_name](SimpleNamespace(**variables), capsys.readouterr().out)


def parse_labeled_numbers(output):
    return {
        label: float(value) for label, value in re.findall(r"^ *(\w+) +(-?[\d.]+)$", output, re.MULTILINE)
    }


def assert_png_file(name):
    assert Path(name).read_bytes().startswith(b"\x89PNG")


def check_readme(variables, output):
    model = variables.model
    assert output.startswith(f"converged {model.num_timesteps}\n") and model.assessment.passed
    assert MobILE.load("pendulum.zip").predict([1.0, 0.0, 0.0])[0] == pytest.approx(variables.action)


def check_algorithm(variables, output):
    assert len(variables.steps) == 500
    variables.env.reset()
    observations, rewards, *_ = variables.env.step(np.zeros(64, int))
    assert observations.shape == (64, 4) and np.isfinite(rewards).all() and np.ptp(rewards) > 0


def check_assessment(variables, output):
    """The controller only damps the pendulum, so it never swings up."""
    result = variables.result
    assert not result.passed and result.normalized_score < 0.3
    assert result.failure_reasons[0] in output and "95% interval" in output


def check_comparing(variables, output):
    table = variables.result.table
    assert table.Method.tolist() == ["MobILE", "cloning alone", "GAIL on states"]
    assert table["Real steps"].tolist()[:2] == ["500", "500"] and table.IQM.between(-0.5, 1.2).all()
    assert "BC and GAIL with actions were left out" in output
    assert_png_file("curves.png")


def check_demonstrations(variables, output):
    assert output.startswith("3 1500 4\n") and "[501, 1002]" in output
    for source in (
        "expert.demos",
        "expert.csv",
        "expert.npz",
        "expert.pkl",
        "expert.hdf5",
        "runs",
        "rollouts",
    ):
        episodes = sb3_mobile.load_demonstrations(source).episodes
        np.testing.assert_allclose(episodes, variables.episodes, rtol=1e-6, err_msg=source)
    assert variables.positions.width == 2


def check_hardware(variables, output):
    assert (len(variables.elsewhere.experience), variables.elsewhere.num_timesteps) == (200, 0)
    assert MobILE.load("run.zip").num_timesteps == variables.model.num_timesteps == 500


def check_pac(variables, output):
    assert variables.result.status == variables.fine.status == "conditional"
    assert variables.result.weights == pytest.approx(np.array([[0.8, 0.3], [0.2, 0.7]]), abs=0.1)
    assert "\nmisfit " in output and "\n1\n" in output
    assert variables.mixture.weights.ravel() == pytest.approx([0.5, 0.5], abs=0.01)
    assert_png_file("result.png")


def check_paper(variables, output):
    """Theorem 3's bonus is at most 2 H, against a cost of at most 1."""
    assert variables.model.config.planning.bonus_weight == pytest.approx(400 / 401)


def check_sb3(variables, output):
    assert "Eval num_timesteps=600," in output and variables.ppo.num_timesteps == 256
    assert sorted(MobILE.load(path).num_timesteps for path in Path("checkpoints").iterdir()) == [1000, 2000]
    assert list(Path("logs").rglob("events.*")) and Path("ppo.zip").exists()


def check_troubleshooting(variables, output):
    assert output.startswith(("Too early to tell", "Not passed", "The returned policy has not been assessed"))
    assert_png_file("report.png")


def check_compare_with_bc_and_gail(variables, output):
    returns = parse_labeled_numbers(output)
    assert list(returns) == ["BC", "GAIL", "MobILE"] and returns["BC"] > 200
    assert variables.mobile.num_timesteps == variables.gail.gen_algo.num_timesteps == 2048


def check_custom_env(variables, output):
    learner_temperature, operator_temperature = map(float, re.findall(r"\d+\.\d", output))
    assert operator_temperature == pytest.approx(60, abs=2)
    assert learner_temperature == pytest.approx(operator_temperature, abs=2)


def check_demo(variables, output):
    returns = parse_labeled_numbers(output)
    assert "after 2000 real steps" in output and list(returns) == ["learner", "expert", "random"]
    assert returns["expert"] > -200 and returns["random"] < -900


def check_pid_log_to_onnx(variables, output):
    assert "Dead time found: 3 steps\nViolations while learning: 0\n" in output
    assert variables.observation[0] == pytest.approx(variables.observation[1], abs=2)


def check_deployment(variables, output):
    assert variables.model.resolved_config.features.action_history == 2 and "action_history=2" in output
    assert variables.state[0].shape == (1, 5) and Path("policy.onnx").exists()


def check_pac_continuous(variables, output):
    rows = [list(map(float, text.split())) for text in re.findall(r"region \d +(.*)", output)]
    assert np.array(rows) @ variables.SIMULATED_CURRENTS == pytest.approx(variables.REAL_CURRENTS, abs=0.1)


def check_pac_frozen_lake(variables, output):
    assert output.startswith("Conditional") and 0 <= variables.loss <= variables.result.tolerance
    assert_png_file("frozen_lake.png")


def check_pac_hardness(variables, output):
    counts = np.array(re.findall(r"(\d+) episodes with the right partition, (\d+) without", output), int)
    (first_known, first_unknown), *_, (last_known, last_unknown) = counts
    assert last_known == first_known and last_unknown > first_unknown


def check_warm_start_and_fine_tune(variables, output):
    returns = parse_labeled_numbers(output)
    assert list(returns) == ["BC", "MobILE", "PPO"] and 20 < returns["BC"] < 100
    assert variables.model.num_timesteps == 2000


def test_every_link_resolves():
    for page in [*ROOT.glob("*.md"), *ROOT.glob("docs/*.md")]:
        for path, anchor in re.findall(r"\]\((?!http)([^)#]*)#?([^)]*)\)", page.read_text()):
            target = page.parent / path if path else page
            assert target.exists(), (page.name, path)
            if anchor:
                headings = re.findall(r"^#+ (.*)", target.read_text().lower(), re.MULTILINE)
                assert anchor in [re.sub(r"[^\w -]", "", h).replace(" ", "-") for h in headings], (
                    page,
                    anchor,
                )


def test_api_reference_lists_every_public_name():
    reference = (ROOT / "docs/api.md").read_text()
    defaults = sb3_mobile.MobILEConfig()
    configs = [defaults, MMDConfig(), *filter(is_dataclass, vars(defaults).values())]
    names = [*sb3_mobile.__all__, *vars(algorithm.MobILE), *(name for each in configs for name in vars(each))]
    assert [name for name in names if not name.startswith("_") and f"`{name}" not in reference] == []

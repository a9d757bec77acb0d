"""The committed results, and the tables that the docs quote from them."""

import shutil
from itertools import groupby
from pathlib import Path

import numpy as np
import pandas as pd
import pytest

from benchmarks import paper_suites
from benchmarks.paper_plots import add_regret_column
from benchmarks.report import RESULTS_DIRECTORY, format_markdown
from benchmarks.run import run_suite
from sb3_mobile.tools.comparison.runner import read_curves
from sb3_mobile.tools.comparison.tables import summarize_results

DOCS_DIRECTORY = Path(__file__).parents[2] / "docs"


def parse_tables(text):
    for is_table, lines in groupby(text.splitlines(), lambda line: line.startswith("|")):
        if is_table:
            header, _, *rows = (line.strip("| ").split(" | ") for line in lines)
            yield [dict(zip(header, row, strict=False)) for row in rows]


@pytest.mark.parametrize("page", ["benchmarks.md", "paper.md"])
def test_documented_tables_match_the_results(page):
    paths = RESULTS_DIRECTORY.glob("*.csv")
    results = pd.concat(summarize_results(read_curves(path)).assign(Suite=path.stem) for path in paths)
    results["Task"] = results.Task.str.removesuffix(", 10 demonstrations")
    expected_rows = results.astype(str).to_dict("records")
    tables = parse_tables((DOCS_DIRECTORY / page).read_text())
    rows = [{"Method": "MobILE"} | row for table in tables for row in table if "Seeds" in row]
    assert rows
    assert [row for row in rows if not any(row.items() <= each.items() for each in expected_rows)] == []


@pytest.mark.parametrize("suite", paper_suites.SUITES)
def test_paper_suite_finds_its_stored_runs_and_plots_them(suite, tmp_path, capsys):
    path = Path(shutil.copy(RESULTS_DIRECTORY / f"{suite}.csv", tmp_path))
    content = path.read_bytes()
    run_suite(suite, output_directory=tmp_path, seeds=1, jobs=1)
    assert path.read_bytes() == content and path.with_suffix(".png").exists()
    assert "| Seeds |" in capsys.readouterr().out


def test_summary_gives_medians_and_ranges():
    columns = {"task": "T", "method": "M", "steps": [1000, 2000], "seconds": [1, 2], "stop": ""}
    results = pd.concat(
        (
            pd.DataFrame(columns | {"seed": seed, "score": scores, "at_budget": [False, True]})
            for seed, scores in enumerate([[0.95, 0.97], [0.2, 0.91], [0.1, 0.5]])
        ),
        ignore_index=True,
    )
    assert format_markdown(summarize_results(results)).splitlines()[-1] == (
        "| T | M | 3 | 2,000 | 2 | 0.91 (0.50 to 0.97) | 2,000 (1,000 to not reached) | "
        "2 (1 to not reached) |"
    )


def test_bc_regret_uses_as_many_pulls_as_mobile():
    rows = pd.DataFrame({"steps": [100, 0], "earned": [70, np.nan], "return": [1, 0.9]})
    assert add_regret_column(rows).regret.tolist() == pytest.approx([30, 10])

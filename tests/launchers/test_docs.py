"""Runs each section's example in docs/launchers.md, and checks the package's surface."""

import os
import subprocess
import sys
from pathlib import Path

import pytest
from support.docs import DOCS, run_example, sections

from snaketune import launchers

PAGE = (DOCS / "launchers.md").read_text()
SECTIONS = sections("launchers.md")
SERVERS = {"Grids": "tsp", "tmux": "tmux"}
EXAMPLES = [
    pytest.param(title, marks=[pytest.mark.cluster("slurm")] if title == "Futures" else [])
    for title in SECTIONS
]


@pytest.mark.parametrize("title", EXAMPLES)
def test_the_example_prints_what_the_page_shows(title, request, monkeypatch):
    if title in SERVERS:
        request.getfixturevalue(SERVERS[title])
    monkeypatch.setenv("PATH", os.path.dirname(sys.executable), prepend=os.pathsep)
    run_example(SECTIONS[title], Path.cwd())


def test_each_public_name_is_documented():
    assert [name for name in launchers.__all__ if f"`{name}" not in PAGE] == []


def test_importing_every_launcher_loads_nothing_heavy():
    script = "import sys; from snaketune.launchers import *; print(*sys.modules)"
    loaded = subprocess.check_output([sys.executable, "-c", script], text=True).split()
    assert "snaketune.launchers._shards" in loaded
    assert not {"snakemake", "pandas", "torch", "numpy", "pydantic", "hyperopt"} & set(loaded)

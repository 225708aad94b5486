"""How the Makefile gets an environment out of the Python that it is given."""

import os
import subprocess
import venv
from pathlib import Path

import pytest
from support.servers import require

REPO = Path(__file__).parents[1]


@pytest.fixture
def make(tmp_path):
    def run(python):
        variables = [f"PYTHON={python}", f"VENV={tmp_path}/made"]
        argv = [require("make", "make"), *variables, f"{tmp_path}/made/bin/pip"]
        env = {**os.environ, "PYTHONPATH": str(tmp_path), "MAKEFLAGS": ""}
        return subprocess.run(argv, cwd=REPO, env=env, capture_output=True, text=True)

    venv.create(tmp_path / "bare", symlinks=True)
    return run


def test_without_ensurepip_or_pip_it_says_what_to_install(make, tmp_path):
    (tmp_path / "ensurepip.py").write_text("raise ModuleNotFoundError")
    result = make(tmp_path / "bare/bin/python")
    assert result.returncode and "apt install python3-venv" in result.stderr
    assert not (tmp_path / "made").exists()


def test_an_old_or_missing_python_is_refused(make, tmp_path):
    (tmp_path / "sitecustomize.py").write_text("import sys; sys.version_info = (3, 10, 0)")
    for python in (tmp_path / "bare/bin/python", tmp_path / "absent"):
        result = make(python)
        assert result.returncode and "needs Python 3.11 or newer" in result.stderr
        assert not (tmp_path / "made").exists()

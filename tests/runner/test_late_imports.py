"""A runner whose command has run for a while no longer depends on the installed files."""

import ast
import shlex
import shutil
import subprocess
import sys
from pathlib import Path

import snaketune
from snaketune.engine import attempt

PACKAGE = Path(snaketune.__file__).parent


def imports_in_functions(file):
    for function in ast.walk(ast.parse(file.read_bytes())):
        if isinstance(function, ast.FunctionDef):
            for node in ast.walk(function):
                if isinstance(node, ast.Import | ast.ImportFrom):
                    yield ast.unparse(node)


def modules_after(*statements):
    """Return the files of snaketune that an interpreter with no site-packages then has loaded."""
    program = [f"import sys; sys.path.insert(0, {str(PACKAGE.parent)!r})", *statements]
    program.append("for m in list(sys.modules.values()): print(getattr(m, '__file__', ''))")
    printed = subprocess.check_output([sys.executable, "-IS", "-c", "\n".join(program)], text=True)
    return {Path(line) for line in printed.splitlines() if line.startswith(str(PACKAGE))}


def test_no_function_of_a_runner_imports_more():
    early = "import snaketune.runner.task, snaketune.runner.late_imports"
    loaded = modules_after(early)
    # The functions of the package itself are for users, and no runner calls them.
    files = loaded - {PACKAGE / "__init__.py"}
    late = {line for file in files for line in imports_in_functions(file) if "snaketune" in line}
    assert "from snaketune.runner.scraping import scrape" in late
    assert modules_after(early, *late) == loaded


def test_a_job_ends_well_although_snaketune_is_gone(run_trial, tmp_path, monkeypatch):
    copy = shutil.copytree(PACKAGE, tmp_path / "site/snaketune")
    monkeypatch.setattr(attempt, "RUNNER", (sys.executable, "-IS", str(copy / "runner/launch.py")))
    command = f"sleep 6; rm -r {shlex.quote(str(copy))}; echo loss=0.5"
    outcome = run_trial({"command": command, "results": {"regex": "loss=(?P<loss>.*)"}})
    assert not copy.exists()
    assert outcome.metrics == {"loss": 0.5}

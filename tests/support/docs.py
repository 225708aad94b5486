"""Runs the examples of a page. A block that starts with `# PATH` is a file to write."""

import re
import subprocess
from pathlib import Path

DOCS = Path(__file__).parents[2] / "docs"


def sections(page):
    """Those with a console block, by title. Each starts with the page's introduction."""
    introduction, *rest = re.split(r"(?m)^## ", (DOCS / page).read_text())
    return {text.split("\n")[0]: introduction + text for text in rest if "```console" in text}


def run_example(text, folder):
    """`...` in the shown output stands for any text."""
    for name, code in re.findall(r"(?s)```\w+\n# (\S+)\n(.*?)```", text):
        (folder / name).parent.mkdir(parents=True, exist_ok=True)
        (folder / name).write_text(code)
    (console,) = re.findall(r"(?s)```console\n(.*?)```", text)
    for command, shown in re.findall(r"(?ms)^\$ (.*?)\n(.*?)(?=^\$ |\Z)", console):
        stderr = subprocess.STDOUT if command.startswith("snakemake") else None
        output = subprocess.check_output(command, shell=True, text=True, cwd=folder, stderr=stderr)
        pattern = ".*".join(map(re.escape, re.split(r"(?m)^\.\.\.\n|\.\.\.", shown)))
        assert re.fullmatch(pattern, output, re.DOTALL), output

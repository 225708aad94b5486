"""Each case runs in a process that the kernel ends if it takes much memory or CPU time."""

import subprocess
import sys

import pytest

from snaketune.config.yaml12 import MAX_BYTES
from snaketune.model.search import MAX_TRIALS

PROGRAM = """
import resource, sys
resource.setrlimit(resource.RLIMIT_AS, (2**29, 2**29))
resource.setrlimit(resource.RLIMIT_CPU, (20, 20))
from pathlib import Path
from snaketune.config.load import load
from snaketune.errors import SnaketuneError
from snaketune.model.searching import count_settings
from snaketune.model.search_checks import skip_rules
from snaketune.search.proposals import Proposer
from snaketune.search.samplers.base import Problem
try:
    config = load([Path(sys.argv[1])]).config
except SnaketuneError as error:
    print(error)
else:
    problem = Problem(config.search_space, 1, config.total, 1)
    require = skip_rules(config.search, config.search_space).require
    algorithm = config.search.algorithm if require else "grid"
    proposer = Proposer(problem, algorithm, 0, skip=config.search.skip, require=require)
    assert count_settings(config, 5) == 5
    print(config.total, proposer.remaining(50), *proposer.propose(0, []).params.values())
"""
DIGITS = "space:\n" + "".join(f"  p{index}: {{randint: [0, 9]}}\n" for index in range(12))
WIDE = "space: {a: {randint: [1, 1000000]}, b: {randint: [1, 100000]}, c: {randint: [0, 9]}}\n"
ALL = list(range(10))
BOMB = "extra:\n  a0: &a0 [x]\n" + "".join(
    f"  a{n}: &a{n} [{', '.join([f'*a{n - 1}'] * 9)}]\n" for n in range(1, 30)
)
ONE_BRANCH = ", ".join(f"{{p{index}: {ALL[:-1]}}}" for index in range(11))
SQUARE = "space: {x: {randint: [1, 1000000]}, y: {randint: [1, 1000000]}}\n"
MERGES = "extra:\n  a0: &a0 {x: 1}\n" + "".join(
    f"  a{n}: &a{n} {{<<: [{', '.join([f'*a{n - 1}'] * 9)}]}}\n" for n in range(1, 30)
)
CASES = {
    "merged aliases": (MERGES, "Use fewer aliases"),
    "alias of itself": ("extra: &a {a: *a}", "Use fewer aliases"),
    "require, whole grid": (SQUARE + "search: {algorithm: grid, require: x > y}", "over 100,000"),
    "require, far into the grid": (
        SQUARE + "search: {algorithm: grid, trials: 50, require: x > y}",
        "had to pass over 100,000 settings that fail it. Use 'algorithm: random'",
    ),
    "require, early in the grid": (
        SQUARE + "search: {algorithm: grid, trials: 50, require: x < y}",
        "50 50 1 2",
    ),
    "require, random": (
        SQUARE + "search: {algorithm: random, trials: 50, require: x > y}",
        "50 50",
    ),
    "require, a grid too sparse to count": (
        SQUARE.replace("1000000", "7000")
        + "search: {algorithm: grid, require: (x + y) % 500 == 0}",
        "cannot be counted. Set 'trials'",
    ),
    "size": ("#" * MAX_BYTES, "is over 2,000,000 bytes"),
    "nesting": ("extra: " + "[" * 500_000, "nested over 50 levels"),
    "aliases": (BOMB, "Use fewer aliases"),
    "long aliases": (f"extra: {{a: &a {'x' * 10**6}, b: [{'*a, ' * 10**4}]}}", "fewer aliases"),
    "long number": (f"search: {{trials: {'1' * 10**6}x}}", "Write a whole number"),
    "trials": (f"search: {{trials: {MAX_TRIALS + 1}}}", "less than or equal to 100000"),
    "most trials": (WIDE + f"search: {{trials: {MAX_TRIALS}}}", "100000 50 1 1 0"),
    "whole grid": (DIGITS + "search: {algorithm: grid}", "over 100,000 trials"),
    "whole grid, skips": (
        DIGITS + "search: {algorithm: grid, skip: {p0: 0, p11: [1, 2]}}",
        "over 100,000 trials",
    ),
    "first axis skipped": (
        DIGITS + f"search: {{algorithm: grid, trials: 5, skip: {{p0: {ALL[:-1]}}}}}",
        "5 50 9" + " 0" * 11,
    ),
    "skipped by the last axis": (
        WIDE + f"search: {{algorithm: grid, trials: 5, skip: {{a: [1, 2], c: {ALL}}}}}",
        "5 50 3 1 0",
    ),
    "nearly all skipped": (
        DIGITS + f"search: {{algorithm: grid, skip: [{ONE_BRANCH}]}}",
        "10 10" + " 9" * 11 + " 0",
    ),
    "all skipped": (WIDE + f"search: {{trials: 5, skip: {{c: {ALL}}}}}", "rules out every"),
    "many axes": (
        "search: {trials: 5}\nspace:\n"
        + "".join(f"  p{index}: {{choice: [0, 1]}}\n" for index in range(2000)),
        "5 50 0 0",
    ),
}


@pytest.mark.parametrize("case", CASES)
def test_a_huge_config_is_refused_or_handled_cheaply(write, case):
    text, expected = CASES[case]
    argv = [sys.executable, "-c", PROGRAM, write(text)]
    done = subprocess.run(argv, capture_output=True, text=True)
    assert done.returncode == 0, done.stderr
    assert expected in done.stdout
    assert done.stdout.count("\n") == 1

"""Snakemake on a bad day: `doomed_driver.py PATTERN ARGUMENT...`.

It kills itself just before it first puts a file that matches PATTERN in place. Its clock is off by
as many seconds as the file `clock` says at that moment.
"""

import os
import re
import signal
import sys
import time
from pathlib import Path

from snakemake.cli import main

CLOCK = Path("clock").absolute()


def die_at(event, arguments, pattern=sys.argv[1]):
    if event == "os.rename" and re.search(pattern, os.fsdecode(arguments[1])):
        os.kill(os.getpid(), signal.SIGKILL)


def wrong_time(right=time.time):
    return right() + (float(CLOCK.read_text() or 0) if CLOCK.exists() else 0)


sys.addaudithook(die_at)
time.time = wrong_time
sys.argv[:2] = ["snakemake"]
main()

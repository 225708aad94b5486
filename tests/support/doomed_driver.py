"""Snakemake, which kills itself just before it first puts a file that matches argv[1] in place."""

import os
import re
import signal
import sys

from snakemake.cli import main


def die_at(event, arguments, pattern=sys.argv[1]):
    if event == "os.rename" and re.search(pattern, os.fsdecode(arguments[1])):
        os.kill(os.getpid(), signal.SIGKILL)


sys.addaudithook(die_at)
sys.argv[:2] = ["snakemake"]
main()

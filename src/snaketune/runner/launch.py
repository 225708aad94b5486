"""Starts one of the runner's modules: `python launch.py MODULE ARGUMENT...`.

Run by path, it needs no site-packages, which saves each job most of Python's start-up time,
and it works under an interpreter that snaketune is not installed in.
"""

import os
import sys

if __name__ == "__main__":
    here = os.path.dirname(os.path.abspath(__file__))
    sys.path[:] = [path for path in sys.path if path != here]
    sys.path.insert(0, os.path.dirname(os.path.dirname(here)))
    __import__("snaketune")
    del sys.path[0]
    module = __import__(f"snaketune.runner.{sys.argv[1]}", fromlist=["main"])
    sys.exit(module.main(*sys.argv[2:]))

"""Starts commands through the fork server."""

import atexit
import json
import os
import subprocess
import sys
import time
from functools import cache
from pathlib import Path

# Only a command that hangs takes this long, however busy the machine is.
PATIENCE_SECONDS = 240


class Hang(Exception):
    pass


class Server:
    """It runs under PROPERTIES_PYTHON if that is set, so that any release can be tested."""

    def __init__(self):
        python = os.environ.get("PROPERTIES_PYTHON") or sys.executable
        quiet = {"CONDOR_CONFIG": os.devnull, "OMP_NUM_THREADS": "1", "NO_COLOR": "1"}
        self.commands = 0
        self._process = subprocess.Popen(
            [python, "-P", Path(__file__).with_name("fork_server.py")],
            stdin=subprocess.PIPE,
            stdout=subprocess.PIPE,
            text=True,
            env=os.environ | quiet | {"COLUMNS": "200", "CUDA_VISIBLE_DEVICES": ""},
        )
        atexit.register(self._process.communicate)

    def ask(self, request):
        print(json.dumps(request), file=self._process.stdin, flush=True)
        return json.loads(self._process.stdout.readline())


server = cache(Server)


class Command:
    def __init__(self, argv, cwd, env, output):
        self.argv = argv
        self.code = None
        self._output = output
        output.touch()
        server().commands += 1
        request = {"argv": argv, "cwd": str(cwd), "env": env, "output": str(output)}
        self._pid = server().ask(request)

    @property
    def output(self):
        return self._output.read_text(errors="replace")

    def has_ended(self):
        if self.code is None:
            self.code = server().ask(self._pid)
        return self.code is not None

    def wait(self, or_until=lambda: False):
        deadline = time.monotonic() + PATIENCE_SECONDS
        while not self.has_ended() and not or_until():
            if time.monotonic() > deadline:
                raise Hang(" ".join(self.argv))
            time.sleep(0.02)
        return self

    def signal(self, number):
        if not self.has_ended():
            os.kill(self._pid, number)

"""task-spooler, on this machine or over ssh. Its slots (`tsp -S`) are the user's to set."""

import math
import re
from functools import cached_property
from shlex import quote
from typing import NamedTuple

from snaketune.backends.backend import Job, Rejected
from snaketune.backends.supervised import SupervisedBackend
from snaketune.decoding import printable
from snaketune.model.resources import Resources

# moreutils also has a ts, which prints timestamps.
_FIND = """\
for program in ts tsp; do
  "$program" -V 2>&1 | grep -qi 'task spooler' || continue
  command -v "$program"
  "$program" -h 2>&1
  break
done"""


class _Program(NamedTuple):
    path: str
    knows_gpus: bool


class TspBackend(SupervisedBackend):
    """The fork of task-spooler that has -G assigns GPUs itself. Otherwise jobs lease theirs."""

    name = "tsp"

    @cached_property
    def _program(self) -> _Program:
        path, _, usage = self.host.run(_FIND).stdout.partition("\n")
        if not path:
            raise Rejected(
                f"task-spooler (ts or tsp) is not on the PATH of {self.host}. Install it, for "
                "example with 'apt install task-spooler', or choose another backend."
            )
        return _Program(quote(path), bool(re.search(r"(?<![\w-])-G\b", usage)))

    def check(self, resources: Resources) -> None:
        if not self._program.knows_gpus:
            super().check(resources)

    def _prepare(self, job: Job) -> tuple[Job, str]:
        return (job, "") if self._program.knows_gpus else super()._prepare(job)

    def _functions(self) -> str:
        tsp = self._program.path
        # Ids start again from 0 with each server, so the token has to match too.
        return f"""
            waiting() {{
              {tsp} -i "$1" 2>&1 | grep -qa "$token" && {tsp} -s "$1" | grep -qv finished
            }}
            withdraw() {{ {tsp} -r "$1"; }}"""

    def _enqueue(self, job: Job, command: str) -> str:
        gpus = math.ceil(job.resources.gpus) if self._program.knows_gpus else 0
        options = f"-B -L {quote(printable(job.name))}" + (f" -G {gpus}" if gpus else "")
        return f"{self._program.path} {options} {command}"

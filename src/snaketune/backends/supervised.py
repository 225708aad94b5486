"""What task-spooler and tmux have in common: each only starts a command on one host.

That command is a small bash supervisor, which notes the task's pid and its exit code in files.
So a result outlasts `tsp -C` and a closed window, and the host needs no snaketune of its own.
"""

import shlex
import sys
from abc import abstractmethod
from collections.abc import Sequence
from dataclasses import replace
from shlex import quote

from snaketune.backends import commands
from snaketune.backends.backend import (
    LOST,
    Backend,
    Handle,
    Job,
    Rejected,
    Unavailable,
    exited,
)
from snaketune.backends.hosts import Host
from snaketune.devices.gate import gated
from snaketune.devices.nesting import LEASED
from snaketune.model.capabilities import Capabilities
from snaketune.model.resources import Resources, Status

KILL_AFTER = 15
"""The seconds from a task's cancellation to its SIGKILL."""

# A job has two files: TOKEN.sh runs its command, and TOKEN.run is the supervisor. Each task adds
# TOKEN.TASK.id when it is queued, and then .pid, .exit and .cancelled. In these scripts, $at is the
# path up to TOKEN.TASK. `_prepare` may set $clean to a command that empties the environment.
_SUPERVISE = """\
job=${0%.run} at=${0%.run}.$1
# Not HUP: a closed window ends the command only if it ends this script.
trap : INT TERM
echo $$ >"$at.pid"
[ -e "$at.cancelled" ] && exit 130
for log in "${logs[@]}"; do
  touch -- "$log" && [ -f "$log" ] || continue
  # For 'tsp -t' and for the window. It ends when this script does.
  tail -f -s 0.2 --pid=$$ -c +$(($(wc -c <"$log") + 1)) -- "$log" 2>/dev/null &
done
"${clean[@]}" "$BASH" "$job.sh" "$1"
code=$?
echo $code >"$at.exit"
exit $code
"""
_ALIVE = """\
alive() { pid=$(cat "$at.pid" 2>/dev/null) && grep -qsa "$token" "/proc/$pid/cmdline"; }
"""
_REPORT = """\
visit() {
  state=gone
  if [ -e "$at.id" ] && [ ! -s "$at.exit" ]; then
    # In this order, so that a task that starts meanwhile is seen in one of its states.
    [ ! -s "$at.pid" ] && waiting "$(<"$at.id")" && state=queued
    alive && state=running
  fi
  [ -s "$at.exit" ] && state=$(<"$at.exit")
  [ -e "$at.cancelled" ] && [[ $state != running && $state != 0 ]] && state=cancelled
  echo "$state"
}
"""
_CANCEL = """\
visit() {
  [ -e "$at.id" ] && [ ! -s "$at.exit" ] || return 0
  : >"$at.cancelled"
  if alive; then
    kill -$signal -- -$pid
    (
      for ((tick = 0; tick < grace * 5; tick++)); do
        alive || kill -TERM -- -$pid || exit
        sleep 0.2
      done
      kill -KILL -- -$pid
    ) &>/dev/null &
  elif waiting "$(<"$at.id")"; then
    withdraw "$(<"$at.id")"
  fi
}
"""


class SupervisedBackend(Backend):
    """A backend that queues a supervisor for each task, and learns of it from its files.

    A job on another host starts from that host's environment, not from the submitter's.
    """

    shortest_poll = 0.2
    runs_commands = True
    _signal = "TERM"

    def __init__(self, host: Host | None = None) -> None:
        self.host = host or Host()
        self._pythons: dict[float, str] = {}

    @property
    def capabilities(self) -> Capabilities:
        return Capabilities(is_cluster=False, splits_gpus=True)

    @abstractmethod
    def _functions(self) -> str:
        """Return bash that defines `waiting ID`, true while that is queued, and `withdraw ID`."""

    @abstractmethod
    def _enqueue(self, job: Job, command: str) -> str:
        """Return a line of bash that queues `command` and prints its id."""

    def _prepare(self, job: Job) -> tuple[Job, str]:
        """Return the job as it will run, and lines to put at the top of its supervisor."""
        if gpus := job.resources.gpus:
            job = replace(job, argv=gated(job.argv, gpus, self._python(gpus)))
        return job, ""

    def check(self, resources: Resources) -> None:
        if resources.gpus:
            self._python(resources.gpus)

    def submit(self, job: Job, again: bool = False) -> Handle:
        """Write the job's two scripts on the host, and queue a supervisor for each task.

        Each step is skipped if its file exists, so `again` needs nothing more.
        """
        self.check(job.resources)
        job, preamble = self._prepare(job)
        logs = shlex.join(map(str, dict.fromkeys((job.stdout, job.stderr))))
        files = {
            "sh": commands.job_script(job, '"$1"', job.token, job.env),
            # The job may outlive a lease that its submitter has.
            "run": f"unset {LEASED}\nlogs=({logs})\n{preamble}\n{_SUPERVISE}",
        }
        stem = quote(str(job.folder / job.token))
        lines = ["set -e"]
        for suffix, text in files.items():
            file = f"{stem}.{suffix}"
            lines.append(f"[ -e {file} ] || (umask 077; printf %s {quote(text)} >{file})")
        for task in range(job.tasks):
            enqueue = self._enqueue(job, f"bash {stem}.run {task}")
            record = f"{stem}.{task}.id"
            lines.append(f'[ -e {record} ] || {{ id=$({enqueue}); echo "$id" >{record}; }}')
            lines.append(f"cat {record}")
        result = self.host.run("\n".join(lines))
        if result.returncode:
            said = commands.words(result)
            if "queue full" in said:
                raise Unavailable(f"The queue on {self.host} is full. Let some jobs end first.")
            raise Rejected(f"{self.name} on {self.host} refused it: {said}")
        return job.handle(result.stdout.split())

    def poll(self, handles: Sequence[Handle]) -> dict[str, list[Status]]:
        states = iter(self._visit(handles, _REPORT).split())
        return {
            handle.token: [_status(next(states)) for _ in range(handle.tasks)] for handle in handles
        }

    def cancel(self, handles: Sequence[Handle]) -> None:
        self._visit(handles, f"signal={self._signal} grace={KILL_AFTER}\n{_CANCEL}")

    def forget(self, handle: Handle) -> None:
        self.host.run(f"rm -f -- {quote(str(handle.folder / handle.token))}.*")

    def _visit(self, handles: Sequence[Handle], definition: str) -> str:
        """Run the bash function `visit` of `definition` for each task, and return its output."""
        if not handles:
            return ""
        calls = [
            f"token={handle.token} at={quote(str(handle.folder / handle.token))}.{task}; visit"
            for handle in handles
            for task in range(handle.tasks)
        ]
        return self.host.run("\n".join([self._functions(), _ALIVE, definition, *calls])).stdout

    def _python(self, gpus: float) -> str:
        """Return a Python on the host that can lease GPUs. Raise Rejected if they are too few."""
        if gpus not in self._pythons:
            script = f"""
                for python in {quote(sys.executable)} python3 python; do
                  "$python" -P -c 'import snaketune.devices.gate' &>/dev/null || continue
                  command -v "$python"
                  exec "$python" {shlex.join(gated([], gpus)[1:])}
                done
                echo "GPU leases need snaketune there. Install it for that host's python3." >&2
                false"""
            self._pythons[gpus] = self.host.output(script, "lease GPUs").rstrip("\n")
        return self._pythons[gpus]


def _status(state: str) -> Status:
    """Return the status for a word that `_REPORT` prints: a state, or an exit code."""
    if state.isdigit():
        return exited(int(state))
    return {
        "queued": Status("queued"),
        "running": Status("running"),
        "cancelled": Status("ended", "cancelled", "cancelled"),
    }.get(state, LOST)

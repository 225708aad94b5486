"""tmux: a window for each task, which stays open after the end and shows the exit code."""

import os
from dataclasses import replace
from functools import cached_property
from shlex import quote

from snaketune.backends import commands
from snaketune.backends.backend import Handle, Job, Rejected
from snaketune.backends.hosts import Host
from snaketune.backends.supervised import SupervisedBackend
from snaketune.devices.nesting import LEASED
from snaketune.model.resources import Resources

_SET_BY_THE_WINDOW = ("TERM", "TMUX", "TMUX_PANE")
# A window's id says nothing once its server has restarted, so it is found by its command.
_WINDOWS = """\
windows() {
  tmux list-panes -a -F '#{window_id} #{pane_dead} #{pane_start_command}' 2>/dev/null |
    grep -a "$token" | cut -d ' ' -f 1,2
}
"""


class TmuxBackend(SupervisedBackend):
    """Cancelling is Ctrl-C, so that a script which saves its state on that does so."""

    name = "tmux"
    _signal = "INT"

    def __init__(self, host: Host | None = None, session: str = "snaketune") -> None:
        super().__init__(host)
        self.session = commands.safe_name(session)

    @cached_property
    def _installed(self) -> bool:
        return not self.host.run("command -v tmux").returncode

    def check(self, resources: Resources) -> None:
        if not self._installed:
            raise Rejected(
                f"tmux is not on the PATH of {self.host}. "
                "Install it, for example with 'apt install tmux'."
            )
        super().check(resources)

    def forget(self, handle: Handle) -> None:
        """Close the job's windows, and remove its files."""
        close = 'windows | while read -r id _; do tmux kill-window -t "$id"; done'
        self.host.run(f"{_WINDOWS}token={handle.token}\n{close}")
        super().forget(handle)

    def close(self) -> None:
        """Close the session with all its windows, if there is one."""
        self.host.run(f"tmux kill-session -t ={self.session}")

    def _prepare(self, job: Job) -> tuple[Job, str]:
        job, _ = super()._prepare(job)
        lines = [
            'tmux set-option -w -t "$TMUX_PANE" remain-on-exit on',
            # The first pause lets the last lines of the logs reach the window.
            # The second is for tmux, which drops what it has not read when the script exits.
            """trap 'code=$?; sleep 0.3; echo "[exit code $code]"; sleep 1' EXIT""",
        ]
        if not self.host.server:
            # A window gets the environment of whoever started the server, perhaps weeks ago.
            left_out = (*_SET_BY_THE_WINDOW, LEASED, "COLUMNS", "LINES")
            inherited = {name: value for name, value in os.environ.items() if name not in left_out}
            job = replace(job, env={**inherited, **job.env})
            kept = " ".join(f'{name}="${name}"' for name in _SET_BY_THE_WINDOW)
            lines.append(f"clean=(env -i {kept})")
        return job, "\n".join(lines)

    def _functions(self) -> str:
        # A supervisor that starts after all sees that it was cancelled.
        return _WINDOWS + 'waiting() { windows | grep -qx "$1 0"; }\nwithdraw() { :; }'

    def _enqueue(self, job: Job, command: str) -> str:
        # tmux would run a #(command) in a name.
        window = f"-d -P -F '#{{window_id}}' -n {quote(commands.safe_name(job.name))} {command}"
        add = f"tmux new-window -t ={self.session}: {window}"
        create = f"tmux new-session -s {self.session} -x 200 -y 50 {window}"
        # Another launch may create the session first, or the last one's server may be leaving.
        return f"{add} 2>/dev/null || {create} 2>/dev/null || {add} 2>/dev/null || {create}"

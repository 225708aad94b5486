"""One task of a cluster executor's job: python -m ...task FOLDER/TOKEN [STREAMS TO CAPTURE]."""

import os
import sys

from snaketune.launchers._futures.messages import Evaluator


def _read(path: str) -> bytes:
    with open(path, "rb") as file:
        return file.read()


def main(job: str, *captured: str) -> None:
    task = f"{job}.{os.environ['SNAKETUNE_TASK']}"
    try:
        # The executor takes a call back by removing this file, so only one of the two gets it.
        os.rename(f"{task}.call", f"{task}.taken")
    except FileNotFoundError:
        # A requeued task finds the call as its first attempt left it.
        if not os.path.exists(f"{task}.taken"):
            return
    # NFS garbles appends from several nodes, so each task has its own files.
    for name in captured:
        log = os.open(f"{task}.{name}", os.O_WRONLY | os.O_CREAT | os.O_APPEND, 0o600)
        os.dup2(log, {"out": 1, "err": 2}[name])
    sys.stdout.reconfigure(line_buffering=True)  # type: ignore[union-attr]
    outcome = Evaluator().outcome(_read(f"{job}.function"), _read(f"{task}.taken"))
    with open(f"{task}.partial", "wb") as file:
        file.write(outcome)
    os.rename(f"{task}.partial", f"{task}.outcome")


if __name__ == "__main__":
    main(*sys.argv[1:])

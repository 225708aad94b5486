"""A local executor's worker process: python -m ...worker DESCRIPTOR."""

import os
import select
import signal
import sys
import threading
from multiprocessing.connection import Connection

from snaketune.launchers._futures.messages import Evaluator


def _die_with_the_executor(descriptor: int) -> None:
    hangup = select.poll()
    hangup.register(descriptor, select.POLLHUP)
    hangup.poll()
    os.killpg(0, signal.SIGKILL)


def main(descriptor: int) -> None:
    os.set_inheritable(descriptor, False)
    connection = Connection(os.dup(descriptor))
    threading.Thread(target=_die_with_the_executor, args=[descriptor], daemon=True).start()
    evaluator = Evaluator()
    try:
        while arguments := connection.recv_bytes():
            connection.send_bytes(evaluator.outcome(connection.recv_bytes(), arguments))
    except (EOFError, ConnectionError):
        pass


if __name__ == "__main__":
    main(int(sys.argv[1]))

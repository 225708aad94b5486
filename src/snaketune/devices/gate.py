"""A process that waits for GPUs, and then becomes the command that needs them.

It is for queues that know nothing of GPUs: python -m snaketune.devices.gate AMOUNT COMMAND...
"""

import os
import signal
import sys
import time
from collections.abc import Sequence

from snaketune.devices.gpus import visible_gpus
from snaketune.devices.leases import Lease
from snaketune.devices.nesting import lease_environment, take_gpus
from snaketune.errors import SnaketuneError

RETRY_SECONDS = 0.5
"""How long to wait before asking for a lease again."""


def gated(argv: Sequence[str], amount: float, python: str = sys.executable) -> list[str]:
    """Return a command that waits for `amount` GPUs and then runs `argv`.

    With an empty `argv`, the command only fails if there are too few GPUs.
    """
    # -P, since the command's folder may hold a random.py or a signal.py.
    return [python, "-P", "-m", "snaketune.devices.gate", str(amount), *argv]


def _main(amount: float, argv: list[str]) -> None:
    gpus = visible_gpus()
    if 0 < len(gpus) < amount:
        raise SnaketuneError(
            f"It needs {amount:g} GPUs, and {os.uname().nodename} shows {len(gpus)}. "
            "Ask for fewer, or widen CUDA_VISIBLE_DEVICES."
        )
    if not argv:
        return
    # Python's own handling of these would show a traceback, and outlast the exec.
    for number in (signal.SIGINT, signal.SIGPIPE, signal.SIGXFSZ):
        signal.signal(number, signal.SIG_DFL)
    lease = take_gpus(gpus, amount) if gpus else Lease()
    if lease is None:
        print(f"snaketune: waiting for {amount:g} free GPU(s)", file=sys.stderr, flush=True)
    while lease is None:
        time.sleep(RETRY_SECONDS)
        lease = take_gpus(gpus, amount)
    for descriptor in lease.descriptors:
        os.set_inheritable(descriptor, True)
    try:
        os.execvpe(argv[0], argv, {**os.environ, **lease_environment(lease)})
    except OSError as error:
        raise SnaketuneError(f"Cannot run {argv[0]}: {error.strerror}.") from None


if __name__ == "__main__":
    try:
        _main(float(sys.argv[1]), sys.argv[2:])
    except SnaketuneError as error:
        sys.exit(str(error))

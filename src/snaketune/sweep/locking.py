"""The driver's lock: one process at a time may draw, dispatch or move trials."""

from snaketune.errors import SnaketuneError
from snaketune.processes import hostname
from snaketune.store.locks import STALE_SECONDS
from snaketune.store.tree import Tree


def take_lock(tree: Tree) -> None:
    tree.create()
    while not tree.driver_lock.acquire():
        if holder := tree.driver_lock.holder():
            message = (
                f"A driver is already running this sweep: host {holder['host']}, "
                f"pid {holder['pid']}. Wait for it, or end it with 'snaketune stop'."
            )
            if holder["host"] != hostname():
                message += f" If it was killed, its lock lapses in {STALE_SECONDS:g} s."
            raise SnaketuneError(message)

"""Whether a trial is clearly worse than the best, from the flows that both have finished."""

from hashlib import blake2b


def shuffled(name: str | int) -> bytes:
    """A sort key that gives every trial one order, whichever flows it has."""
    return blake2b(str(name).encode(errors="surrogateescape"), digest_size=8).digest()

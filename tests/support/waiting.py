import time


def until(condition, seconds=120, pause=0.05):
    """The first true value of `condition`. The limit only keeps a broken test from hanging."""
    deadline = time.monotonic() + seconds
    while not (value := condition()):
        assert time.monotonic() < deadline, f"still waiting for {condition}"
        time.sleep(pause)
    return value

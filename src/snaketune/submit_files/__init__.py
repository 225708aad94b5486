"""Emulates a user's HTCondor submit file, so that its jobs can run on the other backends.

`queues.py` reads the file, with `macros.py`. `items.py` says what each of its jobs runs, and
`scripts.py` turns that into bash. `sandbox.py` transfers a job's files on the node.
"""

__all__: list[str] = []

"""Lets a runner of an earlier release finish the task that it had started before an upgrade.

Such a runner imports some of its modules only after the user's command has ended. If they were
gone, it would die without an end record, and hours of training would run again. Today's modules
cannot stand in for them, because they expect today's records and folders.

So `_released/` holds those modules as each release had them, and the few names by which a runner
reaches them (`store/progress.py` and others) call `load_as_released`. Nothing else uses them.
Each archive is `git archive --format=zip COMMIT:src/snaketune FILE...`, and is never edited.
"""

import importlib
import os
import sys

_PACKAGES = ("model", "policy", "runner", "store", "store.readers")


def load_as_released(name: str) -> None:
    """Replace the module `name`, which is being imported, with that of the running release."""
    release = sys.modules["snaketune"].__version__
    archive = os.path.join(os.path.dirname(__file__), "_released", f"{release}.zip")
    if not os.path.exists(archive):
        raise ModuleNotFoundError(f"No module named '{name}' in snaketune {release}", name=name)
    for package in _PACKAGES:
        if loaded := sys.modules.get(f"snaketune.{package}"):
            loaded.__path__ = [os.path.join(archive, *package.split(".")), *loaded.__path__]
    del sys.modules[name]
    importlib.import_module(name)

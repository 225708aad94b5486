"""Finds the TmuxLauncher that a user's file defines."""

import importlib.util
import os
import sys
from importlib.machinery import SourceFileLoader
from pathlib import Path
from types import ModuleType

from snaketune.errors import SnaketuneError
from snaketune.launchers._tmux.launcher import TmuxLauncher

_MODULE = "snaketune_launcher_file"


def load_launcher(file: Path) -> TmuxLauncher:
    """Return an instance of the file's class `Launcher`, or else of its most derived launcher."""
    classes = {
        name: value
        for name, value in vars(_import(file)).items()
        if isinstance(value, type) and issubclass(value, TmuxLauncher) and value is not TmuxLauncher
    }
    defined = {kind for kind in classes.values() if kind.__module__ == _MODULE}
    # An imported `Launcher` counts only if the file defines none of its own.
    if "Launcher" in classes and (classes["Launcher"] in defined or not defined):
        return classes["Launcher"]()
    bases = {base for kind in defined for base in kind.__mro__[1:]}
    leaves = [kind for kind in defined if kind not in bases]
    if len(leaves) == 1:
        return leaves[0]()
    if not leaves:
        raise SnaketuneError(f"{file} defines no subclass of TmuxLauncher. Add one.")
    names = ", ".join(sorted(kind.__name__ for kind in leaves))
    raise SnaketuneError(f"{file} defines several launchers: {names}. Name one of them Launcher.")


def _import(file: Path) -> ModuleType:
    if not file.is_file():
        raise SnaketuneError(f"There is no file {file}. Give the path of a Python file.")
    # It may import its neighbours, or its project's packages.
    sys.path[:0] = [str(file.absolute().parent), os.getcwd()]
    loader = SourceFileLoader(_MODULE, str(file.absolute()))
    spec = importlib.util.spec_from_file_location(_MODULE, loader.path, loader=loader)
    assert spec
    module = importlib.util.module_from_spec(spec)
    sys.modules[_MODULE] = module
    loader.exec_module(module)
    return module

"""Small launchers for Python scripts, on the backends and GPU leases that the workflow uses."""

from importlib import import_module
from typing import TYPE_CHECKING, Any

if TYPE_CHECKING:
    from snaketune.launchers._condor_tune import dict_hash, move_trials, torch_unpickle
    from snaketune.launchers._futures.cluster import HTCondorExecutor, SlurmExecutor
    from snaketune.launchers._futures.local import LocalExecutor, LocalGpuExecutor
    from snaketune.launchers._grid.launcher import GinLauncher, Launcher
    from snaketune.launchers._shards import process_in_parallel
    from snaketune.launchers._tmux.launcher import TmuxLauncher
    from snaketune.launchers._tmux.options import Options

__all__ = [
    "GinLauncher",
    "HTCondorExecutor",
    "Launcher",
    "LocalExecutor",
    "LocalGpuExecutor",
    "Options",
    "SlurmExecutor",
    "TmuxLauncher",
    "dict_hash",
    "move_trials",
    "process_in_parallel",
    "torch_unpickle",
]

# Every job of an executor imports this package, so each name loads on first use.
_MODULES = {
    "dict_hash": "_condor_tune",
    "move_trials": "_condor_tune",
    "torch_unpickle": "_condor_tune",
    "HTCondorExecutor": "_futures.cluster",
    "SlurmExecutor": "_futures.cluster",
    "LocalExecutor": "_futures.local",
    "LocalGpuExecutor": "_futures.local",
    "GinLauncher": "_grid.launcher",
    "Launcher": "_grid.launcher",
    "process_in_parallel": "_shards",
    "TmuxLauncher": "_tmux.launcher",
    "Options": "_tmux.options",
}


def __getattr__(name: str) -> Any:
    if name not in _MODULES:
        raise AttributeError(f"module {__name__!r} has no attribute {name!r}")
    return getattr(import_module(f"{__name__}.{_MODULES[name]}"), name)


def __dir__() -> list[str]:
    return __all__

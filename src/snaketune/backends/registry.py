"""The backends that a profile can name."""

from snaketune.backends.backend import Backend
from snaketune.backends.htcondor import HTCondorBackend
from snaketune.backends.local import LocalBackend
from snaketune.backends.slurm import SlurmBackend


def all_backends(local: LocalBackend | None = None) -> dict[str, Backend]:
    backends = (local or LocalBackend(), SlurmBackend(), HTCondorBackend())
    return {backend.name: backend for backend in backends}

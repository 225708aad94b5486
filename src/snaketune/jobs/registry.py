"""The backends that a profile can name."""

from snaketune.jobs.backend import Backend
from snaketune.jobs.htcondor import HTCondorBackend
from snaketune.jobs.local import LocalBackend
from snaketune.jobs.slurm import SlurmBackend


def all_backends(local: LocalBackend | None = None) -> dict[str, Backend]:
    backends = (local or LocalBackend(), SlurmBackend(), HTCondorBackend())
    return {backend.name: backend for backend in backends}

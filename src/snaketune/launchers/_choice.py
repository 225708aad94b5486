"""The `backend=` and `server=` arguments of the launchers."""

import os
import re
from collections.abc import Mapping
from typing import Any

from snaketune.backends.backend import Backend
from snaketune.backends.hosts import Host
from snaketune.backends.local import LocalBackend
from snaketune.backends.registry import all_backends
from snaketune.backends.tmux import TmuxBackend
from snaketune.backends.tsp import TspBackend
from snaketune.config.profile import KNOWN_KEYS, with_profile
from snaketune.errors import SnaketuneError, alternatives
from snaketune.model.resources import Resources

BackendChoice = str | Mapping[str, Any] | None
"""A name, or the keys of a profile: {"backend": "slurm", "mem": "8G"}."""

_HOST_NAME = r"\w[\w.@%-]*"
_IPV6_ADDRESS = r"(\w[\w.-]*@)?[0-9A-Fa-f]*:[0-9A-Fa-f]*:[0-9A-Fa-f:]*"


def choose_backend(
    choice: BackendChoice,
    default: str,
    needs: Resources,
    host: Host | None = None,
    cores: int | None = None,
) -> tuple[Backend, Resources]:
    """Return the chosen backend, and `needs` with the choice's other keys on top."""
    settings = dict(choice) if isinstance(choice, Mapping) else {"backend": choice}
    name = str(settings.pop("backend", None) or default).lower()
    for key in settings:
        if key not in KNOWN_KEYS and not key.startswith("classad_"):
            hint = alternatives(key, sorted(KNOWN_KEYS))
            raise SnaketuneError(f"backend: there is no key '{key}'. {hint}")
    remote = {"tsp": TspBackend(host), "tmux": TmuxBackend(host)}
    backends = {**remote, **all_backends(LocalBackend(cores))}
    if name not in backends:
        raise SnaketuneError(f"There is no backend '{name}'. {alternatives(name, backends)}")
    if host and host.server and name not in remote:
        raise SnaketuneError(
            f"The {name} backend cannot queue on the server {host}. Use tsp or tmux, "
            "or run this script there."
        )
    return backends[name], with_profile(needs._replace(backend=name), settings, "keys in backend=")


def choose_host(server: str | int | None) -> Host:
    """Return the host that `server` names, or that it indexes in SNAKETUNE_SERVERS."""
    if server is None:
        return Host()
    name = str(server)
    if re.fullmatch(r"-?\d+", name):
        servers = os.environ.get("SNAKETUNE_SERVERS", "").replace(",", " ").split()
        if not -len(servers) <= int(name) < len(servers):
            raise SnaketuneError(
                f"server is {name}, and SNAKETUNE_SERVERS lists {len(servers)} host(s). "
                "Set it like 'alpha,beta' and count from 0, or give the host's name."
            )
        name = servers[int(name)]
    if not re.fullmatch(f"{_HOST_NAME}|{_IPV6_ADDRESS}", name):
        raise SnaketuneError(
            f"server is {name!r}. Give a name as ssh takes it, like user@host, "
            "and put a port or other options in ~/.ssh/config."
        )
    return Host(name)

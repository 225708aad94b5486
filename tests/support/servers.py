"""A task-spooler, a tmux server and an sshd that belong to one test and end with it."""

import getpass
import os
import shlex
import shutil
import socket
import subprocess
import tempfile
from contextlib import contextmanager
from pathlib import Path

import pytest

from support.waiting import until


def require(program, package):
    path = shutil.which(program) or shutil.which(program, path="/usr/sbin")
    return path or pytest.skip(f"{program} is missing: apt install {package}")


@contextmanager
def _short_folder():
    # A socket's path holds about 100 characters, which pytest's folders can exceed.
    with tempfile.TemporaryDirectory(prefix="st-", dir="/tmp", ignore_cleanup_errors=True) as name:
        yield Path(name)


def _runner(program, env):
    def run(*arguments):
        argv = [program, *map(str, arguments)]
        return subprocess.run(argv, env=env, capture_output=True, text=True).stdout

    return run


@contextmanager
def private_tsp(monkeypatch):
    """Yields a function that runs tsp."""
    program = require("tsp", "task-spooler")
    with _short_folder() as folder:
        monkeypatch.setenv("TS_SOCKET", str(folder / "socket"))
        monkeypatch.setenv("TS_SLOTS", "4")
        monkeypatch.setenv("TMPDIR", str(folder))
        tsp = _runner(program, dict(os.environ))
        try:
            yield tsp
        finally:
            tsp("-K")


@contextmanager
def private_tmux(monkeypatch):
    """Yields a function that runs tmux."""
    program = require("tmux", "tmux")
    with _short_folder() as folder:
        monkeypatch.setenv("TMUX_TMPDIR", str(folder))
        monkeypatch.setenv("HOME", str(folder))  # keeps the user's .tmux.conf out
        monkeypatch.delenv("XDG_CONFIG_HOME", raising=False)
        monkeypatch.delenv("TMUX", raising=False)
        tmux = _runner(program, dict(os.environ))
        try:
            yield tmux
        finally:
            tmux("kill-server")


@contextmanager
def private_sshd(monkeypatch, environment):
    """Yields a host name that `ssh` logs in to, as this user and with `environment` set."""
    sshd, ssh = require("sshd", "openssh-server"), require("ssh", "openssh-client")
    if os.getuid() == 0:
        os.makedirs("/run/sshd", exist_ok=True)  # root's sshd does not start without it
    with _short_folder() as folder, socket.socket() as reserved:
        for key in ("host", "user"):
            argv = ["ssh-keygen", "-q", "-t", "ed25519", "-N", "", "-f", folder / key]
            subprocess.run(argv, check=True)
        # Bound and not listening: sshd may share the port, and no other test is given it.
        reserved.setsockopt(socket.SOL_SOCKET, socket.SO_REUSEADDR, 1)
        reserved.bind(("127.0.0.1", 0))
        port = reserved.getsockname()[1]
        variables = " ".join(f'"{k}={v}"' for k, v in {"HOME": folder, **environment}.items())
        (folder / "sshd_config").write_text(
            f"ListenAddress 127.0.0.1:{port}\nHostKey {folder}/host\nPidFile none\n"
            f"AuthorizedKeysFile {folder}/user.pub\nAllowUsers {getpass.getuser()}\n"
            f"AuthenticationMethods publickey\nStrictModes no\nSetEnv {variables}\n"
        )
        (folder / "known").write_text(f"[127.0.0.1]:{port} {(folder / 'host.pub').read_text()}")
        # Every name leads here, so no test can reach another host.
        (folder / "ssh_config").write_text(
            f"HostName 127.0.0.1\nPort {port}\nIdentityFile {folder}/user\nIdentitiesOnly yes\n"
            f"IdentityAgent none\nUserKnownHostsFile {folder}/known\n"
            "KexAlgorithms curve25519-sha256\n"
        )
        (folder / "bin").mkdir()
        wrapper = folder / "bin" / "ssh"
        wrapper.write_text(f'#!/bin/sh\nexec {shlex.quote(ssh)} -F {folder}/ssh_config "$@"\n')
        wrapper.chmod(0o755)
        monkeypatch.setenv("PATH", str(wrapper.parent), prepend=os.pathsep)
        log = folder / "log"
        log.touch()
        server = subprocess.Popen([sshd, "-D", "-f", folder / "sshd_config", "-E", log])
        try:
            until(lambda: "listening" in log.read_text() or server.poll() is not None)
            assert server.poll() is None, log.read_text()
            yield "testhost"
        finally:
            server.terminate()
            server.wait()

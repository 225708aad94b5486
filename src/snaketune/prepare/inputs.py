"""Notices that a stage's `input`, or `params_base`, has changed since trials used it."""

import hashlib
import os
from collections.abc import Mapping
from contextlib import suppress

from snaketune.model.config import Config
from snaketune.prepare.scripts import own_params_file
from snaketune.stderr import say

_MOST_BYTES = 64_000_000


def fingerprints(config: Config) -> dict[str, dict[str, str]]:
    """By stage and path, for those that exist."""
    found: dict[str, dict[str, str]] = {}
    for stage, spec in config.stages.by_name.items():
        base = [config.params_base] if config.params_base and own_params_file(config, stage) else []
        for path in (*spec.input, *base):
            with suppress(OSError):
                found.setdefault(stage, {})[path] = _fingerprint(path)
    return found


def tell_of_changes(
    used: Mapping[tuple[str, str, str], int], now: Mapping[str, Mapping[str, str]]
) -> None:
    for stage, inputs in now.items():
        for path, today in inputs.items():
            if count := sum(
                n for key, n in used.items() if key[:2] == (stage, path) and key[2] != today
            ):
                say(
                    f"Warning: {path} has changed since {count} trial(s) used it in {stage}, and "
                    f"they are not run again. To redo them, use '--forcerun {stage}'. To start "
                    "afresh, run 'snaketune archive'."
                )


def _fingerprint(path: str) -> str:
    """A small file's contents. For a large one, or a folder's entries, their sizes and times."""
    if os.path.isfile(path) and os.path.getsize(path) <= _MOST_BYTES:
        with open(path, "rb") as file:
            return hashlib.file_digest(file, "sha256").hexdigest()[:16]
    names = (
        sorted(set(os.listdir(path)) - {".snakemake_timestamp"}) if os.path.isdir(path) else [""]
    )
    stats = [os.stat(os.path.join(path, name) if name else path) for name in names]
    facts = [(name, s.st_size, int(s.st_mtime)) for name, s in zip(names, stats, strict=True)]
    return hashlib.sha256(ascii(facts).encode()).hexdigest()[:16]

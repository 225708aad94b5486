"""Tells a project that was moved from a copy of it, whose records name the original's jobs."""

import hashlib
import os
from enum import Enum

from snaketune.model.records import JobRecord
from snaketune.store import records
from snaketune.store.folder import TrialFolder


class Whereabouts(Enum):
    """Where a folder is now, compared with where it was when its job was submitted."""

    IN_PLACE = "in place"
    MOVED = "moved"
    """The job is this folder's, and cannot go on, since it knows only the old path."""
    COPIED = "copied"
    """The job is the original's, and is to be left alone."""


def whereabouts(folder: str, former_path: str) -> Whereabouts:
    """Return whether the folder is still at `former_path`, or was moved or copied from there.

    Ask this only of a folder that snaketune alone makes, as a job may make others at the old path.
    """
    if folder == former_path:
        return Whereabouts.IN_PLACE
    try:
        original = records.stat(former_path)
    except PermissionError:  # the original is another user's
        return Whereabouts.COPIED
    if original is None:
        return Whereabouts.MOVED
    here = records.stat(folder)
    is_same_folder = here and os.path.samestat(here, original)
    return Whereabouts.IN_PLACE if is_same_folder else Whereabouts.COPIED


def whereabouts_of_job(job: JobRecord, folder: TrialFolder) -> Whereabouts:
    if job.folders.submitted_in:
        return whereabouts(folder.records, f"{job.folders.submitted_in}/records")
    # Releases up to 0.2.0 stored only a digest of the path, so a move counts as a copy.
    return Whereabouts.IN_PLACE if job.place == path_digest_of(folder) else Whereabouts.COPIED


def path_digest_of(folder: TrialFolder) -> str:
    """Return a digest of the folder's real path."""
    return hashlib.sha256(os.fsencode(folder.real_path)).hexdigest()[:12]

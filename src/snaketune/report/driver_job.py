"""What the files say of a driver that runs as a cluster job."""

from snaketune.store.tree import Tree


def driver_job(tree: Tree, is_running: bool) -> tuple[str, bool]:
    """A sentence, if the sweep was submitted, and whether a job of it is still to come."""
    files = tree.driver_jobs
    if not (submission := files.submission()):
        return "", False
    if ending := files.ending(submission.key):
        told = f"The driver's job is over: {ending}. 'snaketune logs' has its output."
        return "" if is_running else told, False
    ids = [job.ids[0] for job in files.jobs(submission.key).values() if job.ids]
    backend = submission.resources.backend
    if is_running and submission.resources.capabilities.has_dependencies and len(ids) > 1:
        return f"It runs as {backend} job {ids[-2]}, and job {ids[-1]} waits to take over.", True
    if is_running:
        return f"It runs as {backend} job {''.join(ids[-1:])}.", True
    queued = f"The driver is queued or starting, as {backend} job {''.join(ids[-1:])}."
    return f"{queued} If that job is gone, run 'snaketune submit' again.", True

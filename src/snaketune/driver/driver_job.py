"""Runs the driver as a chain of cluster jobs, each of which hands over before its walltime.

On SLURM a job submits its successor as it starts, to run once it has ended in any way. HTCondor
has no such wait: it reruns a job that was killed, and one that hands over submits the next.
"""

import math
import os
import signal
import subprocess
import sys
import time
from collections.abc import Callable
from contextlib import suppress
from pathlib import Path

from snaketune import faults
from snaketune.backends.backend import EXIT_RERUN, Backend, Job, Rejected, Unavailable, new_token
from snaketune.backends.registry import all_backends, node_of
from snaketune.errors import SnaketuneError
from snaketune.model.records import DriverJob, Submission
from snaketune.processes import hostname
from snaketune.stderr import say
from snaketune.store import records
from snaketune.store.tree import Tree

_MOST_SHORT_LIVES, _LONG_LIFE = 5, 600.0
_MODULE = "snaketune.driver.driver_job"
_LONGEST_LEAD = 180.0


class Chain:
    def __init__(self, tree: Tree, submission: Submission) -> None:
        self._tree, self._files, self._submission = tree, tree.driver_jobs, submission
        self._key = submission.key
        self._backend: Backend = all_backends()[submission.resources.backend]
        self._is_leaving = False

    @classmethod
    def of(cls, tree: Tree) -> "Chain | None":
        """Unless it has ended."""
        submission = tree.driver_jobs.submission()
        is_open = submission and not tree.driver_jobs.ending(submission.key)
        return cls(tree, submission) if submission and is_open else None

    def begin(self) -> str:
        """Returns the first job's id."""
        self._backend.check(self._submission.resources)
        self._files.begin(self._submission)
        try:
            return self._submit(0).ids[0]
        except SnaketuneError as error:
            self._files.end(self._key, f"it could not be submitted: {error}")
            raise

    def live_jobs(self) -> list[str]:
        jobs = self._files.jobs(self._key)
        handles = [self._job(place, job).handle(job.ids) for place, job in jobs.items()][-3:]
        statuses = self._backend.poll(handles) if handles else {}
        return [i for h in handles if statuses[h.token][0].state != "ended" for i in h.ids]

    def end(self, reason: str) -> None:
        """The record comes first: a job that starts after all reads it, and leaves."""
        self._files.end(self._key, reason)

    def cancel(self, after: int = -1) -> None:
        jobs = self._files.jobs(self._key).items()
        with suppress(Rejected, Unavailable):
            self._backend.cancel(
                [self._job(n, job).handle(job.ids) for n, job in jobs if n > after]
            )

    def run(self, place: int) -> int:
        """Inside the job at this place in the chain. Returns its exit code."""
        for number in (signal.SIGTERM, signal.SIGINT):
            signal.signal(number, lambda *_: setattr(self, "_is_leaving", True))
        began, jobs = time.monotonic(), self._files.jobs(self._key)
        has_dependencies = self._backend.capabilities.has_dependencies
        if place + 1 in jobs and not has_dependencies:
            return 0  # it was evicted, and has a successor
        own = jobs.get(place) or DriverJob(new_token())
        self._files.write(self._key, place, own := own._replace(starts=own.starts + 1))
        if own.starts > _MOST_SHORT_LIVES:
            return self._finish(place, f"its job was killed {_MOST_SHORT_LIVES} times in a row")
        limit = self._submission.resources.walltime or math.inf
        limit = min(limit, node_of(self._backend.name).seconds_left() or math.inf)
        leaves_at = began + limit - min(limit / 4, _LONGEST_LEAD)
        if has_dependencies:
            self._submit(place + 1, own.starts, after=os.environ["SNAKETUNE_JOB"], until=leaves_at)
        code = self._drive(leaves_at, lambda: self._count_afresh(place))
        if code is not None and code not in (
            -signal.SIGKILL,
            128 + signal.SIGTERM,
            -signal.SIGTERM,
        ):
            ends = {0: "the sweep has ended", 130: "it was stopped"}
            return self._finish(place, ends.get(code, f"the driver exited with {code}"))
        handed_over = time.monotonic() >= leaves_at
        if self._files.ending(self._key):
            return self._finish(place, "")
        _note("Handing over to the next job." if handed_over else "The driver was killed.")
        if not has_dependencies and (handed_over or self._is_leaving):
            self._submit(place + 1, own.starts, until=time.monotonic() + faults.PATIENCE)
        if handed_over:
            self._count_afresh(place)
        return 0 if has_dependencies or handed_over or self._is_leaving else EXIT_RERUN

    def _drive(self, leaves_at: float, has_lasted: Callable[[], None]) -> int | None:
        """The driver's exit code, or None if this job is ending first."""
        lock, lasts_at = self._tree.driver_lock, time.monotonic() + _LONG_LIFE

        def is_time_to_go() -> bool:
            return self._is_leaving or time.monotonic() >= leaves_at

        while lock.holder(surely=True) and not is_time_to_go():
            time.sleep(1)
        if is_time_to_go() or self._files.ending(self._key):
            return None
        _note(f"The driver starts in job {os.environ.get('SNAKETUNE_JOB')} on {hostname()}.")
        argv = [sys.executable, "-m", "snakemake", *self._submission.arguments]
        driver = subprocess.Popen(argv, cwd=self._submission.cwd)
        while driver.poll() is None and not is_time_to_go():
            time.sleep(0.2)
            if time.monotonic() > lasts_at:
                lasts_at = math.inf
                has_lasted()
        if driver.poll() is None:
            driver.terminate()  # which leaves its jobs running
            driver.wait()
            return None
        time.sleep(0.5)  # a scheduler signals us both, and the driver may be quicker
        return None if self._is_leaving else driver.returncode

    def _count_afresh(self, place: int) -> None:
        for later, job in self._files.jobs(self._key).items():
            if later >= place:
                self._files.write(self._key, later, job._replace(starts=0))

    def _finish(self, place: int, reason: str) -> int:
        self.end(reason)
        _note(f"No further job follows: {self._files.ending(self._key)}.")
        self.cancel(after=place)
        return 0

    def _submit(self, place: int, starts: int = 0, after: str = "", until: float = 0) -> DriverJob:
        known = self._files.jobs(self._key).get(place)
        job, again = known or DriverJob(new_token(), starts=starts), bool(known)
        self._files.write(self._key, place, job)
        while not job.ids:
            try:
                job = job._replace(
                    ids=self._backend.submit(self._job(place, job, after), again).ids
                )
            except Unavailable:
                if time.monotonic() > until:
                    raise
                again = True
                time.sleep(10)
        # The job itself may have started, and counted that, meanwhile.
        job = self._files.jobs(self._key).get(place, job)._replace(ids=job.ids)
        self._files.write(self._key, place, job)
        return job

    def _job(self, place: int, job: DriverJob, after: str = "") -> Job:
        needs = self._backend.for_driver(self._submission.resources, after)
        log = Path(self._files.log)
        argv = [sys.executable, "-P", "-m", _MODULE, self._tree.path, self._key, str(place)]
        cwd, name = Path(self._submission.cwd), f"{self._submission.name}-driver"
        folder = Path(self._files.folder)
        return Job(argv, cwd, folder, log, log, name, job.token, resources=needs)


def _note(text: str) -> None:
    say(f"{time.strftime('%Y-%m-%d %H:%M:%S')} {text}")


def _main(path: str, key: str, place: str) -> int:
    records.patience, tree = faults.PATIENCE, Tree(path)
    if not (chain := Chain.of(tree)) or chain._key != key:
        return 0
    try:
        return chain.run(int(place))
    except (SnaketuneError, OSError) as error:
        return chain._finish(int(place), str(error))


if __name__ == "__main__":
    sys.exit(_main(*sys.argv[1:]))

"""Gathers each stage's runs, and what the stage asks for, from a sweep's records."""

from collections import defaultdict
from collections.abc import Iterator, Sequence
from itertools import takewhile
from typing import NamedTuple

from snaketune.model.ends import End
from snaketune.model.phases import is_final
from snaketune.model.records import JobRecord
from snaketune.model.stages import difference
from snaketune.policy.position import Attempt, StageRecords
from snaketune.policy.sizing import Evidence, Run
from snaketune.store.folder import TrialFolder
from snaketune.store.shared import SharedRuns
from snaketune.sweeps.view import View


class _Found(NamedTuple):
    folder: TrialFolder
    ends: list[End]


def read_evidence(view: View, expects_more: bool) -> dict[str, Evidence]:
    """Return the evidence on each stage that has had a job, as the config defines it today."""
    found: dict[str, list[_Found]] = defaultdict(list)
    for folder, stored in _all_records(view):
        for stage, fingerprint in view.config.chain_of(stored.draw.number).fingerprints.items():
            if ends := _own_jobs(stored.attempts.get(stage, ()), fingerprint):
                found[stage].append(_Found(folder, ends))
    evidence = {}
    for stage in view.config.all_stages:
        if job := _latest_request(stage, found[stage]):
            live = (outcome.activity.span for outcome in view.with_final if outcome.activity)
            evidence[stage] = Evidence(
                asked=job.resources,
                runs=[Run.of(run.ends, job.resources) for run in found[stage]],
                longest_live=max((s.seconds for s in live if s.stage == stage), default=0),
                expects_more=expects_more,
                is_native=job.is_native,
            )
    return evidence


def _all_records(view: View) -> Iterator[tuple[TrialFolder, StageRecords]]:
    """Yield the records of trials, from the index where that is current, and of other runs."""
    stages = view.config.outline
    index = view.tree.index.read()
    for outcome in view.with_final:
        folder = view.folder(outcome)
        entry = index.get(outcome.number)
        if entry and entry.stamp and entry.stamp == folder.stamp():
            yield folder, entry.trial(stages)
        else:
            yield folder, view.trial(outcome).state
    has_every_trial = len(view.outcomes) == sum(not is_final(n) for n in view.study.outcomes)
    used = {pair for outcome in view.outcomes for pair in outcome.keys.items()}
    for run in SharedRuns(view.tree, view.config).every():
        if not has_every_trial and (run.stage, run.key) not in used:
            continue
        # It also holds copies of the ends of the stages that it builds on.
        attempts = {run.stage: run.state.attempts[run.stage]}
        yield run.folder, run.state._replace(attempts=attempts)


def _own_jobs(attempts: Sequence[Attempt], fingerprint: str) -> list[End]:
    """Return the ends of the jobs that ran today's version here, since the stage last began."""
    ends = [attempt.end for attempt in attempts if attempt.end]
    if not ends:
        return []

    def is_of_this_round(end: End) -> bool:
        return end.outcome != "redo" and end.upstream == ends[-1].upstream

    latest = list(takewhile(is_of_this_round, reversed(ends)))
    return [
        end
        for end in reversed(latest)
        if end.times.submitted and end.times.started and not end.stands_for.shared
        if not difference(end.ran.command or fingerprint, fingerprint)
    ]


def _latest_request(stage: str, runs: Sequence[_Found]) -> JobRecord | None:
    """Return the latest job's record, passing over retries that were given more memory."""
    jobs = [(end.times.submitted or 0, end.attempt, run.folder) for run in runs for end in run.ends]
    for _, number, folder in sorted(jobs, key=lambda job: -job[0]):
        job = folder.attempt(stage, number).job_if_whole()
        if job and not job.hardware.more_memory:
            return job
    return None

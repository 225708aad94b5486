"""Puts the script together: what it repeats, its new folder, and one stage after another."""

import shlex
import sys
from collections.abc import Iterator, Sequence
from typing import NamedTuple

from snaketune.errors import SnaketuneError, alternatives
from snaketune.model.config import Config
from snaketune.model.phases import (
    BASELINE_FROM_A_TABLE,
    argument_for,
    is_final,
    name_of,
    trial_number,
)
from snaketune.params import spell
from snaketune.policy.outcomes import Outcome
from snaketune.sweeps.repeating.case_text import case_lines
from snaketune.sweeps.repeating.caveats import caveats, todays_config
from snaketune.sweeps.repeating.loops import NoLoop
from snaketune.sweeps.repeating.past_jobs import PastJob, jobs_of
from snaketune.sweeps.repeating.shell_text import comment
from snaketune.sweeps.repeating.stage_text import params_files, stage_lines
from snaketune.sweeps.view import View
from snaketune.tuning.keeping import FROM_A_TABLE

_PREAMBLE = """\
[ -n "${BASH_VERSION:-}" ] || exec bash "$0" "$@"
set -o pipefail
fail() { echo "$1" >&2; exit 1; }
# run STAGE SHELL...: runs the script that is its input, and copies the output to the stage's logs.
run() {
  local log=$TRIAL_DIR/$1 script=$TRIAL_DIR/records/$1.sh
  mkdir -p "$TRIAL_DIR/records" && cat >"$script" || exit
  { "${@:2}" "$script" </dev/null 2>&1 >&3 3>&- | tee "$log.err" >&2; } 3>&1 | tee "$log.out"
}

TRIAL_DIR=${1:-$(mktemp -d repeat-%(name)s-XXXX)} || exit
mkdir -p -- "$TRIAL_DIR" && cd -- "$TRIAL_DIR" >/dev/null || exit
[[ -z $(ls -A) ]] || fail "$PWD is not empty. Name a new folder."
export TRIAL_DIR=$PWD
export SNAKETUNE_PYTHON=%(python)s
export SNAKETUNE_JOB=$$ SNAKETUNE_TASK=0 PYTHONUNBUFFERED=${PYTHONUNBUFFERED:-1}"""


class Script(NamedTuple):
    text: str
    notes: list[str]
    """What it cannot repeat, or repeats otherwise than today's config would. It has them too."""


def script_for(view: View, outcome: Outcome, stage: str | None) -> Script:
    """Return a script that repeats the trial, or only one of its stages, in a new folder."""
    jobs = jobs_of(view, outcome)
    _check_that_it_ran(view, outcome, stage, [job.stage for job in jobs])
    notes: list[str] = []
    copying = []
    if stage is None:
        notes += _stages_left_out(view, outcome, jobs)
    else:
        jobs = jobs[: [job.stage for job in jobs].index(stage) + 1]
    if stage and jobs[1:]:
        found = jobs[-1].files_found()
        if found is None:
            notes.append(f"{stage}'s files are not as it found them, so earlier stages run too.")
        else:
            jobs = jobs[-1:]
            copying = _copy_lines(jobs[0], found)

    config = todays_config(view).chain_of(outcome.number)
    for job in jobs:
        cases = job.cases(view.config.chain_of(outcome.number)).values()
        notes += dict.fromkeys(note for one in cases or [job] for note in caveats(one, config))
        if job.record.cases and (left_out := _cases_left_out(job, config, view)):
            notes.append(left_out)
    stages, obstacles = _stages(jobs, view.config.chain_of(outcome.number))
    notes += obstacles
    lines = [
        "#!/usr/bin/env bash",
        *map(comment, _heading(view, outcome, jobs)),
        *(comment(f"Note: {note}") for note in notes),
        _PREAMBLE % {"name": argument_for(outcome.number), "python": shlex.quote(sys.executable)},
        *copying,
        *stages,
        "",
        'echo "The files are in $TRIAL_DIR" >&2',
    ]
    return Script("\n".join(lines) + "\n", notes)


def _check_that_it_ran(view: View, outcome: Outcome, stage: str | None, ran: list[str]) -> None:
    known = list(dict.fromkeys([*view.config.all_stages, *ran]))
    if stage is not None and stage not in known:
        raise SnaketuneError(f"This sweep has no stage {stage!r}. {alternatives(stage, known)}")
    if not ran or (stage and stage not in ran):
        why = "was imported" if _was_imported(view, outcome, ran) else f"is {outcome.status}"
        raise SnaketuneError(
            f"{name_of(outcome.number)} {why}, and has not run {stage or 'any stage'} here, so "
            "there is no command to repeat. 'snaketune status' shows how far each trial got."
        )


def _was_imported(view: View, outcome: Outcome, ran: list[str]) -> bool:
    if outcome.draw.origin in ("import", FROM_A_TABLE, BASELINE_FROM_A_TABLE):
        return True
    # A baseline or a run of `confirm` keeps its origin, but its stages have ended without a job.
    position = view.trial(outcome).state.position
    if any(end.had_job for end in position.ends):
        return True
    ends = position.done.values()
    had_a_job = ran or any(end.times.submitted or end.stands_for.shared for end in ends)
    return bool(ends) and not had_a_job


def _stages_left_out(view: View, outcome: Outcome, jobs: Sequence[PastJob]) -> Iterator[str]:
    if outcome.status == "pruned":
        yield f"The trial was stopped at {outcome.stage}. The script stops nothing early."
    ran = {job.stage for job in jobs}
    if others := [name for name in view.stages_of(outcome) if name not in ran]:
        yield f"The trial has not run {', '.join(others)}, and nor does the script."


def _cases_left_out(job: PastJob, today: Config, view: View) -> str | None:
    """Return a note if the script has other cases than today's config."""
    ran = job.cases(view.config.chains[-1 if today.is_final else 0])
    spec = today.stages.by_name.get(job.stage)
    assert job.record.cases
    if spec and spec.case_values.keys() != ran.keys():
        return f"This runs {job.stage} for the cases that the trial has run: {', '.join(ran)}."
    removed = [name for name in job.record.cases.rule.names if name not in ran]
    if spec and removed and today.stages.after(job.stage):
        return f"The trial also ran {job.stage} for {', '.join(removed)}. This leaves that out."
    return None


def _heading(view: View, outcome: Outcome, jobs: Sequence[PastJob]) -> Iterator[str]:
    stages = ", ".join(job.stage for job in jobs)
    what = f"trial {trial_number(outcome.draw)}"
    metrics = [objective.metric for objective in view.config.objective]
    if is_final(outcome.number):
        what = f"the final run for {what}"
        metrics = list(outcome.metrics)
    yield f"Repeats {what} of {view.config.name} ({stages}) without snaketune."
    yield "Usage: bash THIS_FILE [NEW_FOLDER]"
    if outcome.status == "done" and metrics:
        values = ", ".join(f"{name} {spell(outcome.metrics[name])}" for name in metrics)
        yield f"It gave {values}."
    elif outcome.status == "failed":
        yield f"It failed in {outcome.stage}: {outcome.reason}"
    seeds = view.ranking_of(outcome).setting_of(outcome).numbers
    if len(seeds) > 1:
        yield f"It is one seed of its setting, whose trials are {', '.join(map(str, seeds))}."
    confirmation = view.ranking_of(outcome).confirmation
    for candidate in confirmation.candidates if confirmation else ():
        if outcome.number in candidate.setting.numbers:
            reruns = ", ".join(map(str, candidate.reruns.numbers))
            yield f"That was in the search. Its confirmed mean is that of trials {reruns}."
    for commit in dict.fromkeys(filter(None, (job.record.version.code for job in jobs))):
        changes = ", with changes that were not committed" if commit.endswith("+") else ""
        yield f"It ran at git commit {commit.rstrip('+')}{changes}."
    yield "It all runs on this machine, in your environment, with no scheduler, limits or retries."


def _copy_lines(job: PastJob, found: dict[str, list[str]]) -> list[str]:
    """Return the lines that copy what earlier stages left, so that the originals stay safe."""
    lines = ["", comment("What the earlier stages left.")]
    lines.append(f"cd {shlex.quote(job.folder.path)} || exit")
    for folder, paths in found.items():
        target = f'"$TRIAL_DIR"/{shlex.quote(folder)}'
        copy = f" && cp -RL -- {shlex.join(paths)} {target}" if paths else ""
        lines.append(f"mkdir -p {target}{copy} || exit")
    return [*lines, 'chmod -R u+w "$TRIAL_DIR"']


def _stages(jobs: Sequence[PastJob], config: Config) -> tuple[list[str], list[str]]:
    """Return the lines of all stages, and a note for each at which the script has to stop."""
    lines = []
    obstacles = []
    written: dict[str, str] = {}
    project = ""
    for job in jobs:
        lines += ["", comment(_title(job))]
        if job.project != project:
            project = job.project
            lines.append(f"export SNAKETUNE_PROJECT={shlex.quote(project)}")
        # A shared stage is shown only the parameters that it uses.
        for name, command in params_files(job).items():
            if written.get(name) != command:
                written[name] = command
                lines.append(command)
        try:
            lines += case_lines(job, config) if job.record.cases else stage_lines(job, config)
        except NoLoop as why:
            obstacles.append(f"{job.stage} cannot be repeated, so the script stops there: {why}.")
            lines.append(f"fail {shlex.quote(obstacles[-1])}")
    return lines, obstacles


def _title(job: PastJob) -> str:
    resources = job.record.resources
    title = f"Stage {job.stage}, which had {resources.cpus} CPU(s) and {resources.gpus:g} GPU(s)"
    if job.record.cases:
        return f"{title} for each of its cases."
    return f"{title} for each of its shards." if job.record.flows else f"{title}."

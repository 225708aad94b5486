"""Carries out the requests under tune/requests/, and answers each."""

from collections import Counter

from snaketune.engine.work import Work
from snaketune.model.ends import Verdict
from snaketune.model.phases import argument_for, name_of
from snaketune.model.records import DAMAGED, KILLED, Request
from snaketune.policy.outcomes import Outcome
from snaketune.policy.plan import Start
from snaketune.policy.sharing import running_alone
from snaketune.report.phrases import counted, effect_of_request
from snaketune.sweeps.cleaning import refusal
from snaketune.sweeps.sweep import Sweep

_KILL = Verdict("pruned", KILLED, "killed with 'snaketune kill'")


def obey(sweep: Sweep, work: Work) -> None:
    """Carry out the unanswered requests.

    A request is answered only once it has taken effect, so a new driver does the rest.
    """
    requests = sweep.tree.requests
    dying: set[int] = set()
    for number in requests.unanswered:
        request = requests.all[number]
        outcomes = [sweep.outcomes[trial] for trial in request.trials if trial in sweep.outcomes]
        for outcome in outcomes:
            if request.kind == "kill" and outcome.is_open:
                work.take_up(outcome.number).halt(_KILL)
                dying.add(outcome.number)
        if dying.intersection(request.trials):
            continue
        if request.kind == "retry":
            lines = _retry(sweep, work, outcomes)
        elif request.kind == "kill":
            lines = list(map(_after_a_kill, outcomes))
        else:
            lines = _effect(sweep, work, request)
        requests.answer(number, "\n".join(lines))
        if lines and work.is_live:
            work.context.say("\n".join(lines))


def _retry(sweep: Sweep, work: Work, outcomes: list[Outcome]) -> list[str]:
    """Reopen these trials and those that go with them, and return the lines of the answer."""
    lines = []
    named = {outcome.number for outcome in outcomes}
    for outcome in outcomes:
        if why := refusal(sweep.trial(outcome.draw), outcome.stage):
            lines.append(why)
            continue
        repeats = sweep.study.tuner_of(outcome).retried_with(outcome)
        for trial in [outcome, *repeats]:
            now = sweep.outcomes[trial.number]
            if now.is_open or now.status == "done" or now.cause == DAMAGED:
                continue
            if why := refusal(sweep.trial(trial.draw), trial.stage):
                lines.append(why)
                continue
            others = set(work.run_again(trial.number)) - named - {trial.number}
            lines += [f"Reopened trial {n}, which shares {trial.stage}." for n in sorted(others)]
            if trial.number not in named:
                lines.append(f"Reopened trial {trial.number}, a repeat of trial {outcome.number}.")
        lines.append(f"Reopened {name_of(outcome.number).lower()} at {outcome.stage}.")
    lines += _warnings_of_running_alone(sweep, outcomes)
    return [*lines, "The driver takes that up." if work.is_live else "Run snakemake."]


def _warnings_of_running_alone(sweep: Sweep, retried: list[Outcome]) -> list[str]:
    stages = sweep.config.stages
    trials = (sweep.trial(outcome.draw).state for outcome in retried)
    counts = Counter(
        running_alone(trial, Start(trial.position.stage, redo=False), stages)
        for trial in trials
        if trial.position.state == "open"
    )
    return [alone.warning(count) for alone, count in counts.items() if alone]


def _after_a_kill(outcome: Outcome) -> str:
    name = name_of(outcome.number)
    if outcome.status == "pruned":
        undo = f"snaketune retry {argument_for(outcome.number)}"
        return f"Killed {name.lower()} in {outcome.stage}. '{undo}' undoes that."
    return f"{name} had ended already: it is {outcome.status}."


def _effect(sweep: Sweep, work: Work, request: Request) -> list[str]:
    """Return the answer to a request that steers the search, such as `pause` or `set`."""
    lines = [effect_of_request(request, sweep.study.is_paused, work.is_live)]
    if request.kind == "pause" and work.is_live:
        lines.append(f"In flight, and going on: {counted(len(work.in_flight), 'trial')}.")
    if "parallel" in request.values and work.slots < sweep.config.search.parallel:
        lines.append(f"The driver's --jobs holds it to {work.slots} at a time.")
    return list(filter(None, lines))

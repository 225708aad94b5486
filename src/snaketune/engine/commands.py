"""Carries out the requests under tune/requests/, and answers each."""

from typing import TYPE_CHECKING

from snaketune.engine.cleaner import refusal
from snaketune.model.records import DAMAGED, Request
from snaketune.policy.outcomes import Outcome
from snaketune.report.phrases import counted, prospect

if TYPE_CHECKING:
    from snaketune.engine.loop import Engine


def obey(engine: "Engine") -> None:
    """A request is answered once it has taken effect, so a new driver does the rest."""
    requests, sweep = engine.sweep.tree.requests, engine.sweep
    if requests.refresh():
        sweep.steer()
        engine.reconsider()
    dying: set[int] = set()
    for number in requests.unanswered:
        request = requests.all[number]
        outcomes = [sweep.outcomes[trial] for trial in request.trials if trial in sweep.outcomes]
        if request.kind == "kill":
            dying.update(outcome.number for outcome in outcomes if engine.kill(outcome.number))
        if dying.intersection(request.trials):
            continue
        lines = _retry(engine, outcomes) if request.kind == "retry" else _effect(engine, request)
        requests.answer(number, "\n".join(lines))
        if lines and engine.is_live:
            engine.context.say("\n".join(lines))


def _retry(engine: "Engine", outcomes: list[Outcome]) -> list[str]:
    lines = []
    for outcome in outcomes:
        if why := refusal(engine.sweep.trial(outcome.draw), outcome.stage):
            lines.append(why)
            continue
        is_open = engine.sweep.outcomes[outcome.number].is_open
        if not is_open and outcome.status != "done" and outcome.cause != DAMAGED:
            others = set(engine.run_again(outcome.number)) - {own.number for own in outcomes}
            lines += [f"Reopened trial {n}, which shares {outcome.stage}." for n in sorted(others)]
        lines.append(f"Reopened trial {outcome.number} at {outcome.stage}.")
    return [*lines, "The driver takes that up." if engine.is_live else "Run snakemake."]


def _effect(engine: "Engine", request: Request) -> list[str]:
    sweep = engine.sweep
    if request.kind == "kill":
        ended = [sweep.outcomes[number] for number in request.trials if number in sweep.outcomes]
        return [
            f"Killed trial {own.number} in {own.stage}. 'snaketune retry {own.number}' undoes that."
            if own.status == "pruned"
            else f"Trial {own.number} had ended already: it is {own.status}."
            for own in ended
        ]
    lines = [prospect(request, sweep.steering.paused, engine.is_live)]
    if request.kind == "pause" and engine.is_live:
        lines.append(f"In flight, and going on: {counted(len(engine.in_flight), 'trial')}.")
    if "parallel" in request.values and engine.slots < sweep.config.search.parallel:
        lines.append(f"The driver's --jobs holds it to {engine.slots} at a time.")
    return list(filter(None, lines))

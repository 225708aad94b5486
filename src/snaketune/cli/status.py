"""`snaketune status`."""

import json
import time
from collections import Counter, defaultdict
from collections.abc import Iterator, Mapping, Sequence
from contextlib import suppress
from itertools import islice
from pathlib import Path

from rich.console import Console
from rich.text import Text

from snaketune.cli.best import leaders
from snaketune.cli.terminal import console, fitting_width, line, show, table
from snaketune.model.records import Holder
from snaketune.model.searching import pruned_by
from snaketune.policy.outcomes import Outcome
from snaketune.policy.position import INTERRUPTED
from snaketune.report.activity import expected_trials, seconds_left
from snaketune.report.driver_job import driver_job_status
from snaketune.report.phrases import (
    brief,
    caveat_on_best,
    counted,
    listed,
    measured,
    shortened,
    tally,
    trials_of,
)
from snaketune.report.running import LiveProgress, read_live_progress
from snaketune.report.table import columns_and_rows
from snaketune.store.records import listing
from snaketune.sweeps.finding import find_sweep
from snaketune.sweeps.view import Reader, View
from snaketune.tuning.steering import origin_of
from snaketune.units import format_duration

_BAR = 30
_BAR_PARTS = {"done": ("#", "green"), "pruned": ("-", "yellow"), "failed": ("x", "red")}
_MOST_GROUPS = 6
_MOST_RUNNING = 12
_MOST_GLANCES = 200
_NOTABLE_SILENCE = 300


def show_status(
    directory: Path, files: Sequence[Path], watch: bool, as_json: bool, top: int
) -> None:
    screen = console()
    readings = _readings(directory, files)
    readings = readings if watch else islice(readings, 1)
    with suppress(KeyboardInterrupt):
        if watch and screen.is_terminal and not screen.is_dumb_terminal and not as_json:
            _redraw(screen, readings, top)
            return
        shown: object = None
        for status in readings:
            view = status.view
            if (state := status.essence) == shown:
                if not status.is_over:
                    continue
            if as_json:
                print(json.dumps(columns_and_rows(view)[1]), flush=True)
            else:
                gap = [] if shown is None else [line()]
                show(screen, gap + status.lines(top, fitting_width(screen)))
            shown = state


def _redraw(screen: Console, readings: Iterator["_Status"], top: int) -> None:
    from rich.live import Live

    with Live(console=screen, auto_refresh=False) as live:
        for status in readings:
            folding = Text("\n", no_wrap=False, overflow="fold")
            live.update(folding.join(status.lines(top, screen.width)), refresh=True)


def _readings(directory: Path, files: Sequence[Path]) -> Iterator["_Status"]:
    config, raw, tree = find_sweep(directory, files)
    reader = None
    known = None
    glances: dict[tuple[int, str], LiveProgress] = {}
    while True:
        began = time.monotonic()
        # Asked first, so that a driver that ends meanwhile is not taken for a killed one.
        driver = tree.driver_lock.holder()
        # Only a new driver or a command reopens a trial, or changes the config.
        if (
            now := (driver and driver.key, len(listing(tree.requests.folder)))
        ) != known or not reader:
            config, raw, tree = find_sweep(directory, files) if reader else (config, raw, tree)
            reader = Reader(config, raw, tree)
            known = now
        view = reader.view()
        running = {(o.number, o.stage): o for o in view.outcomes if o.status == "running"}
        # The two that have waited longest are looked at again, and so go to the end.
        glances = {key: glances[key] for key in [k for k in glances if k in running][2:]}
        for key in [key for key in running if key not in glances][:_MOST_GLANCES]:
            glances[key] = read_live_progress(view, running[key])
        driver = driver or (tree.driver_lock.holder() if tree.driver_lock.has_beaten() else None)
        yield (status := _Status(view, driver, glances))
        if status.is_over:
            return
        # Seldom for a large or a slow sweep, to spare a login node and its file server.
        ages = [time.time() - o.activity.span.submitted for o in view.outcomes if o.activity]
        slow = min(min(ages, default=0) / 10, 10)
        time.sleep(max(2, slow, len(ages) / 10, 10 * (time.monotonic() - began)))


class _Status:
    def __init__(
        self, view: View, driver: Holder | None, glances: Mapping[tuple[int, str], LiveProgress]
    ) -> None:
        self.view = view
        self._driver = driver
        self._glances = glances
        self._lost = view.lost
        outcomes = view.outcomes
        self._total = max(expected_trials(view) - len(self._lost), len(outcomes), 1)
        self._stop_reason = _why_no_more(view) if len(outcomes) < self._total else None
        self._to_draw = 0 if self._stop_reason else self._total - len(outcomes)
        self._open = [outcome for outcome in outcomes if outcome.is_open]
        self._job, self._job_follows = driver_job_status(view.tree, bool(driver))
        self.is_over = not (driver or self._open or self._to_draw)

    @property
    def essence(self) -> object:
        """What has to change for a pipe to get the screen again."""
        return self.view.steering, [(o.status, o.stage, o.reason) for o in self.view.outcomes]

    def lines(self, top: int, fit: int | None) -> list[Text]:
        view = self.view
        if not view.outcomes and not self._driver:
            start = self._job or "Start the sweep with 'snakemake'."
            return [line(f"{view.config.name}: no trials yet. {start}"), *self._notices()]
        failed = [outcome for outcome in view.outcomes if outcome.status == "failed"]
        waiting = [o for o in self._open if o.status == "pending" or o.reason]
        sections = {
            "By stage": self._by_stage(),
            "Running": self._running(fit),
            "Waiting": _grouped(waiting, [self._why_waiting(o) for o in waiting], fit),
            "Failed (see 'snaketune logs TRIAL')": _grouped(failed, _why_failed(failed), fit),
        }
        if settings := view.ranking.ranked(top):
            objective = view.config.objective[0]
            repeats = view.config.search.repeats
            title = f"Top by {objective.metric} ({objective.mode})"
            title += f", mean ± standard deviation over {repeats} seeds" * (repeats > 1)
            sections[title] = leaders(view, settings, fit)
        lines = [self._progress(), line(self._prospects().strip()), *self._best(), *self._notices()]
        lines += [
            line(f"Trial {n} is left out: {path} is damaged.") for n, path in self._lost.items()
        ]
        for title, body in sections.items():
            lines += [line(), line(title, "bold"), *body] if body else []
        return lines

    def _best(self) -> list[Text]:
        ranking = self.view.ranking
        metric = self.view.config.objective[0].metric
        lines = [line(remark, "yellow") for remark in [caveat_on_best(ranking, metric)] if remark]
        if best := ranking.best:
            last = best.numbers[-1]
            later = sum(not o.is_open for o in self.view.outcomes if o.number > last)
            said = f"Best so far: {trials_of(best)}, {metric} {measured(best, metric)}."
            lines.insert(
                0, line(said + f" {counted(later, 'later trial')} did not beat it." * bool(later))
            )
        return lines

    def _notices(self) -> list[Text]:
        view = self.view
        steering = self.view.steering
        said = ["Paused: no trial is drawn until 'snaketune unpause'."] * steering.paused
        if changes := ", ".join(f"{key}={value}" for key, value in steering.changes.items()):
            said.append(f"Set by command: {changes}.")
        origins = {outcome.draw.origin for outcome in view.outcomes} if steering.added else ()
        if waiting := sum(origin_of(request) not in origins for request in steering.added):
            said.append(f"Added, and not yet started: {counted(waiting, 'setting')}.")
        said += [
            f"Set aside: {k}, where {why}." for k, why in view.tree.notices().set_aside.items()
        ]
        return [line(text, "yellow") for text in said]

    def _running(self, fit: int | None) -> list[Text]:
        """The most silent first."""
        running = [o for o in self._open if o.status == "running" and o.activity]
        glances = {
            o.number: self._glances.get((o.number, o.stage), LiveProgress()) for o in running
        }
        running.sort(key=lambda o: -((glances[o.number].silence or 0) // _NOTABLE_SILENCE))
        wanted = [pruned_by(self.view.config)[0], self.view.config.objective[0].metric]
        rows = [["trial", "stage", "host", "running", "silent", "step", "latest"]]
        for outcome in running[:_MOST_RUNNING]:
            assert outcome.activity
            span = outcome.activity.span
            (values, silence, host) = glances[outcome.number]
            names = [name for name in (*wanted, *values) if name in values and name != "step"]
            rows.append(
                [
                    *(str(outcome.number), outcome.stage, host or span.host or "-"),
                    format_duration(round(span.seconds)),
                    "-" if silence is None else format_duration(round(silence)),
                    brief(values["step"]) if "step" in values else "-",
                    f"{names[0]} {brief(values[names[0]], 5)}" if names else "-",
                ]
            )
        more = [line(f"  and {len(running) - _MOST_RUNNING:,} more")] * (
            len(running) > _MOST_RUNNING
        )
        return [*table(rows, fit=fit), *more] if running else []

    def _progress(self) -> Text:
        outcomes = self.view.outcomes
        counts = Counter(str(outcome.status) for outcome in outcomes)
        text = Text.assemble(line(self.view.config.name, "bold"), " [")
        ended = filled = 0
        for status, (mark, colour) in _BAR_PARTS.items():
            ended += counts[status]
            reached = _BAR * ended // self._total
            text.append(mark * (reached - filled), colour)
            filled = reached
        text.append("." * (_BAR - filled), "dim")
        return text.append(f"] {ended:,}/{self._total:,} ended: {tally(outcomes)}")

    def _prospects(self) -> str:
        stopped = f" No more trials are drawn: {self._stop_reason}." if self._stop_reason else ""
        if not self._driver and all(outcome.status == "failed" for outcome in self.view.outcomes):
            return (
                f"Every trial has failed. Mend the cause, then run 'snaketune retry'. {self._job}"
            )
        if self.is_over:
            return f"The sweep has ended.{stopped}"
        if not self._driver and self._job_follows:
            return f"{self._job}{stopped}"
        if not self._driver:
            running = any(outcome.status == "running" for outcome in self._open)
            jobs = ", though jobs still are" if running else ""
            again = f"Run 'snakemake' again to go on.{stopped}"
            return f"No driver is running{jobs}. {again} {self._job}".strip()
        left = seconds_left(self.view, len(self.view.outcomes) + self._to_draw)
        has_ended = len(self._open) < len(self.view.outcomes)
        estimate = (
            "unknown, since a trial is overdue" if has_ended else "unknown until a trial has ended"
        )
        if left is not None:
            estimate = f"about {format_duration(max(round(left), 1))}"
            if self._to_draw and self.view.config.search.stop.model_dump(exclude_none=True):
                estimate += ", or less under search.stop"
        driver = f"Driver: {self._driver.host}, pid {self._driver.pid}. {self._job}".strip()
        return f"{driver} Time left: {estimate}.{stopped}"

    def _by_stage(self) -> list[Text]:
        outcomes = self.view.outcomes
        here = Counter((outcome.stage, str(outcome.status)) for outcome in outcomes)
        passed = Counter(
            stage
            for outcome in outcomes
            for stage in list(self.view.config.stages.by_name)[: outcome.passed]
            if stage != outcome.stage or outcome.status == "done"
        )
        states = ("pending", "running", "pruned", "failed")
        rows = [["stage", *states, "done"]]
        for stage in self.view.config.stages.by_name:
            counts = [*(here[stage, state] for state in states), passed[stage]]
            rows.append([stage, *(f"{count:,}" for count in counts)])
        return table(rows)

    def _why_waiting(self, outcome: Outcome) -> str:
        reason = outcome.reason or "queued"
        if self._driver or reason == INTERRUPTED:
            return reason if outcome.activity else "not yet submitted"
        if outcome.activity and outcome.activity.in_cluster_queue:
            return f"{reason} (when a driver last looked)"
        return "waiting for a driver"


def _why_no_more(view: View) -> str | None:
    if streak := view.tuner.drawing.failure_streak():
        return f"{len(streak)} in a row have failed. Mend the cause, then run 'snaketune retry'"
    return view.tuner.drawing.why_stop()


def _why_failed(failed: Sequence[Outcome]) -> list[str]:
    """The whole reason where a cause's trials share it, else only the cause."""
    reasons = defaultdict(set)
    for outcome in failed:
        reasons[outcome.stage, outcome.cause].add(outcome.reason)
    return [o.reason if len(reasons[o.stage, o.cause]) == 1 else o.cause for o in failed]


def _grouped(outcomes: Sequence[Outcome], reasons: Sequence[str], fit: int | None) -> list[Text]:
    groups = defaultdict(list)
    for outcome, reason in zip(outcomes, reasons, strict=True):
        groups[outcome.stage, reason].append(outcome.number)
    largest = sorted(groups.items(), key=lambda group: -len(group[1]))
    lines = []
    for (stage, reason), numbers in largest[:_MOST_GROUPS]:
        trials = f"trial{'s' * (len(numbers) > 1)} {listed(numbers, 5)}"
        said = shortened(reason, 2 * fit) if fit else reason
        lines.append(line(f"  {len(numbers):,} in {stage} ({trials}): {said}"))
    if others := sum(len(numbers) for _, numbers in largest[_MOST_GROUPS:]):
        lines.append(line(f"  {others:,} for other reasons, which --json gives"))
    return lines

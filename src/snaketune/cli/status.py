"""`snaketune status`."""

import json
import time
from collections import Counter, defaultdict
from collections.abc import Iterator, Sequence
from contextlib import suppress
from pathlib import Path

from rich.console import Console
from rich.text import Text

from snaketune.cli.best import leaders
from snaketune.cli.terminal import console, fitting_width, line, show, table
from snaketune.policy.outcomes import Outcome
from snaketune.policy.position import INTERRUPTED
from snaketune.policy.stopping import stop_reason
from snaketune.report.activity import expected_trials, seconds_left
from snaketune.report.phrases import listed, shortened, tally
from snaketune.report.table import columns_and_rows
from snaketune.report.view import View, find_sweep
from snaketune.units import format_duration

_BAR = 30
_BAR_PARTS = {"done": ("#", "green"), "pruned": ("-", "yellow"), "failed": ("x", "red")}
_MOST_GROUPS = 6


def show_status(
    directory: Path, files: Sequence[Path], watch: bool, as_json: bool, top: int
) -> None:
    screen = console()
    readings = _readings(directory, files) if watch else iter([_Status(directory, files)])
    with suppress(KeyboardInterrupt):
        if watch and screen.is_terminal and not screen.is_dumb_terminal and not as_json:
            _redraw(screen, readings, top)
            return
        shown: object = None
        for status in readings:
            view = status.view
            if (state := [(o.status, o.stage, o.reason) for o in view.outcomes]) == shown:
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
    while True:
        began = time.monotonic()
        yield (status := _Status(directory, files))
        if status.is_over:
            return
        # A large sweep is read less often, to spare a login node and its file server.
        time.sleep(max(2, 10 * (time.monotonic() - began)))


class _Status:
    def __init__(self, directory: Path, files: Sequence[Path]) -> None:
        config, raw, tree = find_sweep(directory, files)
        # Asked first, so that a driver that ends meanwhile is not taken for a killed one.
        self._driver = tree.driver_lock.holder()
        self.view = view = View.read(config, raw, tree)
        self._lost = view.lost
        self._total = max(expected_trials(self.view) - len(self._lost), len(self.view.outcomes), 1)
        self._stop_reason = None
        if len(self.view.outcomes) < self._total:
            self._stop_reason = stop_reason(config, view.ranking, view.outcomes)
        self._to_draw = 0 if self._stop_reason else self._total - len(self.view.outcomes)
        self._open = [outcome for outcome in self.view.outcomes if outcome.is_open]
        self.is_over = not (self._driver or self._open or self._to_draw)

    def lines(self, top: int, fit: int | None) -> list[Text]:
        view = self.view
        if not view.outcomes and not self._driver:
            return [line(f"{view.config.name}: no trials yet. Start the sweep with 'snakemake'.")]
        failed = [outcome for outcome in view.outcomes if outcome.status == "failed"]
        waiting = [o for o in self._open if o.status == "pending" or o.reason]
        sections = {
            "By stage": self._by_stage(),
            "Waiting": _grouped(waiting, [self._why_waiting(o) for o in waiting], fit),
            "Failed (see 'snaketune logs TRIAL')": _grouped(failed, _why_failed(failed), fit),
        }
        if settings := view.ranking.ranked()[:top]:
            objective, repeats = view.config.objective[0], view.config.search.repeats
            title = f"Top by {objective.metric} ({objective.mode})"
            title += f", mean ± standard deviation over {repeats} seeds" * (repeats > 1)
            sections[title] = leaders(view, settings, fit)
        lines = [self._progress(), line(self._prospects())]
        lines += [
            line(f"Trial {n} is left out: {path} is damaged.") for n, path in self._lost.items()
        ]
        for title, body in sections.items():
            lines += [line(), line(title, "bold"), *body] if body else []
        return lines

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
            return "Every trial has failed. Mend the cause, then run 'snaketune retry'."
        if self.is_over:
            return f"The sweep has ended.{stopped}"
        if not self._driver:
            running = any(outcome.status == "running" for outcome in self._open)
            jobs = ", though jobs still are" if running else ""
            return f"No driver is running{jobs}. Run 'snakemake' again to go on.{stopped}"
        left = seconds_left(self.view, len(self.view.outcomes) + self._to_draw)
        estimate = "unknown until a trial has ended"
        if left is not None:
            estimate = f"about {format_duration(max(round(left), 1))}"
            if self._to_draw and self.view.config.search.stop.model_dump(exclude_none=True):
                estimate += ", or less under search.stop"
        driver = f"Driver: {self._driver.host}, pid {self._driver.pid}."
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

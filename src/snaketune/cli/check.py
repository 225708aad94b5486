"""`snaketune check`."""

import os
from collections.abc import Iterator, Sequence
from pathlib import Path

from rich.text import Text

from snaketune.cli import findings
from snaketune.cli.findings import Finding
from snaketune.cli.sample_commands import command_line
from snaketune.cli.terminal import console, line, show, table
from snaketune.config.load import load
from snaketune.errors import SnaketuneError
from snaketune.model.config import Config
from snaketune.model.resources import Resources
from snaketune.params import flatten
from snaketune.report.phrases import brief, counted, shortened
from snaketune.rules.profiles import read_arguments
from snaketune.sweeps.finding import config_files_of
from snaketune.units import format_duration, format_size

_SAMPLES = 4
_COLOURS = {"ok": "green", "warning": "yellow", "error": "bold red"}


def show_check(
    directory: Path,
    files: Sequence[Path],
    overrides: Sequence[str],
    profile: str | None,
    run: bool = False,
) -> None:
    if not directory.is_dir():
        raise SnaketuneError(f"There is no folder {directory}. Name a project's folder.")
    if directory != Path():
        files = [file.absolute() for file in files]
        profile = os.path.abspath(profile) if profile and os.path.exists(profile) else profile
        os.chdir(directory)
    arguments = read_arguments(profile)
    files = files or arguments.config_files or config_files_of(Path())
    loaded = load(files, overrides or arguments.overrides)
    config = loaded.config
    hints = loaded.hints
    resources = arguments.resources(config)
    screen = console()
    lines = [line(_outline(config, arguments.jobs), "bold"), line()]
    lines += [line("Sample trials", "bold"), *_samples(config), line()]
    lines += [line("Commands of the first", "bold"), *_commands(config), line()]
    lines += [line("Resources for each task", "bold"), *_resources(resources), line()]
    show(screen, [*lines, line("Checks", "bold")])

    found = [Finding("ok", "config", "it is valid")]
    found += [Finding("warning", "config", hint) for hint in hints]
    found += [Finding("warning", "profile", note) for note in arguments.notes(config)]
    found += [*findings.search(config), *findings.folders(config)]
    found += [*findings.sources(config, arguments.jobs), *findings.commands(config)]
    if arguments.can_ask_scheduler:
        found += findings.schedulers(resources)
    else:
        unknown = f"the executor '{arguments.executor}' cannot be asked what it would take"
        found.append(Finding("warning", "profile", unknown))
    _report(found, " Nothing was queued.")
    if run:
        from snaketune.cli.trial_run import try_a_trial

        show(screen, [line(), line("One trial, in a scratch folder", "bold")])
        _report(try_a_trial(loaded, resources), "")
    show(screen, [line(), line("Ready to run." + " Nothing was queued." * (not run))])


def _report(found: Sequence[Finding], remark: str) -> None:
    for level, subject, message in found:
        mark = Text(f"  {level:<7}  ", _COLOURS[level])
        show(console(), [Text.assemble(mark, line(f"{subject}: {message}"))])
    if errors := sum(finding.level == "error" for finding in found):
        raise SnaketuneError(f"{counted(errors, 'problem')} found.{remark}")


def _commands(config: Config) -> Iterator[Text]:
    params = next(iter(findings.sample_trials(config, 1)), {})
    for name, stage in config.stages.by_name.items():
        where = " (in the trial's folder)" * (stage.cwd == "trial")
        for at, text in enumerate(command_line(config, name, params).splitlines()):
            yield line(f"    {text}" if at else f"  {name}{where}: {text}")


def _outline(config: Config, jobs: int | None) -> str:
    search = config.search
    goals = ", ".join(f"{objective.mode} {objective.metric}" for objective in config.objective)
    seeds = f", {search.repeats} seeds a setting" if search.repeats > 1 else ""
    parallel = min(search.parallel, jobs or search.parallel)
    trials = counted(config.total, "trial")
    return f"{config.name}: {goals}; {trials} by {search.algorithm}, {parallel} at a time{seeds}"


def _samples(config: Config) -> list[Text]:
    """A column a trial, since a space may have more parameters than a terminal has room for."""
    samples = [flatten(params) for params in findings.sample_trials(config, _SAMPLES)]
    rows = [
        [name, *(shortened(brief(own[name]), 24) if name in own else "-" for own in samples)]
        for name in dict.fromkeys(name for own in samples for name in own)
    ]
    return table(rows, header=False)


def _resources(resources: dict[str, Resources]) -> list[Text]:
    described = [_describe(needs) for needs in resources.values()]
    keys = dict.fromkeys(key for own in described for key in own)
    rows = [[key, *(own.get(key, "-") for own in described)] for key in keys]
    return table([["", *resources], *rows])


def _describe(needs: Resources) -> dict[str, str]:
    described = {"backend": needs.backend, "cpus": str(needs.cpus), "gpus": f"{needs.gpus:g}"}
    for key in ("mem", "max_mem"):
        if size := getattr(needs, key):
            described[key] = format_size(size)
    for key in ("timeout", "walltime", "queue_timeout"):
        if seconds := getattr(needs, key):
            described[key] = format_duration(seconds)
    if needs.warn_signal:
        described["warn_signal"] = "{}@{:g}".format(*needs.warn_signal)
    return {**described, **needs.site}

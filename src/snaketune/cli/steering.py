"""The commands that steer a sweep: kill, retry, pause, unpause, add and set."""

from collections.abc import Mapping
from contextlib import suppress
from pathlib import Path
from typing import TYPE_CHECKING, Annotated, Any

import typer

from snaketune.cli.options import ConfigFiles, Directory, Only, say
from snaketune.errors import BadKey, SnaketuneError, alternatives, dotted
from snaketune.model.phases import name_of
from snaketune.model.records import Request

if TYPE_CHECKING:
    from snaketune.sweeps.view import View


def kill(
    trials: Annotated[
        list[str], typer.Argument(metavar="TRIAL...", help="Numbers or hash prefixes.")
    ],
    only: Only = None,
    directory: Directory = Path(),
    configfile: ConfigFiles = None,
) -> None:
    """End these trials as pruned. 'snaketune retry TRIAL' undoes it."""
    view = _view(directory, configfile, only)
    outcomes = [view.find(name) for name in trials]
    for outcome in outcomes:
        if not outcome.is_open:
            name = name_of(outcome.number)
            raise SnaketuneError(f"{name} is {outcome.status}. Name an open one.")
    _send(view, Request("kill", sorted({outcome.number for outcome in outcomes})))


def retry(
    trials: Annotated[
        list[str] | None,
        typer.Argument(metavar="[TRIAL]...", help="Numbers or hash prefixes. Default: all failed."),
    ] = None,
    only: Only = None,
    directory: Directory = Path(),
    configfile: ConfigFiles = None,
) -> None:
    """Reopen failed or pruned trials at the stage where they ended."""
    from snaketune.sweeps.cleaning import refusal

    view = _view(directory, configfile, only)
    outcomes = [view.find(name) for name in trials or ()]
    for outcome in outcomes:
        if outcome.status not in ("failed", "pruned"):
            raise SnaketuneError(
                f"{name_of(outcome.number)} is {outcome.status}, and only a failed or pruned one "
                "can be retried. To run a finished stage again, delete its training_done or "
                "results."
            )
        if why := refusal(view.trial(outcome), outcome.stage):
            raise SnaketuneError(why)
    if not outcomes:
        outcomes = [outcome for outcome in view.with_final if outcome.status == "failed"]
    if outcomes:
        _send(view, Request("retry", sorted({outcome.number for outcome in outcomes})))
    else:
        say("No trial has failed.")


def pause(only: Only = None, directory: Directory = Path(), configfile: ConfigFiles = None) -> None:
    """Draw no more trials for now. Those in flight go on."""
    view = _view(directory, configfile, only)
    _send(view, Request("pause", only=_patterns(view, only)))


def unpause(
    only: Only = None, directory: Directory = Path(), configfile: ConfigFiles = None
) -> None:
    """Draw trials again."""
    view = _view(directory, configfile, only)
    _send(view, Request("unpause", only=_patterns(view, only)))


def add(
    values: Annotated[list[str], typer.Argument(metavar="NAME=VALUE...", help="Like lr=3e-4.")],
    only: Only = None,
    directory: Directory = Path(),
    configfile: ConfigFiles = None,
) -> None:
    """Run this setting next, on top of search.trials. Missing parameters are drawn.

    In a study, it is added to each search that can take it.
    """
    from snaketune.model.config import about

    view = _view(directory, configfile, only)
    given = _pairs(values)
    refusals = [(search.config, _why_not_added(search, given)) for search in view.searches]
    takers = [search.values for search, why in refusals if not why]
    if not takers:
        # The search whose values were named has the reason that the user needs.
        search, why = max(refusals, key=lambda pair: len(_in_common(pair[0].values, given)))
        raise SnaketuneError(about(search, str(why)))
    if len(takers) < len(refusals):
        say(f"{len(takers)} of the {len(refusals)} searches can take that setting.")
    _send(view, Request("add", values=given, only=list(filter(None, takers))))


def _why_not_added(search: "View", given: dict[str, Any]) -> str | None:
    from snaketune.model.searching import new_proposer

    proposer = new_proposer(search.config)
    try:
        if not proposer.complete("add", given):
            return "search.skip or search.require rules that setting out."
    except BadKey as error:
        return f"{dotted(error.path)}: {error}"
    # Asked again once it knows the trials so far, it refuses only a duplicate.
    for setting in search.ranking.settings:
        if not setting.is_seedless:
            proposer.tell(setting.params, "")
    if not proposer.complete("add", given):
        return "That setting is a trial already. See 'snaketune status --json'."
    return None


def _in_common(values: Mapping[str, Any], given: Mapping[str, Any]) -> list[str]:
    return [name for name, value in values.items() if given.get(name) == value]


def set_(
    values: Annotated[
        list[str], typer.Argument(metavar="KEY=VALUE...", help="parallel, trials or stop.KEY.")
    ],
    only: Only = None,
    directory: Directory = Path(),
    configfile: ConfigFiles = None,
) -> None:
    """Change parallel, trials or a stopping rule, until the config's own value changes."""
    from snaketune.config import load
    from snaketune.model.search import Stop
    from snaketune.prepare.one_at_a_time import refuse_side_by_side
    from snaketune.sweeps.finding import config_files_of, project_of
    from snaketune.tuning.steering import changed, own_value

    view = _view(directory, configfile, only)
    given = {key.removeprefix("search."): value for key, value in _pairs(values).items()}
    known = ["parallel", "trials", *(f"stop.{key}" for key in Stop.model_fields)]
    for key in given:
        if key not in known:
            raise SnaketuneError(f"'{key}' cannot be set while it runs. {alternatives(key, known)}")
    if only and "parallel" in given:
        raise SnaketuneError("All searches share 'parallel'. Set it without --only.")
    before = load.validate(changed(view.raw_config, view.steering.changes), {})
    after = load.validate(changed(view.raw_config, {**view.steering.changes, **given}), {(): "set"})
    trials = ((outcome.draw, view.folder(outcome)) for outcome in view.outcomes)
    refuse_side_by_side(before, after, trials, project_of(directory, view.config, view.tree))
    # A change holds until the config's own value changes, so the request records today's values.
    configs = [view.raw_config]
    with suppress(SnaketuneError):  # an edit that no driver has seen is older than this command
        files = configfile or config_files_of(directory) or [directory / load.DEFAULT_FILE]
        configs.append(load.read(files).data)
    bases = {key: [own_value(raw, key) for raw in configs] for key in given}
    _send(view, Request("set", values=given, bases=bases, only=_patterns(view, only)))


def _pairs(words: list[str]) -> dict[str, Any]:
    """Parse words of the form NAME=VALUE, each value as YAML."""
    from snaketune.config.yaml12 import read_text

    pairs = {}
    for word in words:
        name, equals, text = word.partition("=")
        if not equals or not text or name in pairs:
            raise SnaketuneError(f"Give '{name}' one value, as in {name}=VALUE.")
        pairs[name] = read_text(text, name)[0]
    return pairs


def _view(directory: Path, files: list[Path] | None, only: list[str] | None) -> "View":
    from snaketune.sweeps.view import open_view

    return open_view(directory, files or (), only or ())


def _patterns(view: "View", only: list[str] | None) -> list[Mapping[str, Any]]:
    from snaketune.sweeps.only import patterns_of

    return patterns_of(only or (), view.study.config)


def _send(view: "View", request: Request) -> None:
    from snaketune.driver.lifecycle import send

    for line in send(view, request, say).split("\n"):
        say(line)

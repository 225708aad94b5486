"""Whether trials must run one at a time, because they would read each other's numbers."""

import os
from collections.abc import Iterable

from snaketune.errors import SnaketuneError
from snaketune.model.config import Config
from snaketune.model.records import Draw
from snaketune.model.source_kinds import UNSHARE
from snaketune.model.sources import Source
from snaketune.model.stages import Stage
from snaketune.store.folder import TrialFolder
from snaketune.store.source_files import find


def refuse_side_by_side(
    before: Config, after: Config, trials: Iterable[tuple[Draw, TrialFolder]], project: str
) -> None:
    """Refuse a change that would put a second trial beside one that must run alone."""
    ran_alone = before.slots <= 1
    would_overlap = after.slots > 1
    if ran_alone and would_overlap and (why := why_must_run_alone(after, trials, project)):
        raise SnaketuneError(f"The trials must run one at a time, so nothing was set. {why}")


def why_must_run_alone(
    config: Config, trials: Iterable[tuple[Draw, TrialFolder]], project: str
) -> str | None:
    """Return why this config's trials cannot run side by side, with the fix.

    A relative path may mean the trial's folder or the project's. It counts as the project's
    unless one of `trials` has that file in its own. With `cwd: trial`, the project must have it.
    """
    trials = list(trials)
    for name, stage in config.stages.by_name.items():
        for key, source in stage.sources.items():
            if not _has_one_path_for_all(config, source):
                continue
            where = f"stages.{name}.{key}.{source.kind}"
            problem = f"{where}: the trials in flight would all write to {source.path}"
            if is_elsewhere(source):
                return f"{problem}. {UNSHARE}"
            if any(_is_under(folder.path, source, draw) for draw, folder in trials):
                continue
            if stage.cwd != "trial":
                path = f"{{trial_dir}}/{source.path}"
                return f"{problem}. {UNSHARE} If it writes there already, give the path as {path}."
            if any(_is_under(project, source, draw) for draw, _ in trials[:1]):
                return f"{problem} in the project. Have the script write it in {{trial_dir}}."
    return None


def must_run_alone(config: Config, stage: Stage, draw: Draw, project: str) -> bool:
    """Return whether a trial beside this stage's job might write where its numbers are read."""
    return any(
        is_elsewhere(source) or stage.cwd != "trial" or _is_under(project, source, draw)
        for source in stage.sources.values()
        if _has_one_path_for_all(config, source)
    )


def is_elsewhere(source: Source) -> bool:
    """Return whether the path is sure to lead out of the trial's folder."""
    path = os.path.normpath(source.path.replace("{trial_dir}", "."))
    return path.startswith(("/", "~", "../", "{project_dir}"))


def _has_one_path_for_all(config: Config, source: Source) -> bool:
    return bool(source.path) and not config.is_per_trial(source)


def _is_under(folder: str, source: Source, draw: Draw) -> bool:
    return any(find(folder, source.for_job(draw)[source.kind]))

"""What a stage with `transfer` takes along, and what in a config cannot work with it."""

import os
import re
from collections.abc import Mapping

from snaketune.errors import SnaketuneError
from snaketune.model import placeholders
from snaketune.model.config import Config, Snapshot
from snaketune.model.resources import Resources
from snaketune.model.stages import Stage
from snaketune.model.travel import ROOT_MARK, Code, is_from_elsewhere, is_url, name_of_input
from snaketune.params import flatten
from snaketune.prepare.environments import CONDA_STAYS_BEHIND
from snaketune.prepare.scripts import ScriptFolders
from snaketune.store.folder import TrialFolder
from snaketune.store.stages import StoredStages


def on_the_node(folder: TrialFolder, workdir: str) -> ScriptFolders:
    """Return the paths for a script whose node is not yet known."""
    return ScriptFolders(
        ROOT_MARK + folder.real_path,
        ROOT_MARK + os.path.realpath(workdir),
        travels=True,
    )


def code_of(config: Config, spec: Stage, workdir: str, tune: str, image: str) -> Code:
    """Return which files of the project the stage needs. Without a `snapshot`, that is all."""
    chosen = config.snapshot or Snapshot.model_validate({})
    return Code(
        project=os.getcwd(),
        workdir=os.path.realpath(workdir),
        store=f"{tune}/transfer",
        paths=chosen.paths,
        ignore=chosen.ignore,
        outputs=[os.path.realpath(tune), os.path.realpath(config.results_dir)],
        inputs=[path for path in spec.input if not is_url(path)],
        image=image,
    )


def best_dir_of(config: Config, spec: Stage, trial: StoredStages) -> str:
    """Return the best trial's folder, if this is a stage of `final` that names it."""
    if not config.is_final or not any(placeholders.BEST_DIR in text for text in _texts_of(spec)):
        return ""
    return os.path.normpath(f"{trial.folder.real_path}/../../trials/{trial.draw.hash}")


def refuse_what_cannot_travel(config: Config, resources: Mapping[str, Resources]) -> None:
    """Raise if a stage needs `transfer` and lacks it, or has it and cannot work with it."""
    for name, spec in config.all_stages.items():
        needs = resources[name]
        travels = not needs.capabilities.shares_files
        if problem := _why_not_with_transfer(spec, needs) if travels else _why_not_without(spec):
            raise SnaketuneError(f"The {name} stage cannot run: {problem}.")


def _why_not_without(spec: Stage) -> str | None:
    if url := next(filter(is_url, spec.input), None):
        fix = "Set 'transfer: true' in an HTCondor profile, or download it and name the file"
        return f"only a pool can fetch its input {url}. {fix}"
    return None


def _why_not_with_transfer(spec: Stage, needs: Resources) -> str | None:
    if spec.conda:
        return CONDA_STAYS_BEHIND
    if needs.checkpoint_interval and not needs.time_limit:
        risk = "a script that does not resume would start again for ever"
        return f"with 'checkpoint_interval', {risk}. Give the stage a 'timeout'"
    if 0 < (needs.checkpoint_interval or 0) <= (needs.silence_timeout or 0):
        fix = "Make it shorter than 'checkpoint_interval'"
        return f"its 'silence_timeout' would never pass, since it begins anew at each start. {fix}"
    project = re.compile(rf"(?<![\w.:/-]){re.escape(os.getcwd())}(?![\w.-])")
    if any(map(project.search, _texts_of(spec))):
        fix = "Write {project_dir} in its place"
        return f"it names {os.getcwd()}, which with 'transfer' is not on its node. {fix}"
    return _why_no_transfer_of(spec)


def _why_no_transfer_of(spec: Stage) -> str | None:
    """Return why HTCondor could not bring the stage's inputs to its node."""
    for url in [*spec.input, spec.container or ""]:
        if is_url(url) and re.search(r'[\s,"]', url):
            return f"HTCondor cannot take the URL {url}. Write a space as %20, and a comma as %2C"
    return _why_inputs_collide(spec)


def _why_inputs_collide(spec: Stage) -> str | None:
    """Return which input from elsewhere would take the place of another, or of a file here."""
    project = os.getcwd()
    fix = "Rename one, or name a link to it in the project's folder"
    places = {path: name_of_input(path, project).partition("/")[0] for path in spec.input}
    for path in (path for path in spec.input if is_from_elsewhere(path, project)):
        for other, place in places.items():
            if place == places[path] and os.path.realpath(other) != os.path.realpath(path):
                return f"its inputs {path} and {other} would both arrive as {place}. {fix}"
        name = places[path]
        is_another = os.path.exists(name) and os.path.realpath(name) != os.path.realpath(path)
        if is_another and not is_url(path):  # the project may well have a copy of a URL's file
            return f"its input {path} would arrive in the place of the project's {name}. {fix}"
    return None


def _texts_of(spec: Stage) -> list[str]:
    """Return the texts in which the user can name a path."""
    return [spec.setup, spec.command or "", *map(str, flatten(spec.extra_params).values())]

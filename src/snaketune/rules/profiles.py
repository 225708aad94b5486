"""Reads a profile by Snakemake's own parser, so that `check` sees what a run would."""

import io
import warnings
from collections.abc import Sequence
from contextlib import redirect_stderr
from pathlib import Path
from typing import NamedTuple

from snaketune.config.profile import Profile
from snaketune.errors import SnaketuneError, alternatives
from snaketune.model.config import Config
from snaketune.model.resources import Resources
from snaketune.rules.scratch import job_resources

_OWN_EXECUTORS = ("local", "snaketune")
_OFFICIAL_PLUGINS = ("slurm", "htcondor")


class Arguments(NamedTuple):
    """What `snakemake --profile NAME` would start with."""

    profile: Profile
    executor: str
    jobs: int | None
    config_files: list[Path]
    overrides: list[str]

    @property
    def can_ask_scheduler(self) -> bool:
        return self.executor in (*_OWN_EXECUTORS, *_OFFICIAL_PLUGINS)

    def resources(self, config: Config) -> dict[str, Resources]:
        if self.executor in _OWN_EXECUTORS:
            stages = config.stages.by_name
            return {name: self.profile.for_rule(name, spec.needs) for name, spec in stages.items()}
        where = {"backend": self.executor} if self.executor in _OFFICIAL_PLUGINS else {}
        return {
            stage: self.profile.for_rule(stage, {}, {**job_resources(config, stage), **where})
            for stage in config.stages.by_name
        }


def read_arguments(name: str | None, more: Sequence[str] = ()) -> Arguments:
    said = io.StringIO()
    with warnings.catch_warnings(action="ignore"), redirect_stderr(said):
        from snakemake.cli import get_profile_dir, parse_args
        from snakemake.settings.types import ResourceSettings

        from snaketune.rules import internals

        if name and name != "none" and not get_profile_dir(name):
            known = [str(path.parent) for path in sorted(Path("profiles").glob("*/*.yaml"))]
            fix = alternatives(f"profiles/{name}", known) if known else "Give its folder's path."
            raise SnaketuneError(f"There is no profile {name!r}. {fix}")
        try:
            _, args = parse_args([*(["--profile", name] if name else []), *more])
            settings = ResourceSettings(
                default_resources=args.default_resources,
                overwrite_resources=args.set_resources,
                overwrite_threads=args.set_threads,
            )
            profile = internals.profile(settings)
        except (Exception, SystemExit) as error:
            # argparse prints its usage, then the fault, and exits.
            words = (
                said.getvalue().rpartition("error: ")[2] if isinstance(error, SystemExit) else ""
            )
            fault = " ".join((words or str(error)).split())
            raise SnaketuneError(f"Snakemake cannot read the profile. Mend this: {fault}") from None
    jobs = int(args.jobs) if str(args.jobs).isdigit() else None
    files = [Path(file) for file in args.configfile or ()]
    return Arguments(profile, args.executor or "local", jobs, files, list(args.config or ()))

"""Makes sense of a profile that was written for one of Snakemake's official executor plugins."""

from collections.abc import Collection, Iterator, Mapping
from typing import Any

from snaketune.config.profile import KNOWN_KEYS, Profile, is_unset, scheduler_of
from snaketune.errors import SnaketuneError

_NO_EFFECT = "has no effect on the stages"
# By Snakemake's name for the option: what to use in its place.
_OPTIONS = {
    "retries": "Use the stage's 'retries'",
    "precommand": "Use the stage's 'setup'",
    "jobscript": "Use the stage's 'setup'",
    "latency_wait": "Use the config's 'file_timeout'",
    "groups": "Each stage is a job of its own",
    "jobname": "Jobs are named after the config's 'name'",
    "slurm_jobname_prefix": "Jobs are named after the config's 'name'",
    "slurm_partition_config": "Set 'slurm_partition' for each rule",
    "slurm_logdir": "The logs are in each trial's folder",
    "htcondor_jobdir": "The logs are in each trial's folder",
    "htcondor_held_timeout": "Use the resource 'hold_grace'",
}
_RESOURCES = {
    "mpi": "The command runs once, so have it call srun or mpirun",
    "tmpdir": "Export TMPDIR in the stage's 'setup'",
    "time": "Write 'runtime' or 'walltime'",
    "container_image": "Use the stage's 'container'",
    "job_wrapper": "Use the stage's 'setup'",
    "environment": "Use the stage's 'setup'",
}
_AS_RESOURCES = {"slurm_qos": "slurm_qos", "slurm_reservation": "reservation"}
_AS_EXTRAS = {
    "slurm_requeue": "--requeue",
    "slurm_no_requeue": "--no-requeue",
    "slurm_exclude_failed_nodes": "--exclude={}",
}
_NEEDS_NOTHING = ("slurm_no_account",)
# Options and resources that name no scheduler, and that only a cluster has a use for.
_FOR_A_CLUSTER = (
    *("runtime", "walltime", "time", "mem_mb", "mem_mib", "disk_mb", "mpi", "latency_wait"),
    *("local_cores", "jobname", "jobscript", "precommand", "groups", "max_jobs_per_second"),
    *("max_status_checks_per_second", "seconds_between_status_checks"),
)


def adopted(profile: Profile, options: Mapping[str, Any], schedulers: Collection[str]) -> Profile:
    """Return the profile as `executor: snaketune` takes it, with its backend worked out.

    `options` are those of Snakemake that differ from their defaults, and `schedulers` those that
    this host can submit to.
    """
    if generic := next((name for name in options if name.startswith("cluster_")), None):
        raise SnaketuneError(
            f"The profile's {generic.replace('_', '-')}: snaketune submits jobs itself. Remove the "
            "cluster-* keys, and give 'backend' and the site's options under default-resources."
        )
    defaults = {key: options[name] for name, key in _AS_RESOURCES.items() if name in options}
    extras = [flag.format(options[name]) for name, flag in _AS_EXTRAS.items() if name in options]
    profile = profile._replace(defaults={**defaults, **profile.defaults}, extras=extras)
    if "backend" in profile.defaults:
        return profile
    named = {str(keys.get("backend", "local")).lower() for keys in profile.by_rule.values()}
    if named - {"local"}:  # it chooses rule by rule
        by_rule = {rule: _with_backend(keys, keys) for rule, keys in profile.by_rule.items()}
        return profile._replace(by_rule=by_rule)
    keys: dict[str, Any] = {}
    for section in (profile.defaults, *profile.by_rule.values(), options):
        keys.update(section)
    defaults = _with_backend(profile.defaults, keys)
    is_meant_for_here = "must_have_gpu" in keys or "profile" not in options
    if "backend" not in defaults and schedulers and not is_meant_for_here:
        profile_warning = (
            "The profile does not say where jobs run, so they would all run on this host. Add "
            f"'backend: {next(iter(schedulers))}' under default-resources, or 'backend: local'."
        )
        if any(key in keys for key in _FOR_A_CLUSTER):
            raise SnaketuneError(profile_warning)
        return profile._replace(profile_warning=profile_warning.replace("would all", "all"))
    return profile._replace(defaults=defaults, is_site_profile="backend" in defaults)


def _with_backend(keys: Mapping[str, Any], evidence: Mapping[str, Any]) -> dict[str, Any]:
    """Return `keys` with the backend that the keys of `evidence` are meant for, if any."""
    meant = {scheduler_of(key): key for key, value in evidence.items() if not is_unset(value)}
    meant.pop("", None)
    if len(meant) > 1 and "backend" not in keys:
        raise SnaketuneError(
            f"The profile has {' and '.join(meant.values())}, which are for two schedulers. "
            "Add 'backend: slurm' or 'backend: htcondor' under default-resources."
        )
    return {"backend": next(iter(meant)), **keys} if meant else dict(keys)


def notes(profile: Profile, options: Mapping[str, Any], stages: Collection[str]) -> Iterator[str]:
    """Yield a note for each key that is not honoured, or that is lacking."""
    if profile.profile_warning:
        yield profile.profile_warning
    for name in options:
        if name in _OPTIONS or name.startswith(("slurm_", "htcondor_")):
            if name not in (*_AS_RESOURCES, *_AS_EXTRAS, *_NEEDS_NOTHING):
                yield _note(name.replace("_", "-"), _NO_EFFECT, _OPTIONS.get(name))
    given = {**profile.defaults}
    for stage in stages:
        given.update(profile.by_rule.get(stage, {}))
    for key, value in given.items():
        if key not in KNOWN_KEYS and not key.startswith(("classad_", "htcondor_submit_")):
            if key not in options.get("resources", ()) and not is_unset(value):
                yield _note(key, _NO_EFFECT, _RESOURCES.get(key))
        elif "attempt" in str(value):
            instead = "A retry after running out of memory doubles 'mem', up to 'max_mem'"
            yield _note(key, "is worked out once, for attempt 1", instead if "mem" in key else None)


def _note(key: str, fact: str, instead: str | None) -> str:
    return f"The profile's '{key}' {fact}." + (f" {instead}." if instead else "")

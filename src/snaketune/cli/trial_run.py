"""`snaketune check --run`: one trial in a scratch folder, and what was read from it."""

import os
import shutil
import signal
import tempfile
from collections.abc import Iterator, Mapping
from dataclasses import replace
from itertools import islice

from snaketune.backends.local import LocalBackend
from snaketune.backends.registry import all_backends
from snaketune.cli.findings import Finding
from snaketune.config.load import Loaded, from_mapping
from snaketune.driver.lifecycle import cancel_jobs
from snaketune.engine.loop import Engine
from snaketune.errors import SnaketuneError
from snaketune.model.config import Config
from snaketune.model.resources import Resources
from snaketune.model.searching import pruned_by
from snaketune.policy.outcomes import Outcome
from snaketune.prepare.environments import Builder
from snaketune.report.phrases import brief, counted
from snaketune.stderr import say
from snaketune.store.curves import Curve, latest_job, reader_of
from snaketune.store.source_files import why_shared
from snaketune.store.tree import Tree
from snaketune.sweeps.load_sweep import open_sweep
from snaketune.sweeps.sweep import Sweep

_PARENT = ".snakemake"  # in the project, since a cluster's nodes must see it
_MOST_FILES = 20_000
_MOST_NAMES = 12


def try_a_trial(loaded: Loaded, resources: Mapping[str, Resources]) -> list[Finding]:
    """Its folder is kept unless all is well."""
    config = loaded.config
    needed = (path for stage in config.stages.by_name.values() for path in stage.input)
    if missing := [path for path in needed if not os.path.exists(path)]:
        raise SnaketuneError(f"A stage needs {missing[0]}. Make it first: snakemake {missing[0]}")
    os.makedirs(_PARENT, exist_ok=True)
    tree = Tree(tempfile.mkdtemp(prefix="check-", dir=_PARENT))
    before = _project_files(config)
    sweep = _run(loaded, tree, resources)
    outcome = next(iter(sweep.outcomes.values()), None)
    if outcome is None:
        raise SnaketuneError("No setting could be drawn. Look at search.skip and search.require.")
    found = [*_progress(config, tree, outcome), *_results(outcome)]
    changed = [name for name, stamp in _project_files(config).items() if before.get(name) != stamp]
    if changed and min(config.search.parallel, config.total) > 1:
        names = ", ".join(sorted(changed)[:5]) + ", ..." * (len(changed) > 5)
        fix = "Unless it is a cache, use 'cwd: trial', or pass the script {trial_dir}."
        problem = f"it wrote {names} in the project, where trials would overwrite each other's."
        found.append(Finding("warning", "trial", f"{problem} {fix}"))
    if all(finding.level == "ok" for finding in found):
        shutil.rmtree(tree.path, ignore_errors=True)
    else:
        found.append(
            Finding("ok", "trial", f"its files are in {tree.folder(outcome.draw.hash).path}")
        )
    return found


def _run(loaded: Loaded, tree: Tree, resources: Mapping[str, Resources]) -> Sweep:
    stages = loaded.config.stages.by_name
    environments = {
        name: Builder(say).build(own.conda, own.container, bool(resources[name].gpus), tree.path)
        for name, own in stages.items()
        if own.conda or own.container
    }
    # With no other trial to compare it to, nothing could be pruned.
    search = {**loaded.raw["search"], "trials": 1, "parallel": 1, "prune": None, "stop": None}
    one = from_mapping({**loaded.raw, "search": search, "tune_dir": tree.path, "clean": None})
    tree.create()
    sweep, _ = open_sweep(one, tree)
    engine = Engine(sweep, all_backends(LocalBackend()), tell_of_schedulers=say)
    context = replace(engine.context, resources=resources, stages=list(stages))
    context = replace(context, workdir=os.path.realpath("."), environments=environments)
    engine.begin(context, [], draw=True)
    signal.signal(signal.SIGTERM, signal.default_int_handler)
    try:
        engine.run(
            until=lambda: engine.is_idle or any(not o.is_open for o in sweep.outcomes.values())
        )
    finally:
        cancel_jobs(engine)
    return sweep


def _progress(config: Config, tree: Tree, outcome: Outcome) -> Iterator[Finding]:
    folder = tree.folder(outcome.draw.hash)
    for place, (name, spec) in enumerate(config.stages.by_name.items()):
        job = latest_job(folder, name)[0]
        if job and min(config.search.parallel, config.total) > 1:
            beside_others = job._replace(folders=job.folders._replace(shares_project=True))
            if shared := why_shared(folder, beside_others):
                yield Finding("error", name, shared)
        is_training = name == config.stages.training
        if place > outcome.passed or not ("progress" in spec.sources or is_training):
            continue
        reader = reader_of(folder, spec, outcome.draw)
        if curve := reader.update(final=True):
            yield from (Finding("ok", f"{name} progress", line) for line in _described(curve))
        wanted = [pruned_by(config)[0]] if config.search.prune and is_training else []
        if (wanted or "progress" in spec.sources) and place < outcome.passed:
            if complaint := reader.complaint(wanted):
                yield Finding("error", f"{name} progress", complaint)


def _described(curve: Curve) -> Iterator[str]:
    names = dict.fromkeys(name for _, values in curve for name in values)
    for name in islice(names, _MOST_NAMES):
        points = [(step, values[name]) for step, values in curve if name in values]
        ends = (f"{brief(v)} at step {brief(s)}" for s, v in dict([points[0], points[-1]]).items())
        yield f"{name} has {counted(len(points), 'value')}: {' to '.join(ends)}"


def _results(outcome: Outcome) -> Iterator[Finding]:
    if outcome.metrics:
        pairs = [f"{name} {brief(value)}" for name, value in outcome.metrics.items()]
        yield Finding("ok", "results", ", ".join(pairs[:30]) + ", ..." * (len(pairs) > 30))
    if outcome.status == "pruned":
        yield Finding("warning", outcome.stage, f"it was not run: {outcome.reason}")
    elif outcome.status != "done":
        yield Finding("error", outcome.stage, f"it failed: {outcome.reason}")


def _project_files(config: Config) -> dict[str, int]:
    skipped = {os.path.normpath(os.path.relpath(p)) for p in (config.tune_dir, config.results_dir)}
    found: dict[str, int] = {}
    for parent, folders, names in os.walk("."):
        if len(found) > _MOST_FILES:
            break
        folders[:] = sorted(
            name
            for name in folders
            if name[0] != "." and name != "__pycache__"
            if os.path.normpath(f"{parent}/{name}") not in skipped
            if not os.path.exists(f"{parent}/{name}/pyvenv.cfg")
        )
        for name in names if len(names) < _MOST_FILES / 10 else ():  # or it holds a data set
            try:
                status = os.lstat(path := os.path.normpath(f"{parent}/{name}"))
            except FileNotFoundError:
                continue
            if not _is_our_output(status):
                found[path] = status.st_mtime_ns
    return found


def _is_our_output(status: os.stat_result) -> bool:
    return any(os.path.samestat(status, os.fstat(descriptor)) for descriptor in (1, 2))

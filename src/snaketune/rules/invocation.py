"""One invocation of Snakemake, with all the sweeps that its Snakefile holds."""

import atexit
import gc
import logging
import os
from collections.abc import Callable, Mapping
from functools import cached_property
from pathlib import Path
from typing import Any

from snaketune.backends.local import LocalBackend
from snaketune.config import load
from snaketune.driver.driver import Driver
from snaketune.errors import SnaketuneError, exiting_on_error
from snaketune.params import params_hash
from snaketune.rules import directives, internals, profiles, scratch
from snaketune.rules.signals import Signals
from snaketune.rules.sweep_jobs import Explained, SweepJobs
from snaketune.stderr import say


class Invocation:
    @classmethod
    def of(cls, workflow: Any) -> "Invocation":
        if not hasattr(workflow, "snaketune"):
            workflow.snaketune = cls(workflow)
        return workflow.snaketune  # type: ignore[no-any-return]

    def __init__(self, workflow: Any) -> None:
        self.workflow = workflow
        self.sweeps: dict[str, SweepJobs] = {}
        self.is_live = self.is_touch = self.is_report = self.has_own_executor = False
        self._our_rules: set[str] = set()
        self._is_alone = False
        self._banner: list[logging.LogRecord] | None = []
        """Snakemake's first lines, held back until it is known whether they are of any use."""
        self._signals: Signals | None = None
        self._slurm_conf = os.environ.get("SLURM_CONF")
        internals.hook(workflow, parsed=self._parsed, dag=self._build_dag)
        internals.hook(workflow, run=self._execute, report=self._create_report)

    @property
    def config_sources(self) -> tuple[list[Path], list[str]]:
        """The files of --configfile and the words of --config, which we read as YAML 1.2."""
        settings = self.workflow.config_settings
        here = Path.cwd()
        files = [f.relative_to(here) if f.is_relative_to(here) else f for f in settings.configfiles]
        return files, list(settings.config_args or [])

    @property
    def drivers(self) -> list[Driver]:
        return [sweep.driver for sweep in self.sweeps.values() if sweep.driver]

    def sweep(self, given: Mapping[str, Any] | None) -> SweepJobs:
        """A module's file is read again for each `use rule`, and means the same sweep."""
        with exiting_on_error():
            loaded = load.load(*self.config_sources) if given is None else load.from_mapping(given)
            moved = {
                key: path
                for key in ("tune_dir", "results_dir")
                if (path := internals.with_prefix(self.workflow, getattr(loaded.config, key)))
                != getattr(loaded.config, key)
            }
            if moved:
                origin = loaded.origin
                loaded = load.from_mapping({**loaded.raw, **moved})._replace(origin=origin)
            for other in self.sweeps.values():
                if other.loaded.raw == loaded.raw:
                    return other
                for key in ("tune_dir", "results_dir"):
                    own = getattr(loaded.config, key)
                    theirs = getattr(other.config, key)
                    if os.path.realpath(own) == os.path.realpath(theirs):
                        raise SnaketuneError(
                            f"Two sweeps have the {key} '{own}'. Give each config its own."
                        )
        for hint in loaded.hints:
            say(f"Note: {hint}")
        sweep = SweepJobs(self, loaded, is_default=given is None and not moved)
        return self.sweeps.setdefault(sweep.key, sweep)

    def new_local_backend(self) -> LocalBackend:
        """All the sweeps share the cores, also with jobs that an earlier driver left."""
        settings = self.workflow.resource_settings
        first = next(iter(self.sweeps.values()))
        pool = params_hash({"tree": os.path.realpath(first.config.tune_dir)})
        return LocalBackend(settings.cores or settings.local_cores or None, pool)

    @cached_property
    def other_executor(self) -> internals.OtherExecutor:
        if self._slurm_conf:
            os.environ["SLURM_CONF"] = self._slurm_conf  # the official plugin drops it
        return internals.OtherExecutor(self.workflow)

    def listen_for_signals(self) -> None:
        self._signals = self._signals or Signals(lambda: self.drivers, self._others_are_running)

    def _is_ours(self, job: Any) -> bool:
        return not job.is_group() and job.rule.name in self._our_rules

    def _others_are_running(self) -> bool | None:
        jobs = internals.running_jobs(self.workflow)
        return None if jobs is None else not all(map(self._is_ours, jobs))

    def _parsed(self, check: Any) -> None:
        workflow = self.workflow
        with exiting_on_error():
            for rule in workflow.rules:
                key, _, step = str(rule.params.get("snaketune")).partition("/")
                if sweep := self.sweeps.get(key):
                    sweep.rules.setdefault(step, []).append(rule)
                    self._our_rules.add(rule.name)
                    if step in sweep.steps:
                        directives.refuse_what_cannot_apply(rule, step, step != "suggest")
            for sweep in self.sweeps.values():
                self._settle_rules(sweep)
        check()
        with exiting_on_error():
            profile, _ = profiles.in_force(workflow)
        for rule in workflow.rules:
            internals.keep_as_text(rule, profile.texts(rule.name))

    def _settle_rules(self, sweep: SweepJobs) -> None:
        if missing := [step for step in (*sweep.steps, "collect") if step not in sweep.rules]:
            raise SnaketuneError(
                f"The sweep {sweep.config.name} lacks its rule {', '.join(missing)}. "
                "Write 'use rule * from MODULE' first."
            )
        for rules in sweep.rules.values():
            if len(rules) > 1:
                self.workflow.ruleorder(*(rule.name for rule in reversed(rules)))
        if self.workflow.default_target is None or self.workflow.default_target in self._our_rules:
            self.workflow.default_target = (
                next(iter(self.sweeps.values())).rules["collect"][-1].name
            )

    def _build_dag(self, build: Any) -> None:
        internals.let_the_store_decide(self.workflow)
        if self.is_report:
            from snaketune.rules.report import build_dag_of_items

            return build_dag_of_items(self.workflow, build)
        build()
        with exiting_on_error():
            for sweep in self.sweeps.values():
                sweep.check_dag()
        internals.before_tidying(self.workflow, self._finish_drivers)
        jobs = list(self.workflow.dag.needrun_jobs())
        self._is_alone = all(self._is_ours(job) or job.rule.norun for job in jobs)
        banner = self._banner
        self._banner = None
        internals.log_again(banner or ())
        if self.is_live and self._is_alone and jobs:
            internals.lift_rate_limit(self.workflow)

    def _execute(self, execute: Any, executor_plugin: Any, **rest: Any) -> None:
        self.is_touch = executor_plugin.common_settings.touch_exec
        self.is_live = not (executor_plugin.common_settings.dryrun_exec or self.is_touch)
        self.has_own_executor = executor_plugin.name in ("local", "snaketune")
        with exiting_on_error():
            for sweep in self.sweeps.values() if self.is_live else ():
                sweep.adapt_rules()
                if sweep.is_default:
                    scratch.publish_config(sweep.run, sweep.loaded.raw)
        if self.is_live and not self.workflow.output_settings.verbose:
            internals.filter_log(self._is_worth_showing)
        try:
            execute(executor_plugin=executor_plugin, **rest)
        except (Exception, KeyboardInterrupt):
            self._close()  # exits if a sweep has an error to tell
            raise
        except SystemExit:
            self._close(quietly=True)
            raise
        self._close()

    def _finish_drivers(self, then: Callable[[], None] = lambda: None) -> None:
        for driver in self.drivers:
            driver.finish()
        then()

    def _close(self, quietly: bool = False) -> None:
        self._finish_drivers()
        for sweep in self.sweeps.values():
            if sweep.unlisted and self.workflow.dag:
                say(f"{sweep.config.name}: {sweep.unlisted:,} more trial(s) follow those listed.")
        if self.drivers:
            atexit.register(gc.freeze)  # or Python spends a moment on taking everything apart
        if self._signals and self._signals.number:
            raise SystemExit(128 + self._signals.number)
        for job in filter(self._is_ours, self.workflow.dag.jobs if self.drivers else ()):
            if job.wildcards_dict:
                internals.forget(self.workflow, job)
        errors = [
            sweep.error or (sweep.driver.error if sweep.driver else None)
            for sweep in self.sweeps.values()
        ]
        for sweep, error in zip(self.sweeps.values(), errors, strict=True):
            if self.is_live and (self.has_own_executor or not error):
                scratch.remove(sweep.run)
        with exiting_on_error():
            if not quietly and (error := next(filter(None, errors), None)):
                raise error
        if any(driver.was_interrupted for driver in self.drivers):
            raise SystemExit(130)

    def _is_worth_showing(self, record: logging.LogRecord) -> bool:
        """One line a trial takes the place of Snakemake's listings. Users' rules keep theirs."""
        text = str(record.msg)
        if self._banner is not None and record.levelno == logging.INFO:
            self._banner.append(record)
            return False
        if getattr(record, "rule_name", None) in self._our_rules or Explained.__name__ in text:
            return False
        # The table is kept current during the run, which surprises Snakemake.
        if any(f"files of rule {name} were not present" in text for name in self._our_rules):
            return False
        explained = any(s.error or (s.driver and s.driver.is_leaving) for s in self.sweeps.values())
        quiet = self._is_alone and self.drivers
        return not quiet or (
            record.levelno > logging.INFO and not (explained and "Exiting" in text)
        )

    def _create_report(self, create: Any, report_plugin: Any, **settings: Any) -> None:
        from snaketune.rules.report import write_page

        self.is_report = True
        path = getattr(settings["report_settings"], "path", None)
        if report_plugin.name != "html" or not path:
            return create(report_plugin=report_plugin, **settings)  # type: ignore[no-any-return]
        with exiting_on_error():
            views = [sweep.view() for sweep in self.sweeps.values()]
            write_page(
                self.workflow, views, Path(path), lambda p: create(report_plugin=p, **settings)
            )

"""What a user does to a project. A history is a list of `[method of User, *arguments]`."""

import shutil
import signal
import subprocess
import tempfile
from collections import Counter
from contextlib import contextmanager
from dataclasses import replace
from pathlib import Path

from properties import model, observations, project, stand_in_pool
from properties.answer import FIRST_NEW_SEED
from properties.lab import Lab
from properties.outcomes import Cleaning, Run
from properties.sweep import FINAL, Sweep


@contextmanager
def user_of(example):
    lab = Path(tempfile.mkdtemp(prefix="snaketune-properties-"))
    user = User(lab, Sweep(**example["sweep"]))
    try:
        yield user
    finally:
        user.leave()
        remove(lab)


def remove(folder):
    """Shared runs are read-only."""
    subprocess.run(["chmod", "-Rf", "u+w", folder])
    shutil.rmtree(folder, ignore_errors=True)


def _wait_until_begun(driver):
    driver.wait(or_until=lambda: observations.has_begun(driver.output))


class User(Lab):
    def __init__(self, lab, sweep):
        super().__init__(lab, sweep)
        # What the user has done, and so what they may expect.
        self.versions = [sweep]
        self.finished = set()
        """Trials that were seen done, and have not been asked for again."""
        self.drawn = set()
        self.on_top = set()
        """Settings that were drawn as a baseline, and so do not count toward `search.trials`."""
        self.from_a_table = set()
        self.has_imported = False
        self.added = 0
        self.trials_set = Counter()
        """By the label of a search, or "" for all, the most trials that `set` has asked for."""
        self.drawn_in_a_pause = set()
        self.audit_is_new = False
        """Whether it was appended, and the stages before it have not been forced since."""
        self.has_killed = False
        self.has_cleaned = False
        self.has_tampered = False
        self.has_deleted_shared = False

    def play(self, history):
        """Yield each run and each cleaning as it ends."""
        for name, *arguments in history:
            if event := getattr(self, name)(*arguments):
                yield event
            if isinstance(event, Run) and event.advised_stage:
                yield (event := self.force(event.advised_stage))
            # After tampering, the user first tries the same command again.
            is_stuck = isinstance(event, Run) and event.was_refused and not self.has_tampered
            if is_stuck and self.may_be_refused:
                yield self.force(self.sweep.stages[0])

    @property
    def may_be_refused(self):
        """Whether files that a stage needs may be gone or changed, through the user's own doing."""
        cleans = any(version.keep_top is not None for version in self.versions)
        meddled = self.has_cleaned or self.has_tampered or self.has_deleted_shared
        return cleans or meddled or bool(self.from_a_table)

    @property
    def has_edited_cases(self):
        today = self.sweep
        return any((v.cases, v.reduce) != (today.cases, today.reduce) for v in self.versions)

    # Running.

    def run(self, *arguments):
        return self._drive(arguments, lambda driver: None)

    def force(self, stage):
        if stage not in self.sweep.all_stages:
            return self.run()
        run = self.run(*self._forcing(stage))
        if stage == self.sweep.stages[0] and not run.was_refused:
            self.has_tampered = False
        if stage not in ("audit", *FINAL) and not run.was_refused:
            self.audit_is_new = False
        return run

    def run_until(self, stage):
        if stage in self.sweep.all_stages:
            self._start("snakemake", "--cores", "4", "--until", stage).wait()
            self.drawn |= self.status().keys()

    def run_paused(self, only=None):
        """Pause before the run, and unpause once the driver has begun."""
        search = self._chosen(only)

        def unpause(driver):
            _wait_until_begun(driver)
            self.drawn_in_a_pause |= search.part_of(self.status()).keys() - known
            self.unpause(only)

        known = self.status().keys()
        self.pause(only)
        return self._drive((), unpause)

    def during(self, stage, a, actions):
        """Run, and act while the trials with this value of `a` are half way through the stage.

        With `any` for `a`, the stage is a phase: `confirm` or `final`.
        """

        def steer(driver):
            self._wait_for_hold(driver)
            for name, *arguments in actions:
                getattr(self, name)(*arguments)
            self._release()

        self._hold(stage, a)
        run = self._drive((), steer)
        # The actions may have changed the candidates after some had run.
        self.drawn |= {trial for trial in run.table if trial.is_rerun}
        # The driver may have ended before it heard of a retry.
        is_late = any(row.status == "pending" for row in self.status().values())
        return self.run() if is_late and ["retry", "failed"] in actions else run

    def interrupt(self, stage, a, how, changes):
        """End the driver half way through a stage, edit the config, and run again."""
        self._hold(stage, a)
        driver = self._start("snakemake", "--cores", "4")
        self._wait_for_hold(driver)
        if how.startswith("SIG"):
            driver.signal(signal.Signals[how])
        else:
            self.snaketune("stop", *how.split()[1:])
        driver.wait()
        # A stage that is no longer shared, or is now, starts afresh in another folder.
        starts_afresh = replace(self.sweep, **changes).shared_stages != self.sweep.shared_stages
        if how in ("stop", "SIGINT") or starts_afresh:
            self._allow_for_halts()
        if starts_afresh:
            self.log.supersede_running()
        self.drawn |= self.status().keys()
        self.edit(changes)

        def release_once_adopted(driver):
            _wait_until_begun(driver)
            self._release()

        return self._drive((), release_once_adopted)

    def stop_in(self, stage, a):
        """Stop the sweep half way through a stage, and leave it so."""
        self._hold(stage, a)
        driver = self._start("snakemake", "--cores", "4")
        self._wait_for_hold(driver)
        self.snaketune("stop")
        driver.wait()
        self._allow_for_halts()
        self.drawn |= self.status().keys()
        self._release()

    def cut_short(self, events, forced):
        """Kill the driver wherever it is once the stages have logged so much, and run again."""
        arguments = self._forcing(forced) if forced in self.sweep.all_stages else ()
        enough = len(self.log.read()) + events
        driver = self._start("snakemake", "--cores", "4", *arguments)
        driver.wait(or_until=lambda: len(self.log.read()) >= enough)
        driver.signal(signal.SIGKILL)
        driver.wait()
        self.drawn |= self.status().keys()
        return self.run()

    # Editing.

    def edit(self, changes):
        if changes:
            self.audit_is_new |= bool(changes.get("audit")) and not self.sweep.audit
            if "extras" in changes and self.sweep.uses_omits == "seed":
                # A seed that is yet to run cannot share a run that had other stages before it.
                self.log.training_variants += 1
            if "augment" in {*changes.get("extras", self.sweep.extras)} ^ {*self.sweep.extras}:
                self.log.enriching_variants = 2
            if changes.keys() & {"extras", "audit"}:  # the best trial is no longer what it was
                self.log.outdate_finals()
            if "baseline" in changes:  # a trial that was stopped goes on if it is the baseline now
                self._allow_for_halts()
            if set(changes.get("cases", self.sweep.cases)) != set(self.sweep.cases):
                self._allow_for_other_cases(changes["cases"])
            self.sweep = replace(self.sweep, **changes)
            if FIRST_NEW_SEED in self.sweep.search_seeds and self._may_have_confirmed_on(
                FIRST_NEW_SEED
            ):
                self.log.twin_seed = FIRST_NEW_SEED
            self.versions.append(self.sweep)
            project.configure(self.folder, self.sweep)
            self.transcript.append(f"# edit {changes}")

    def _allow_for_other_cases(self, cases):
        """What builds on all cases may run again, but no case that is in both lists."""
        first, *rest = self.sweep.case_stages
        kept = set(map(model.number_of, set(cases) & set(self.sweep.cases)))
        is_paired = all("polish" not in version.extras for version in self.versions)
        stand = [first, *rest] if is_paired else [first]
        self.log.ask_again(
            lambda work: work.is_from(first) and not (work.stage in stand and work.piece in kept)
        )
        diverged = set(rest) & set(self.sweep.nan_stages)  # those cases have no result to stand
        self.log.ask_again(lambda work: work.stage in diverged and work.a == self.sweep.unlucky)
        if self.sweep.gates or self.sweep.race:  # later stages judge them anew
            self.finished.clear()

    def _may_have_confirmed_on(self, seed):
        return any(old.confirm_top and seed not in old.search_seeds for old in self.versions)

    def comment(self):
        """Edit the script without changing what it does."""
        script = self.folder / "stages.sh"
        edited = script.with_suffix(".new")
        edited.write_text(script.read_text() + "# A comment.\n")
        edited.replace(script)

    def delete_flag(self):
        """Ask for one trial's training again, by deleting its `training_done`."""
        done = [(trial, row) for trial, row in self.status().items() if row.status == "done"]
        if done and "train" not in (*self.sweep.shared_stages, *self.sweep.case_stages):
            trial, row = done[0]
            self.log.ask_again(lambda work: work.serves(trial) and work.is_from("train"))
            self.finished.discard(trial)
            (self.folder_of(row) / "training_done").unlink(missing_ok=True)

    def delete_shared(self, stage):
        """Free the disk of a shared stage's runs."""
        if (folder := self.tune / "shared" / stage).exists():
            remove(folder)
            self.log.ask_again(lambda work: work.is_from(stage))
            self.has_deleted_shared = True

    def tamper(self):
        """Change the data of a shared `prepare`, as only root can by accident."""
        for data in self.tune.glob("shared/prepare/*/out/data"):
            mode = data.stat().st_mode
            data.chmod(0o644)
            data.write_text("777\n")
            data.chmod(mode)
            self.has_tampered = True

    def move(self, by_copying):
        moved = self.folder.with_name(f"{self.folder.name} é")
        if by_copying:
            subprocess.run(["cp", "-r", self.folder, moved], check=True)
            remove(self.folder)
        else:
            self.folder.rename(moved)
        self.folder = moved
        self.transcript.append("# move the project")

    # Steering. `only` is the place of one search in a study, to which the command is limited.

    def _chosen(self, only):
        searches = model.searches(self.sweep)
        return self.sweep if only is None else searches[only % len(searches)]

    def retry(self, status):
        table = self.status()
        numbers = [str(row.number) for row in table.values() if row.status == status]
        self._allow_for_halts(table)
        if self.sweep.final and (self.has_killed or self.sweep.crash_in in FINAL):
            self._retry_final()
        if numbers:
            crashed = {work for work in self.log.crashed if not work.is_final}
            if not self.snaketune("retry", *numbers).code and status == "failed":
                failed = [trial for trial, row in table.items() if row.status == status]
                if not self.from_a_table:
                    self.log.crashed -= {w for w in crashed if any(map(w.serves, failed))}

    def _retry_final(self):
        bests = observations.read_results(self.results).bests
        for search in model.searches(self.sweep):
            if "final" not in bests.get(search.label, {}):
                self.snaketune("retry", "final", *search.only)

    def kill(self):
        running = [row for row in self.status().values() if row.status == "running"]
        if running:
            self.has_killed = True
            self.snaketune("kill", str(running[0].number))
        elif self.sweep.final:
            for search in model.searches(self.sweep):
                self.has_killed |= not self.snaketune("kill", "final", *search.only).code

    def evict(self):
        """Have the pool take its nodes back. The jobs start again on others."""
        with stand_in_pool.evicted(self.pool):
            self._allow_for_halts()
        self.transcript.append("# evict the jobs")

    def set(self, key, value, only=None):
        search = self._chosen(only)
        if not self.snaketune("set", f"{key}={value}", *search.only).code and key == "trials":
            self.trials_set[search.label] = max(self.trials_set[search.label], value)

    def add(self, a, b):
        self.added += not self.snaketune("add", f"a={a}", f"b={b}").code

    def pause(self, only=None):
        self.snaketune("pause", *self._chosen(only).only)

    def unpause(self, only=None):
        self.snaketune("unpause", *self._chosen(only).only)

    # Putting away.

    def clean(self, keep_top, only=None):
        chosen = self._chosen(only)
        table = self.status()
        before = {trial: self.files_of(row) for trial, row in table.items()}
        what = ["--keep-top", str(keep_top), "--delete", "*.ckpt", *chosen.only]
        self.snaketune("clean", *what, "--yes")
        lost = {trial for trial, row in table.items() if before[trial] - self.files_of(row)}
        self.has_cleaned |= bool(lost)
        return Cleaning(keep_top, table, lost, model.searches(chosen))

    def archive(self):
        remove(self.tune / "old")
        self.snaketune("archive")
        self.log.start_anew()
        self.finished.clear()
        self.drawn.clear()
        self.on_top.clear()
        self.from_a_table.clear()

    def archive_and_import(self, source):
        """Bring the sweep back from its `folders`, or from its `table`."""
        table = self.status()
        if not table or not (self.results / "trials.csv").exists():
            return
        shutil.copy(self.results / "trials.csv", self.lab / "kept.csv")
        remove(self.tune / "old")
        self.snaketune("archive")
        self.log.ask_again(lambda work: work.stage in self.sweep.shared_stages or work.is_final)
        if source == "table":
            self.log.ask_again(lambda work: not any(map(work.serves, self.finished)))
            self.from_a_table = set(table)
            self.on_top.clear()
        elif self.sweep.uses_omits == "seed" and self.sweep.shared_stages[1:]:
            # A trial trains on its own copy of the first stage, and its new seeds on a shared run.
            self.log.training_variants += 1
        path = self.lab / "kept.csv" if source == "table" else self.tune / "old"
        self.snaketune("import", str(path))
        self.has_imported = True

    def _forcing(self, stage):
        self.log.force(stage)
        if stage not in FINAL:
            self.finished.clear()
        return "--forcerun", stage

    def _allow_for_halts(self, table=None):
        rows = (table or self.status()).items()
        self.log.allow_for_halts([trial for trial, row in rows if row.status == "done"])

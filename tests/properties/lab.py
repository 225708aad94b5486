"""A project in a scratch folder, and the commands that run in it and look at it."""

import os
import signal
import subprocess

from properties import observations, project, stand_in_pool
from properties.outcomes import Run
from properties.programs import Command
from properties.work_log import WorkLog


class Lab:
    def __init__(self, lab, sweep):
        self.lab = lab
        self.folder = lab / "project"
        self.sweep = sweep
        project.create(self.folder, sweep, lab / "scratch")
        self.log = WorkLog(lab / "work.log")
        self.pool = lab / "pool"
        stand_in_pool.install(lab / "bin", self.pool)
        self.commands = []
        self.transcript = []
        """The commands, and the edits between them."""

    @property
    def tune(self):
        return self.folder / project.tune_dir(self.sweep)

    @property
    def results(self):
        return self.folder / project.results_dir(self.sweep)

    def folder_of(self, row):
        return self.tune / "trials" / row.hash

    def files_of(self, row):
        """Return the trial's checkpoint and flows, which are what `clean` deletes."""
        # A shared stage's cases are links, which ** does not follow.
        patterns = ("**/model.ckpt", "train/*/**/model.ckpt", "flows/results/*")
        paths = (path for pattern in patterns for path in self.folder_of(row).glob(pattern))
        return {path for path in paths if path.exists()}

    def status(self, *arguments):
        command = self.snaketune("status", "--json", *arguments)
        self.transcript.remove(command)
        return {} if command.code else observations.table_of(observations.printed_json(command))

    def snaketune(self, *arguments):
        return self._start("snaketune", *arguments).wait()

    def report(self):
        self._start("snakemake", "--report", "report.html").wait()
        page = self.folder / "report.html"
        return page.read_text() if page.exists() else ""

    def repeat_the_best(self, search):
        """Run the script that `snaketune command` prints. Return it, and its new folder."""
        script = self.snaketune("command", *search.only).output
        folder = self.lab / f"repeated{search.label}"
        self.log.ask_again(lambda work: True)
        env = {**os.environ, "LAB": str(self.lab)}
        subprocess.run(["bash", "-c", script, "bash", folder], env=env, capture_output=True)
        return script, folder

    def python(self, code):
        return self._start("python", code).wait()

    def leave(self):
        self._release()
        for command in self.commands:
            command.signal(signal.SIGKILL)
            command.wait()
        stand_in_pool.drain(self.pool)

    def _start(self, *argv):
        env = {
            "LAB": str(self.lab),
            "PATH": f"{self.lab / 'bin'}{os.pathsep}{os.environ['PATH']}",
            "TMPDIR": str(self.lab),
            "SNAKETUNE_LEASE_DIR": str(self.lab / "leases"),
        }
        command = Command(argv, self.folder, env, self.lab / f"output.{len(self.commands)}")
        self.commands.append(command)
        self.transcript.append(command)
        return command

    def _drive(self, arguments, meanwhile):
        sweep = self.sweep
        events = len(self.log.read())
        before = observations.read_results(self.results)
        driver = self._start("snakemake", "--cores", "4", *arguments)
        meanwhile(driver)
        driver.wait()
        files = observations.read_results(self.results)
        did_work = len(self.log.read()) > events
        return Run(sweep, arguments, driver.code, driver.output, before, files, did_work)

    def _hold(self, stage, a):
        self._events_before_hold = len(self.log.read())
        (self.lab / f"hold.{stage}.{a}").touch()

    def _wait_for_hold(self, driver):
        def is_held():
            return any(event == "held" for event, _ in self.log.read()[self._events_before_hold :])

        driver.wait(or_until=is_held)

    def _release(self):
        for hold in self.lab.glob("hold.*"):
            hold.unlink()

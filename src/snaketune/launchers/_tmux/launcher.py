"""TmuxLauncher, which users subclass with their lists of training and test commands."""

import hashlib
import inspect
import os
import re
import shlex
import subprocess
import sys
from collections.abc import Iterable, Sequence
from functools import cached_property
from pathlib import Path

from snaketune.backends.backend import exited
from snaketune.backends.commands import safe_name
from snaketune.devices.gate import gated
from snaketune.errors import SnaketuneError
from snaketune.launchers._runs import Run
from snaketune.launchers._tmux import flags
from snaketune.launchers._tmux.comparison import Column, write_comparison
from snaketune.launchers._tmux.options import Options
from snaketune.launchers._tmux.windows import Slot, Windows
from snaketune.model.resources import Resources

Command = str | Options
Ids = int | str | Iterable[int | str] | None
"""Positions in the list of commands: 2, [0, 2], "0,2-4", or "all" or None for all."""


class TmuxLauncher:
    """Runs commands in tmux windows. Subclass it, and define commands() and test_commands()."""

    _testing = False

    def commands(self) -> Sequence[Command]:
        raise SnaketuneError(f"{type(self).__name__} has no commands(). Define that method.")

    def test_commands(self) -> Sequence[Command]:
        raise SnaketuneError(f"{type(self).__name__} has no test_commands(). Define that method.")

    def launch(
        self, ids: Ids = None, test: bool = False, dry: bool = False, continue_train: bool = False
    ) -> list[Run]:
        """Start each command in a tmux window, where it waits for free GPUs."""
        commands = self._listed(test)
        chosen = _choose(ids, len(commands))
        if not dry:
            self._windows.require_idle([Slot(index, test) for index in chosen])
            for index in chosen:
                self._windows.backend.check(Resources(gpus=flags.gpu_count(str(commands[index]))))
        self.prepare_tmux_panes(len(commands), dry)
        self._testing = test
        try:
            runs = [self.send_command(i, commands[i], dry, continue_train) for i in chosen]
        finally:
            self._testing = False
        return [run for run in runs if run]

    def prepare_tmux_panes(self, num_experiments: int, dry: bool = False) -> None:
        """Check that tmux works, once before a launch. Each window opens with its command."""
        if not dry:
            self._windows.backend.check(Resources())
            print(f"To watch: tmux attach -t {self._windows.backend.session}")

    def refine_command(
        self,
        command: Command,
        which_epoch: int | str | None,
        continue_train: bool,
        gpu_id: int | str | None = None,
    ) -> str:
        """Return the text that bash will run for a command."""
        text = str(command)
        added = [] if which_epoch is None else ["--epoch", str(which_epoch)]
        if continue_train:
            added.append("--continue_train")
        text = flags.with_words(text, added)
        # Whichever GPUs it gets, CUDA numbers them from 0.
        needed = flags.gpu_count(text)
        if needed:
            text = flags.with_value(text, "gpu_ids", ",".join(map(str, range(needed))))
        if gpu_id is None:
            return text
        given = str(gpu_id).replace(",", " ").split()
        if len(given) < needed:
            raise SnaketuneError(
                f"gpu_id is '{gpu_id}', and this command needs {needed} GPU(s): {command}. "
                "List as many, like 0,1."
            )
        return f"export CUDA_VISIBLE_DEVICES={shlex.quote(','.join(given))}; {text}"

    def send_command(
        self, exp_id: int, command: Command, dry: bool = False, continue_train: bool = False
    ) -> Run | None:
        """Start one command in the window for `exp_id`."""
        text = str(self.refine_command(command, None, continue_train))
        print(f"{exp_id}: {text}", flush=True)
        slot = Slot(exp_id, self._testing)
        return self._windows.start(slot, text, flags.gpu_count(text), dry)

    def run_command(
        self,
        command: Command | Sequence[Command],
        ids: Ids = None,
        which_epoch: int | str | None = None,
        continue_train: bool = False,
        gpu_id: int | str | None = None,
    ) -> int:
        """Run commands here, one after another, and return the first exit code that is not 0."""
        commands = _as_list(command)
        codes = []
        for index in _choose(ids, len(commands)):
            text = str(self.refine_command(commands[index], which_epoch, continue_train, gpu_id))
            print(f"{index}: {text}", flush=True)
            gpus = flags.gpu_count(text) if gpu_id is None else 0
            argv = ["bash", "-o", "pipefail", "-c", text]
            code = _run_in_foreground(gated(argv, gpus) if gpus else argv)
            if code:
                print(f"Command {index} failed: {exited(code).reason}", file=sys.stderr)
                codes.append(code if code > 0 else 128 - code)  # a signal, as a shell gives it
        return codes[0] if codes else 0

    def dry(self) -> None:
        """Print what launch would run."""
        self.launch(None, dry=True)

    def stop(self, ids: Ids = None, test: bool | None = None) -> None:
        """Interrupt these commands and wait for their end. Their windows stay open.

        `test` limits it to the test commands, or to the others.
        """
        # Windows count, not commands: the list may have been shortened since the launch.
        slots = [slot for slot in self._windows.slots() if test in (None, slot.test)]
        wanted = parse_ids(ids)
        if wanted is not None:
            unknown = set(wanted) - {slot.number for slot in slots}
            if unknown:
                print(f"Not launched: {', '.join(map(str, sorted(unknown)))}", file=sys.stderr)
            slots = [slot for slot in slots if slot.number in wanted]
        for slot in self._windows.stop(slots):
            print(f"Stopped {slot}")

    def close(self) -> None:
        """Stop every command, and close this launcher's session."""
        self.stop()
        self._windows.close()

    def print_names(self, ids: Ids = None, test: bool = False) -> None:
        for command in self._chosen(ids, test):
            print(_name(command))

    def create_comparison_html(
        self, expr_name: str, ids: Ids, subdir: str, title: str, phase: str
    ) -> Path:
        """Write a page with the test commands' images side by side, and return its path."""
        columns = []
        for command in self._chosen(ids, test=True):
            name = _name(command)
            epoch = flags.value_of(command, "epoch") or "latest"
            folder = Path("results", name, f"{phase}_{epoch}", subdir)
            columns.append(Column(name, flags.value_of(command, "easy_label"), folder))
        folder_name = f"comparison_{expr_name}_{title}".replace("/", "%")
        page = Path("results", folder_name, "index.html")
        write_comparison(page, f"{expr_name}: {title}", columns)
        print(f"Wrote {page}")
        return page

    @cached_property
    def _windows(self) -> Windows:
        # Named after the class and its file, so that a later process finds the same windows.
        kind = type(self)
        try:
            file = os.path.realpath(inspect.getfile(kind))
        except (TypeError, OSError):  # defined at a prompt
            file = os.getcwd()
        key = hashlib.sha256(os.fsencode(f"{file}\0{kind.__qualname__}")).hexdigest()[:6]
        return Windows(safe_name(Path(file).stem)[:30], key)

    def _listed(self, test: bool) -> list[Command]:
        return _as_list(self.test_commands() if test else self.commands())

    def _chosen(self, ids: Ids, test: bool) -> list[str]:
        commands = self._listed(test)
        return [str(commands[index]) for index in _choose(ids, len(commands))]


def _choose(ids: Ids, count: int) -> list[int]:
    """Return the positions that `ids` names in a list of `count` commands."""
    numbers = parse_ids(ids)
    for number in numbers or ():
        if number >= count:
            known = f"The ids run from 0 to {count - 1}." if count else "The list is empty."
            raise SnaketuneError(f"There is no command {number}. {known}")
    return list(range(count)) if numbers is None else numbers


def parse_ids(ids: Ids) -> list[int] | None:
    """Return the positions that `ids` names, each once, or None for all."""
    if ids is None:
        return None
    items = ids if isinstance(ids, Iterable) and not isinstance(ids, str) else [ids]
    numbers: list[int] = []
    for word in ",".join(map(str, items)).replace(",", " ").split():
        if word == "all":
            return None
        match = re.fullmatch(r"(\d{1,6})(?:-(\d{1,6}))?", word)
        if not match or int(match[1]) > int(match[2] or match[1]):
            raise SnaketuneError(f"'{word}' is not an id. Write 2, 0,2, 1-3 or all.")
        numbers += range(int(match[1]), int(match[2] or match[1]) + 1)
    return list(dict.fromkeys(numbers))


def _as_list(commands: Command | Iterable[Command]) -> list[Command]:
    if commands is None:
        raise SnaketuneError("The launcher's list of commands is None. Add the missing 'return'.")
    return [commands] if isinstance(commands, str | Options) else list(commands)


def _name(command: str) -> str:
    if name := flags.value_of(command, "name"):
        return name
    raise SnaketuneError(f"This command has no --name. Give it one: {command}")


def _run_in_foreground(argv: list[str]) -> int:
    child = subprocess.Popen(argv)
    try:
        return child.wait()
    except KeyboardInterrupt:
        child.wait()  # it got the same Ctrl-C, and may be saving its state
        raise

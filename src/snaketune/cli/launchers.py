"""The commands `snaketune tmux` and `snaketune shard`."""

import signal
import sys
from pathlib import Path
from typing import Annotated

import typer

from snaketune.errors import SnaketuneError, alternatives

_FOREGROUND_OPTIONS = ("continue_train", "which_epoch", "gpu_id")
_OPTIONS_OF = {
    **dict.fromkeys(["run", "train", "run_test", "test"], _FOREGROUND_OPTIONS),
    **dict.fromkeys(["launch", "launch_test", "relaunch", "dry"], ("continue_train",)),
    **dict.fromkeys(["stop", "close", "print_names", "print_test_names"], ()),
    "create_comparison_html": ("subdir", "title", "phase"),
}


def tmux(
    file: Annotated[
        Path, typer.Argument(metavar="FILE", help="A Python file with a TmuxLauncher subclass.")
    ],
    verb: Annotated[str, typer.Argument(metavar="VERB", help=", ".join(_OPTIONS_OF) + ".")],
    ids: Annotated[
        list[str] | None,
        typer.Argument(metavar="IDS", help="Commands, from 0: 2, 0,2, 1-3 or all (the default)."),
    ] = None,
    continue_train: Annotated[
        bool, typer.Option("--continue_train", help="Add --continue_train to each command.")
    ] = False,
    which_epoch: Annotated[
        str | None, typer.Option("--which_epoch", help="For run and test: add --epoch with this.")
    ] = None,
    gpu_id: Annotated[
        str | None,
        typer.Option("--gpu_id", help="For run and test: use these GPUs, like 3 or 0,1, at once."),
    ] = None,
    subdir: Annotated[
        str | None, typer.Option(help="For the page: the folder of images within each result.")
    ] = None,
    title: Annotated[
        str | None, typer.Option(help="For the page: its title. Default: images.")
    ] = None,
    phase: Annotated[
        str | None, typer.Option(help="For the page: the phase to show. Default: test.")
    ] = None,
) -> None:
    """Run a TmuxLauncher's commands, each on free GPUs.

    launch and launch_test open a tmux window for each command; relaunch stops those first.
    run (or train) and run_test (or test) stay in the foreground and pass on the exit code.
    stop interrupts commands, close also ends the session, and dry only prints.
    """
    from snaketune.launchers._tmux.files import load_launcher
    from snaketune.launchers._tmux.launcher import parse_ids

    options = {
        "continue_train": continue_train or None,
        "which_epoch": which_epoch,
        "gpu_id": gpu_id,
        "subdir": subdir,
        "title": title,
        "phase": phase,
    }
    _check_verb(verb, [option for option, value in options.items() if value is not None])
    if verb == "close" and ids and ids != ["all"]:
        raise SnaketuneError("close ends the whole session and takes no ids. Use stop for those.")

    launcher = load_launcher(file)
    # Overriding methods expect numbers.
    chosen = parse_ids(ids or None)
    test = "test" in verb
    if verb in ("run", "train", "run_test", "test"):
        commands = launcher.test_commands() if test else launcher.commands()
        code = launcher.run_command(commands, chosen, which_epoch, continue_train, gpu_id)
        raise typer.Exit(code or 0)
    if verb == "relaunch":
        launcher.stop(chosen, test=False)
    if verb in ("launch", "launch_test", "relaunch", "dry"):
        launcher.launch(chosen, test, verb == "dry", continue_train)
    elif verb == "stop":
        launcher.stop(chosen)
    elif verb == "close":
        launcher.close()
    elif verb == "create_comparison_html":
        name = file.stem.removesuffix("_launcher")
        launcher.create_comparison_html(
            name, chosen, subdir or "", title or "images", phase or "test"
        )
    else:
        launcher.print_names(chosen, test)


def _check_verb(verb: str, given_options: list[str]) -> None:
    """Raise if there is no such verb, or if one of the options has no effect on it."""
    if verb not in _OPTIONS_OF:
        raise SnaketuneError(f"There is no verb '{verb}'. {alternatives(verb, _OPTIONS_OF)}")
    for option in given_options:
        if option not in _OPTIONS_OF[verb]:
            verbs = ", ".join(name for name, options in _OPTIONS_OF.items() if option in options)
            raise SnaketuneError(f"--{option} has no effect on {verb}. It is for {verbs}.")


def shard(
    tag: Annotated[str, typer.Argument(metavar="TAG", help="Starts the name of each file.")],
    size: Annotated[int, typer.Argument(metavar="SIZE", min=0, help="How many items there are.")],
    binary: Annotated[Path, typer.Argument(metavar="SCRIPT", help="The Python script to run.")],
    output_dir: Annotated[
        Path, typer.Argument(metavar="OUTPUT_DIR", help="For the config, logs and results.")
    ],
    opts: Annotated[
        list[str] | None,
        typer.Argument(metavar="OPTS", help="Passed on after --set. Put -- before them."),
    ] = None,
    cfg: Annotated[Path | None, typer.Option(help="A YAML file to pass on as --cfg.")] = None,
    load_ckpt: Annotated[str | None, typer.Option("--load_ckpt", help="Passed on.")] = None,
    load_detectron: Annotated[
        str | None, typer.Option("--load_detectron", help="Passed on.")
    ] = None,
    backend: Annotated[str, typer.Option(help="local, slurm, htcondor, tsp or tmux.")] = "local",
    resource: Annotated[
        list[str] | None,
        typer.Option(metavar="KEY=VALUE", help="A profile's key, like gpus=1. May be repeated."),
    ] = None,
    shards: Annotated[
        int | None, typer.Option(min=1, help="Default: one for each visible GPU, or else each CPU.")
    ] = None,
) -> None:
    """Split a range of items between copies of a script, one on each GPU.

    Each copy gets --range START END --cfg FILE --output_dir DIR, and pickles its result to
    DIR/TAG_range_START_END.pkl. If one fails, the others are stopped.
    """
    from snaketune.launchers._shards import run_shards

    resources = {"backend": backend}
    for setting in resource or ():
        key, equals, value = setting.partition("=")
        if not equals:
            raise SnaketuneError(f"--resource is '{setting}'. Write it as KEY=VALUE, like gpus=1.")
        resources[key] = value
    # The shards are detached, so an end without clean-up would leave them running.
    for number in (signal.SIGTERM, signal.SIGHUP):
        if signal.getsignal(number) != signal.SIG_IGN:
            signal.signal(number, lambda number, _: sys.exit(128 + number))
    results = run_shards(
        tag, size, binary, output_dir, load_ckpt, load_detectron, opts or (), cfg, resources, shards
    )
    print(f"--- {len(results)} result file(s)", *results, sep="\n")

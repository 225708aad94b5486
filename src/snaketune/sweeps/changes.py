"""Tells where today's config and the trials on disk have parted ways."""

from collections.abc import Callable, Mapping, Sequence
from contextlib import suppress
from pathlib import Path

from snaketune.config.load import validate
from snaketune.engine.sweep import Sweep
from snaketune.errors import SnaketuneError
from snaketune.model.config import Config
from snaketune.report.files import ResultFiles
from snaketune.store.tree import Tree


def refuse_another_sweep(config: Config, tree: Tree, has_trials: bool) -> Mapping[str, str]:
    """Returns, by stage, the digest of the command for the ends that release 0.1.0 wrote."""
    if not has_trials or not (saved := tree.saved()):
        return {}
    last = _last_config(tree)
    before = _digests(last) if last else {}
    if last and last.name != config.name and before != _digests(config):
        raise SnaketuneError(
            f"{config.tune_dir} holds the sweep '{last.name}', and '{config.name}' has other "
            "commands, so it is another sweep. Give it a 'tune_dir' and a 'results_dir' of its "
            "own, or put the first away with 'snaketune archive'."
        )
    return saved.commands or before


def stages_moved(config: Config, tree: Tree) -> tuple[list[str], bool]:
    """The last run's stages that have made way for new ones, and whether the rest changed order."""
    last, today = _last_config(tree), config.stages.by_name
    if not last or (last.stages.is_classic and config.stages.is_classic):
        return [], False
    before = last.stages.by_name
    gone = [name for name in before if name not in today] if today.keys() - before.keys() else []
    return gone, [n for n in before if n in today] != [n for n in today if n in before]


def refuse_reruns(gone: Sequence[str], reruns: Mapping[str, int], config: Config) -> None:
    """`reruns` counts the trials that moved stages would send back to each stage."""
    if first := next((stage for stage in config.stages.by_name if reruns.get(stage)), None):
        what = f"{', '.join(gone)}, which is gone" if gone else "the stages in another order"
        raise SnaketuneError(
            f"{sum(reruns.values())} trial(s) ran {what}, and would now go back to {first}. "
            f"Put the stages' names and order back, or use '--forcerun {first}'."
        )


def tell_what_changed(
    sweep: Sweep, edits: Mapping[tuple[str, str], int], has_new: bool, say: Callable[[str], None]
) -> None:
    config, outcomes = sweep.config, sweep.outcomes.values()
    saved = sweep.tree.saved_config()
    if saved and saved.get("objective") != sweep.raw["objective"] and outcomes:
        lacking = sum(outcome.cause.endswith("objective") for outcome in outcomes)
        ranked = sum(outcome.status == "done" for outcome in outcomes)
        line = f"The objective has changed: {ranked} finished trial(s) are ranked by the new one"
        if lacking:
            stage = config.stages.results_stage
            line += f"; {lacking} lack it, and count as failed until you force '{stage}'"
        say(f"{line}.")
    for (stage, how), count in edits.items():
        reuse = " New trials reuse those runs too." * (stage in config.stages.shared)
        say(
            f"Warning: {count} trial(s) ran {how} in {stage}, and stay in the table."
            f"{reuse} To redo them, use '--forcerun {stage}'. "
            "To start afresh, run 'snaketune archive'."
        )
    if not has_new and config.search.initial and (waiting := sweep.adviser.proposer.waiting):
        until = "search.stop lets it go on" if sweep.stop_reason else "search.trials is higher"
        say(f"{waiting} setting(s) of search.initial have not run, and wait until {until}.")
    if left := _left_of_the_grid(sweep):
        say(
            f"Warning: {left} trial(s) of today's grid will not run, since those outside it count "
            f"too. Set search.trials to {len(outcomes) + len(sweep.undrawn()) + left} for them."
        )
    hashes = {outcome.draw.hash for outcome in outcomes}
    if owner := ResultFiles(Path(config.results_dir)).other_owner(sweep.tree, hashes):
        say(
            f"Warning: {config.results_dir} holds the results of {owner}, which this one will "
            "overwrite. Give each its own 'results_dir'; running that one writes them again."
        )
    if changes := ", ".join(f"{key}={value}" for key, value in sweep.steering.changes.items()):
        say(f"In force from 'snaketune set': {changes}.")
    if sweep.steering.paused and has_new:
        say("The drawing is paused. 'snaketune unpause' lets it go on.")


def _left_of_the_grid(sweep: Sweep) -> int:
    """Without `trials`, a user expects the whole grid."""
    search, misfits = sweep.config.search, sweep.misfits()
    if search.trials is not None or not misfits or sweep.stop_reason:
        return 0
    unseen = search.repeats * sweep.adviser.proposer.remaining(sweep.config.total)
    return max(unseen - len(sweep.undrawn()), 0)


def _last_config(tree: Tree) -> Config | None:
    with suppress(SnaketuneError):
        return validate(raw, {}) if (raw := tree.saved_config()) else None
    return None


def _digests(config: Config) -> dict[str, str]:
    return {name: stage.digest for name, stage in config.stages.by_name.items()}

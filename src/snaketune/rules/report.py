"""`--report`: the sweeps' page, with the files that the user's rules have marked by `report()`."""

import os
from collections.abc import Callable, Sequence
from pathlib import Path
from types import SimpleNamespace
from typing import Any

from snakemake.exceptions import WorkflowError

from snaketune.report.items import Item
from snaketune.report.page import write_report
from snaketune.rules import internals
from snaketune.stderr import say
from snaketune.sweeps.view import View


def write_page(
    workflow: Any, views: Sequence[View], path: Path, create: Callable[[Any], None]
) -> None:
    """Write the report to `path`.

    `create` has Snakemake gather the marked files, and hand them to the report plugin that it is
    given.
    """
    items: list[Item] = []

    def reporter(_rules: Any, results: Any, *_: Any, **__: Any) -> Any:
        for category, groups in results.items():
            for group, files in groups.items():
                heading = ": ".join(level.name for level in (category, group) if not level.is_other)
                for file in files:
                    items.append(Item(file.path, heading, file.caption, file.labels or {}))
        return SimpleNamespace(render=lambda: None)

    if any(True for _ in internals.files_for_report(workflow.rules)):
        try:
            create(SimpleNamespace(name="html", reporter=reporter))
        except WorkflowError as error:
            say(f"Warning: the report lacks your rules' items: {error}")
    write_report(views, path, items)
    say(f"The report is in {path}.")


def build_dag_of_items(workflow: Any, build: Callable[[], None]) -> None:
    """Build a DAG in which the files for the report are just those marked ones that exist.

    Snakemake would refuse a file that is not made yet, and miss one that no target needs.
    """
    marked = internals.files_for_report(workflow.rules)
    workflow.dag.targetfiles.update(str(file) for file in marked if os.path.exists(file))
    build()
    for file in internals.files_for_report(workflow.dag.jobs):
        if not os.path.exists(file):
            file.flags = {name: flag for name, flag in file.flags.items() if name != "report"}

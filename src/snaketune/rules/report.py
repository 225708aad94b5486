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
    """`create` has Snakemake gather the items, and hand them to a reporter."""
    items: list[Item] = []

    def reporter(_rules: Any, results: Any, *_: Any, **__: Any) -> Any:
        for category, groups in results.items():
            for group, files in groups.items():
                names = [own.name for own in (category, group) if not own.is_other]
                items.extend(
                    Item(f.path, ": ".join(names), f.caption, f.labels or {}) for f in files
                )
        return SimpleNamespace(render=lambda: None)

    if any(True for _ in internals.files_for_report(workflow.rules)):
        try:
            create(SimpleNamespace(name="html", reporter=reporter))
        except WorkflowError as error:
            say(f"Warning: the report lacks your rules' items: {error}")
    write_report(views, path, items)
    say(f"The report is in {path}.")


def build_dag_of_items(workflow: Any, build: Callable[[], None]) -> None:
    """Snakemake refuses an item that is not made yet, and misses one that no target needs."""
    marked = internals.files_for_report(workflow.rules)
    workflow.dag.targetfiles.update(str(file) for file in marked if os.path.exists(file))
    build()
    for file in internals.files_for_report(workflow.dag.jobs):
        if not os.path.exists(file):
            file.flags = {name: flag for name, flag in file.flags.items() if name != "report"}

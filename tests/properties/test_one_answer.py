"""There is one answer.

The console, `status`, `best`, best.json, trials.csv, `load`, the report's text and plots, `clean`,
`command` and the export name the same best, and the same state for each trial. In a study that
holds for each search, and `compare` and comparison.csv have the results of those bests.
"""

import math

from hypothesis import given

from properties import answer, answer_faults, faults, model, observations, project, strategies
from properties.faults import Fault

EXAMPLES = strategies.histories(sequels=(0, 1))


@faults.slice_of(4)
@given(EXAMPLES)
def test_there_is_one_answer(example):
    faults.require("one_answer", examine, example)


def examine(example):
    return faults.examine_as_a_user(check, example)


def check(user, history):
    *_, run = user.play(history)
    if run.code:
        return  # a run that is refused, or has no success, leaves the files of an earlier one
    page = user.report()
    last_words = {"the console": run.output}
    if run.sweep.resources and run.did_work:
        last_words["the message"] = (user.folder / "end.message").read_text()
    yield from answer_faults.stale_files(run)
    yield from differences_in_states(run, page)
    if run.sweep.for_each:
        yield from differences_in_the_lists(user, run)
        yield from differences_in_the_comparison(user, run, last_words)
    for search in run.searches:
        texts = {} if run.sweep.for_each else last_words
        yield from differences_in_a_search(user, search, texts, page)
    for place, search in enumerate(run.searches):
        yield from differences_in_cleaning(user, search, place)


def numbers_of_the_best(run):
    return set(run.best.get("trials", [run.best["number"]])) if run.best else set()


def differences_in_a_search(user, run, last_words, whole_page):
    yield from faults.wrong_ranking(run)
    yield from answer_faults.wrong_answer(user, run)
    page = observations.part_of_report(whole_page, run.sweep.label)
    texts = last_words | {
        "status": user.snaketune("status", *run.sweep.only).output,
        "best": user.snaketune("best", *run.sweep.only).output,
        "the report": observations.text_of_report(page),
    }
    best = numbers_of_the_best(run)
    yield from differences_in_data(user, run)
    yield from differences_in_words(run, best, texts, page)
    yield from differences_in_the_conclusion(run, texts)
    yield from unmentioned_failures(run, best, texts)
    yield from unmentioned_violations(run, best, texts["best"])
    yield from differences_in_usage(user, run)
    yield from differences_in_the_export(user, run, best)
    yield from differences_in_the_script(user, run, best)


def differences_in_the_lists(user, run):
    """Without `--only`, `status` and `best` have an entry for each search."""
    bests = {search.sweep.label: search.best for search in run.searches}
    if not any(bests.values()):
        return
    if (printed := observations.printed_json(user.snaketune("best", "--json"))) != bests:
        yield Fault("best differs from the searches' best.json", f"{printed}, not {bests}")
    numbers = {label: best["number"] for label, best in bests.items() if best}
    for command in ("status", "best"):
        if (listed := observations.bests_by_search(user.snaketune(command).output)) != numbers:
            yield Fault(f"{command} lists other bests", f"{listed}, not {numbers}")
    if _rounded(table := user.status()) != _rounded(run.table):
        yield Fault("status differs from trials.csv", f"{table}, not {run.table}")


def differences_in_the_comparison(user, run, last_words):
    """Each table has the losses of comparison.csv, to the digits shown, and marks the best."""
    rows = {label: row for label, row in run.files.comparison.items() if row["loss"]}
    losses = {label: float(row["loss"]) for label, row in rows.items()}
    order = {
        label: (
            row["basis"] != "new seeds",
            int(row["failed_runs"]),
            run.sweep.sign * losses[label],
        )
        for label, row in rows.items()
    }
    first = {label for label in order if order[label] == min(order.values()) and len(order) > 1}
    for place, text in (last_words | {"compare": user.snaketune("compare").output}).items():
        shown = observations.compared_in(text, run.sweep.for_each)
        is_right = shown.keys() == losses.keys() and all(
            math.isclose(loss, losses[label], rel_tol=1e-3) for label, (loss, _) in shown.items()
        )
        if not is_right:
            yield Fault(f"{place} differs from comparison.csv", f"{shown}, not {losses}")
        elif (marked := {label for label, (_, mark) in shown.items() if mark == "*"}) != first:
            yield Fault(f"{place} marks another search as the best", f"{marked}, not {first}")


def differences_in_data(user, run):
    only = dict([run.sweep.label.split("=")]) if run.sweep.label else None
    loading = user.python(observations.LOAD.format(only=only))
    records, loaded_best = observations.printed_json(loading)
    printed = user.snaketune("best", "--json", *run.sweep.only)
    bests = {
        "load": loaded_best,
        "best": None if printed.code else observations.printed_json(printed),
    }
    for place, best in bests.items():
        if best != run.best:
            yield Fault(f"{place} differs from best.json", f"{best}, not {run.best}")
    tables = {"status": user.status(*run.sweep.only), "load": observations.table_of(records)}
    for place, table in tables.items():
        if _rounded(table) != _rounded(run.table):
            yield Fault(f"{place} differs from trials.csv", f"{table}, not {run.table}")


def differences_in_words(run, best, texts, page):
    named = {place: observations.best_named(text) for place, text in texts.items()}
    named |= {f"the plot {plot}": it for plot, it in observations.best_in_plots(page).items()}
    for place, numbers in named.items():
        if not numbers <= best or bool(numbers) != bool(best):
            yield Fault(f"{place} names another best", f"{numbers}, not {best}")


def differences_in_states(run, page):
    states = _states(run)
    if (shown := observations.states_in_report(page)) != states:
        yield Fault("the report has other states", f"{shown}, not {states}")
    if not (shown := observations.states_on_console(run.output)).items() <= states.items():
        yield Fault("the console has other states", f"{shown}, not {states}")


def differences_in_the_conclusion(run, texts):
    """The confirmed mean and the final metric are those of best.json, to the digits shown."""
    mean = (run.best or {}).get("confirmed", {}).get("mean")
    tested = (run.best or {}).get("final", {}).get("tested")
    for place in texts.keys() & {"the console", "status", "best"}:
        shown = observations.confirmed_mean_in(texts[place])
        if not math.isclose(shown or 0, mean or 0, rel_tol=1e-3):
            yield Fault(f"{place} has another confirmed mean", f"{shown}, not {mean}")
        if (shown := observations.final_metric_in(texts[place])) != tested:
            yield Fault(f"{place} has another final metric", f"{shown}, not {tested}")


def unmentioned_failures(run, best, texts):
    rows = [row for row in run.table.values() if row.number in best]
    if failed := sum(row.status == "failed" for row in rows):
        files = {"best.json": str(run.best), "trials.csv": " ".join(row.reason for row in rows)}
        for place, text in (texts | files).items():
            if not observations.mentions_failed_seeds(text, failed, len(rows)):
                yield Fault("the best's failed seeds are not mentioned", f"in {place}")


def unmentioned_violations(run, best, text):
    """The mean decides whether a setting is feasible, and `best` names each seed that is not."""
    for row in run.table.values():
        if row.number in best and row.status == "done":
            is_mentioned = observations.mentions_broken_constraint(text, row.number)
            if not model.is_feasible(run.sweep, row.metrics) and not is_mentioned:
                yield Fault("a seed of the best breaks a constraint unmentioned", str(row))


def differences_in_usage(user, run):
    """`usage` counts no run twice, as it might one that is shared or was redone."""
    printed = user.snaketune("usage", *run.sweep.only)
    runs = observations.runs_in_usage(printed.output)
    if printed.code or any(count > _most_runs(user, run, stage) for stage, count in runs.items()):
        yield Fault("usage counts more runs than there are trials", printed.output)


def _most_runs(user, run, stage):
    """A trial has one run of a stage, or if it is shared, one for each list of stages before it."""
    versions = [version for version in user.versions if stage in version.shared_stages]
    before = {tuple(version.stages[: version.stages.index(stage)]) for version in versions}
    return len(run.table) * max(len(before), 1)


def differences_in_the_export(user, run, best):
    user.snaketune("export", "optuna", "study.log", *run.sweep.only)
    states, best_trials = observations.printed_json(user.python(observations.OPEN_STUDY))
    states = {number: observations.OPTUNA_STATES[state] for number, state in states}
    if states != _states(run):
        yield Fault("the export has other states", f"{states}, not {_states(run)}")
    front = {row.number for row in run.table.values() if row.on_front}
    if front and not best & front and run.best.get("confirmed"):
        # Only the baseline can win on the new seeds from off the search's front.
        if run.best.get("baseline", {}).get("number") not in best:
            yield Fault("the best is not on the front", f"{best}, and the front is {front}")
        if not best_trials or not front.issuperset(best_trials):
            yield Fault("the export has another front", f"{best_trials}, not {front}")
    elif best and not best.intersection(best_trials):
        yield Fault("the export has another best", f"{best_trials}, not {best}")


def differences_in_the_script(user, run, best):
    """`command` repeats the best trial, and its script computes the same unless it warns."""
    if not best or user.may_be_refused:
        return
    script, folder = user.repeat_the_best(run.sweep)
    # An imported trial has no record of its commands. The refusal must name the best, and say so.
    if user.has_imported and script.startswith(f"Error: Trial {run.best['number']} "):
        if "import" not in script:
            yield Fault("command refuses an imported trial for another reason", script[:300])
    elif f"# Repeats trial {run.best['number']} " not in script:
        yield Fault("command names another best", script[:300])
    elif "# Note:" not in script:
        original = user.folder / project.tune_dir(run.sweep) / "trials" / run.best["hash"]
        computed = [observations.computed_in(each, run.sweep.cases) for each in (folder, original)]
        if computed[0] != computed[1]:
            yield Fault("command's script computes other numbers", str(computed))


def differences_in_cleaning(user, run, place):
    """Check that `clean` keeps just the best, the front, the baseline and the candidates."""
    ended = observations.endings(run.table)
    spared = answer.spared_by_clean(run.sweep, ended)
    best = numbers_of_the_best(run)
    cleaning = user.clean(1, only=place)
    if lost := cleaning.lost_files - run.table.keys():
        yield Fault("clean deleted the files of another search", str(lost))
        return
    if lost := [trial for trial in cleaning.lost_files if run.table[trial].number in best]:
        yield Fault("clean deleted the best trial's files", str(lost))
    if lost := spared & cleaning.lost_files:
        yield Fault("clean deleted the files of the baseline or a candidate", str(lost))
    has_links = any(version.shared_stages for version in user.versions)
    if best and not has_links and not user.from_a_table:
        ranked = set().union(*model.ranked(run.sweep, ended)) - spared
        others = [run.table[trial] for trial in ranked if run.table[trial].number not in best]
        if kept := [row.number for row in others if user.files_of(row) and not row.on_front]:
            yield Fault("clean keeps another best", f"{kept}, not {best}")


def _states(run):
    return {row.number: row.status for row in run.table.values()}


def _rounded(table):
    return {t: row._replace(mean=row.mean and round(row.mean, 3)) for t, row in table.items()}

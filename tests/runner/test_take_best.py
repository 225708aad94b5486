"""`take: best` looks at all that a stage has logged since its last redo."""

import json

import pytest

CRASH, KILL = "exit 1", "kill -9 $PPID; exit"


def best(run_trial, first, second, ending=CRASH, **source):
    command = f"if [ -e began ]; then {second}; else touch began; {first}; {ending}; fi"
    outcome = run_trial({"command": command, "results": {**source, "take": "best"}, "retries": 1})
    assert len(list(outcome.spans)) == 2
    return outcome.metrics


def rows(text, path):
    return f"printf '{text}' {path}"


@pytest.mark.parametrize("ending", [CRASH, KILL])
@pytest.mark.parametrize(
    ("path", "source"),
    [
        (">> {trial_dir}/log.csv", {"csv": "log.csv"}),
        ("", {"regex": r"^(?P<epoch>\d),(?P<loss>\d)$"}),
    ],
)
def test_the_best_may_lie_before_a_crash(run_trial, ending, path, source):
    first, second = rows(r"epoch,loss\n1,5\n2,1\n3,4\n", path), rows(r"4,6\n5,7\n", path)
    assert best(run_trial, first, second, ending, **source) == {"epoch": 2, "loss": 1}


@pytest.mark.parametrize(
    ("path", "pattern"),
    [
        ("> {trial_dir}/log.csv", "log.csv"),
        ("> {trial_dir}/log{attempt}.csv", "log{attempt}.csv"),
        (">> in_project.csv", "in_project.csv"),
    ],
)
def test_also_if_the_retry_has_a_log_of_its_own_or_a_shared_one(run_trial, path, pattern):
    first = rows(r"epoch,loss\n1,5\n2,1\n3,4\n", path)
    second = rows(r"epoch,loss\n4,6\n5,7\n", path)
    assert best(run_trial, first, second, csv=pattern) == {"epoch": 2, "loss": 1}


@pytest.mark.parametrize(("again", "epoch", "loss"), [(r"1,8\n2,6\n", 2, 6), (r"2,6\n", 1, 5)])
def test_a_step_that_was_trained_again_has_its_new_value(run_trial, again, epoch, loss):
    path = ">> {trial_dir}/log.csv"
    first = rows(r"epoch,loss\n1,5\n2,1\n3,4\n", path)
    found = best(run_trial, first, rows(again, path), csv="log.csv")
    assert found == {"epoch": epoch, "loss": loss}


def test_the_best_outlasts_a_killed_runner_and_a_log_that_is_written_anew(run_trial):
    path = "> {trial_dir}/log.csv"
    first, second = rows(r"epoch,loss\n1,5\n2,1\n", path), rows(r"epoch,loss\n3,6\n", path)
    assert best(run_trial, first, second, KILL, csv="log.csv") == {"epoch": 2, "loss": 1}


def test_a_step_has_its_new_value_although_both_streams_print_it(run_trial):
    first, second = (
        f"{rows(text, '')}; {rows(text, '>&2')}" for text in (r"1,7\n2,4\n3,1\n", r"3,6\n4,8\n")
    )
    found = best(run_trial, first, second, regex=r"^(?P<epoch>\d),(?P<loss>\d)$")
    assert found == {"epoch": 2, "loss": 4}


def test_half_a_row_from_before_a_kill_does_not_count(run_trial):
    path = ">> {trial_dir}/log.csv"
    first, second = rows(r"epoch,loss\n1,0.5\n2,0.", path), rows(r"3,0.6\n", path)
    assert best(run_trial, first, second, KILL, csv="log.csv") == {"epoch": 1, "loss": 0.5}


def test_an_earlier_stages_rows_do_not_count(run_trial):
    path = ">> {trial_dir}/log.csv"
    last = {"command": rows(r"6\n7\n", path), "results": {"csv": "log.csv", "take": "best"}}
    assert run_trial(rows(r"loss\n1\n", path), metric=last).metrics == {"loss": 6}


def test_half_a_number_at_the_end_of_an_earlier_runs_own_file_does_not_count(run_trial):
    first = rows(r"epoch,loss\n1,0.9\n2,0.", "> {trial_dir}/v0.csv")
    second = rows(r"epoch,loss\n3,0.5", "> {trial_dir}/v1.csv")
    assert best(run_trial, first, second, csv="v*.csv") == {"epoch": 3, "loss": 0.5}


def test_an_overwritten_log_counts_beside_a_file_that_was_not(run_trial):
    path = "> {trial_dir}/val.csv"
    first = rows(r"lr\n1\n", "> {trial_dir}/hparams.csv; ") + rows(r"epoch,loss\n1,1\n", path)
    found = best(run_trial, first, rows(r"epoch,loss\n2,6\n", path), csv="*.csv")
    assert found["loss"] == 1


@pytest.mark.parametrize("ending", [CRASH, KILL])
@pytest.mark.parametrize(("earlier", "warns"), [(1, True), (6, False), (9, False)])
def test_a_better_value_in_a_rewritten_log_with_no_step_is_named(
    run_trial, capsys, ending, earlier, warns
):
    first, second = (
        rows(json.dumps({"loss": losses}), "> {trial_dir}/history.json")
        for losses in ([12, earlier, 10], [7, 6])
    )
    assert best(run_trial, first, second, ending, json="history.json") == {"loss": 6}
    warning = "in train of trial 0, 'take: best' gives loss 6, though an earlier run had 1."
    said = "".join(capsys.readouterr())
    assert (warning in said) == warns == ("take: best" in said)

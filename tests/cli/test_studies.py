"""What the commands make of a study."""

import csv
import json
import shutil
import subprocess

import optuna
import pytest
from optuna.storages.journal import JournalFileBackend, JournalStorage
from scipy import stats
from support.studies import FakeStudy
from typer.testing import CliRunner

import snaketune
from snaketune.cli.app import app
from snaketune.errors import SnaketuneError

CONFIRMED = {"confirm": {"top": 2, "repeats": 4}, "final": {"test": {"command": "true"}}}
AWKWARD = ["a_b & c%", "[x]*y*", r"\input{z} $#^~", '<b>|`"--', "=1+1"]


def run(study, command, *words):
    arguments = [command, *words, "-d", study.tree.path]
    return CliRunner().invoke(app, arguments, catch_exceptions=False)


def out(study, *words):
    return run(study, *words).stdout


def cells(study, *words):
    return list(csv.DictReader(out(study, "compare", "--format", "csv", *words).splitlines()))


@pytest.fixture(scope="module")
def study(tmp_path_factory):
    study = FakeStudy(tmp_path_factory.mktemp("study"), **CONFIRMED)
    study.run()
    return study


@pytest.fixture(scope="module")
def awkward(tmp_path_factory):
    for_each = {"data_set": AWKWARD[:2], "method": AWKWARD}
    study = FakeStudy(tmp_path_factory.mktemp("awkward"), for_each, 1, search={"repeats": 2})
    study.loss_of = lambda params: 1e-12 * (len(params["method"]) + params["seed"])
    study.run()
    return study


def test_the_table_marks_the_best_of_each_column_and_its_ties(study):
    sgd, adam = cells(study)
    assert (sgd["method"], sgd["a.mark"], adam["a.mark"]) == ("sgd", "", "best")
    assert {sgd["b.mark"], adam["b.mark"]} == {"best", "tied"}
    confirmed = snaketune.load(study.tree.path).best["dataset=a,method=sgd"]["confirmed"]
    assert [float(sgd[key]) for key in ("a", "a.low", "a.high")] == [
        confirmed[key] for key in ("mean", "low", "high")
    ]
    text = out(study, "compare")
    assert text.split()[:3] == ["method", "a", "b"]
    assert text.splitlines()[2].count("*") + text.splitlines()[1].count("*") == 2
    assert "on new seeds" in text
    assert "Warning" not in text


def test_the_table_can_be_turned_and_narrowed(study):
    assert [row["dataset"] for row in cells(study, "--rows", "dataset")] == ["a", "b"]
    assert list(cells(study, "--columns", "method")[0])[:2] == ["dataset", "sgd"]
    assert len(cells(study, "--rows", "dataset,method")) == 4
    assert [row["method"] for row in cells(study, "--only", "method=adam")] == ["adam"]
    assert len(cells(study, "--only", "method=adam,dataset=b")) == 1


def test_another_metric_is_marked_only_with_its_direction(study):
    assert [round(float(row["b"])) for row in cells(study, "--metric", "size")] == [20, 20]
    assert "give --mode" in out(study, "compare", "--metric", "score")
    assert [row["a.mark"] for row in cells(study, "--metric", "score")] == ["", ""]
    rows = cells(study, "--metric", "score", "--mode", "max")
    assert [(row["a"], row["a.low"], row["a.mark"]) for row in rows] == [
        ("99.0", "", ""),
        ("100.0", "", "best"),
    ]


def test_without_seeds_the_table_says_that_it_has_no_intervals(tmp_path):
    study = FakeStudy(tmp_path)
    study.run()
    assert "There are no intervals" in out(study, "compare")
    assert "There are no intervals" in run(study, "compare", "--format", "csv").stderr
    assert [row["b.mark"] for row in cells(study)] == ["best", "best"]


def test_an_interval_over_repeats_allows_for_the_choice_among_settings(tmp_path):
    study = FakeStudy(tmp_path, {"dataset": ["a"]}, trials=12, search={"repeats": 4})
    study.run()
    table = snaketune.load(study.tree.path).table
    runs = table[table["config.x"] == 0]["loss"]
    expected = stats.t.interval(1 - 0.05 / 3, 3, runs.mean(), stats.sem(runs))
    (row,) = cells(study)
    assert (float(row["loss.low"]), float(row["loss.high"])) == pytest.approx(expected)


def test_an_unfinished_study_is_warned_of_in_every_format(tmp_path):
    study = FakeStudy(tmp_path, parallel=1)
    with pytest.raises(AssertionError, match="does not end"):
        study.run(rounds=6)
    for name in ("text", "markdown", "latex", "csv"):
        assert (
            "not ended, so the table may change" in run(study, "compare", "--format", name).output
        )


def test_users_text_stays_text_in_markdown_and_csv(awkward):
    from markdown_it import MarkdownIt  # it comes with rich, but not with the oldest

    tokens = MarkdownIt("gfm-like", {"linkify": False}).parse(
        out(awkward, "compare", "--format", "markdown")
    )
    texts = ["".join(part.content for part in t.children) for t in tokens if t.type == "inline"]
    assert texts[:3] == ["method", *AWKWARD[:2]]
    assert texts[3:18:3] == AWKWARD
    kinds = {part.type for token in tokens for part in token.children or ()}
    assert kinds == {"text", "strong_open", "strong_close"}
    assert [row["method"] for row in cells(awkward)] == [*AWKWARD[:4], "'=1+1"]


@pytest.mark.skipif(not shutil.which("pdflatex"), reason="needs pdflatex")
def test_the_latex_compiles_and_shows_users_text(awkward, study, tmp_path):
    tables = [out(one, "compare", "--format", "latex") for one in (awkward, study)]
    # With these two, the log has every letter that was set.
    shown = r"\showoutput\showboxbreadth=9999"
    body = "\n".join([r"\documentclass{article}", shown, r"\begin{document}", *tables])
    (tmp_path / "paper.tex").write_text(body + r"\end{document}")
    command = ["pdflatex", "-halt-on-error", "-interaction=batchmode", "paper.tex"]
    assert subprocess.run(command, cwd=tmp_path, capture_output=True).returncode == 0
    log = (tmp_path / "paper.log").read_text(errors="replace").splitlines()
    letters = "".join(line.split()[-1] for line in log if line.lstrip(".").startswith(r"\OT1/"))
    assert all(text in letters for text in ("b&c%", "[x]*y*", "input", "--", "=1+1"))


def test_status_and_best_have_a_line_for_each_search(study):
    for command in ("status", "best"):
        assert out(study, command).count("dataset=") == 4
    assert "44/44 ended" in out(study, "status")
    one = ("--only", "dataset=b", "--only", "method=adam")
    assert "11/11 ended" in out(study, "status", *one)
    assert len(json.loads(out(study, "status", "--json", "--only", "method=adam"))) == 22
    best = json.loads(out(study, "best", "--json", *one))
    assert json.loads(out(study, "best", "--json"))["dataset=b,method=adam"] == best
    assert f"Best: trial {best['number']}," in out(study, "best", *one)
    loaded = snaketune.load(study.tree.path, only={"dataset": "b", "method": "adam"})
    assert (loaded.best, len(loaded.table)) == (best, 11)
    assert snaketune.load(study.tree.path).comparison["number"].iloc[3] == best["number"]


def test_an_awkward_value_can_be_named(awkward):
    for value in AWKWARD:
        rows = json.loads(out(awkward, "status", "--json", "--only", f"method={value}"))
        assert [row["config.method"] for row in rows] == [value] * 4


def test_the_export_has_a_study_for_each_search(study, tmp_path):
    out(study, "export", "optuna", str(tmp_path / "journal"))
    storage = JournalStorage(JournalFileBackend(str(tmp_path / "journal")))
    for label, best in snaketune.load(study.tree.path).best.items():
        exported = optuna.load_study(study_name=f"sweep {label}", storage=storage)
        assert exported.best_trial.user_attrs["number"] == best["number"]


def test_add_and_set_reach_the_searches_that_they_fit(tmp_path):
    study = FakeStudy(tmp_path)
    study.run()
    assert "2 of the 4 searches" in out(study, "add", "x=50", "momentum=1")
    out(study, "add", "x=60", "dataset=b", "--only", "method=adam")
    assert "for [dataset=a]" in out(study, "set", "trials=5", "--only", "dataset=a")
    assert "[dataset=a,method=sgd], [dataset=a,method=adam] Set by" in out(study, "status")
    study.again()
    assert study.counts() == [6, 5, 4, 4]


@pytest.mark.parametrize(
    ("words", "message"),
    [
        (["command"], "This is a study. Name one of its searches: --only dataset=a,method=sgd"),
        (["logs", "final"], "Name one of its searches"),
        (["status", "--only", "methd=sgd"], "Did you mean 'method'"),
        (["status", "--only", "method=sdg"], "has no method 'sdg'"),
        (["status", "--only", "sgd"], "write NAME=VALUE, like dataset=a"),
        (["logs", "0", "--only", "dataset=b"], "no trial '0' in these searches"),
        (["set", "parallel=3", "--only", "dataset=a"], "All searches share 'parallel'"),
        (["add", "dataset=b", "x=-1"], r"\[dataset=b,method=sgd\] x: -1 is outside"),
        (["compare", "--rows", "x"], "for_each has no 'x'"),
        (["compare", "--rows", "method", "--columns", "method"], "given twice"),
        (["compare", "--metric", "los"], "Did you mean 'loss'"),
    ],
)
def test_bad_input_is_refused_with_the_fix(study, words, message):
    with pytest.raises(SnaketuneError, match=message):
        run(study, *words)


def test_a_sweep_that_is_no_study_says_so(tmp_path):
    sweep = FakeStudy(tmp_path, None)
    for words in (["compare"], ["status", "--only", "a=b"]):
        with pytest.raises(SnaketuneError, match="for_each"):
            run(sweep, *words)


def test_usage_of_one_search_leaves_out_the_shared_runs_of_a_removed_one(project):
    stages = {
        "prepare": {"command": "true", "uses": ["data"]},
        "fit": {"command": "echo 1", "results": {"regex": "(?P<loss>1)"}},
    }
    project.configure(stages=stages, for_each={"data": ["a", "b"]}).run()
    assert "prepare: 2 of 2 runs" in project.snaketune("usage")
    project.configure(stages=stages, for_each={"data": ["a"]}).run()
    assert "prepare: 1 of 1 run" in project.snaketune("usage", "--only", "data=a")

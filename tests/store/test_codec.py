"""Records are checked when they are read, and all that a release has written still loads."""

import json
from pathlib import Path

import pytest
from support.fake_cluster import FakeCluster

from snaketune.model import ends
from snaketune.model import records as kinds
from snaketune.model.ends import End, Measured, TaskEnd, Times, Verdict
from snaketune.model.records import Draw, FlowCounts, JobRecord, Values
from snaketune.model.resources import Resources
from snaketune.store import records
from snaketune.store.cleaning import Cleaned
from snaketune.store.codec import decode, encode
from snaketune.store.seals import Seal
from snaketune.sweeps.view import View

JOB = JobRecord("train", 1, {}, "name", "token", "place", 1.5, Resources(), "true", ".", 2)
WHOLE = [
    Draw(0, "abc", {"x": [1, None]}, "grid"),
    JOB._replace(resources=Resources(warn_signal=("SIGUSR1", 60)), flows=FlowCounts(3)),
    End("done", attempt=1, times=Times(1, 2.5), measured=Measured(progress=Values({"step": 1}))),
    TaskEnd("failed", failed_flows={"1.json": "exit code 1"}),
    Verdict("pruned", "pruned", "slow", 0.0),
    kinds.Todo({"1.json": ""}),
    kinds.Claim(1, 2),
    kinds.Wait("queued"),
    kinds.SavedConfig({"space": {}}, {"train": "digest"}),
    kinds.Redo({"1": ("train", 2, True)}),
    kinds.Notices({"node1": "it fails"}),
    kinds.Owner("../tune"),
    kinds.Handover({}, {"train": 1}, inputs={"train": {"data": "digest"}}),
    kinds.StopRequest("key", True),
    kinds.Request("kill", [1, 2]),
    kinds.Answer("Killed."),
    kinds.Submission("key", ["-j", "1"], ".", Resources()),
    kinds.DriverJob("token", ["12"]),
    kinds.ChainEnd("stopped"),
    kinds.Holder("host", 1, "since", 1.5),
    Cleaned("train", 1, ["model"]),
    Seal({"data": [1, 2]}, 3),
]
EACH = pytest.mark.parametrize("record", WHOLE, ids=lambda record: type(record).__name__)


def read(tmp_path, stored, kind):
    (tmp_path / "record.json").write_text(json.dumps({"format": 1, **stored}))
    return records.read(str(tmp_path / "record.json"), kind)


@EACH
def test_a_record_comes_back_whatever_keys_a_later_release_adds(tmp_path, record):
    assert read(tmp_path, {**encode(record), "added": [{"later": 1}]}, type(record)) == record


@EACH
def test_a_value_of_the_wrong_type_in_any_field_is_damage(tmp_path, record):
    stored = json.loads(json.dumps(encode(record)))
    for key, value in stored.items():
        wrong = 7 if isinstance(value, str) else "x"
        with pytest.raises(records.Damaged, match=r"record\.json is damaged"):
            read(tmp_path, {**stored, key: wrong}, type(record))


def test_every_kind_of_record_has_annotations_that_can_be_checked():
    found = [kind for module in (kinds, ends) for kind in vars(module).values()]
    checkable = [kind for kind in found if hasattr(kind, "_fields")]
    assert {End, JobRecord} < set(checkable)
    for kind in checkable:
        with pytest.raises(ValueError, match=f"it is no {kind.__name__}"):
            decode([], kind)


@pytest.mark.parametrize(
    ("kind", "stored"),
    [
        (End, {"outcome": "dnoe", "seconds": "x"}),
        (End, {"outcome": "dnoe"}),
        (End, {"attempt": 1}),
        (End, {"outcome": "done", "seconds": None}),
        (End, {"outcome": "done", "attempt": True}),
        (End, {"outcome": "done", "attempt": 1.5}),
        (End, {"outcome": "done", "upstream": {"train": "1"}}),
        (End, {"outcome": "done", "gpus": [0]}),
        (End, {"outcome": "done", "flows": {"succeeded": 1}}),
        (End, {"outcome": "done", "progress": {"metrics": []}}),
        (JobRecord, {**encode(JOB), "resources": {"cpus": "many"}}),
        (JobRecord, {**encode(JOB), "resources": {"warn_signal": ["SIGUSR1"]}}),
        (kinds.Request, {"kind": "kil"}),
        (kinds.Redo, {"trials": {"1": ["train", 2]}}),
        (Draw, {**encode(WHOLE[0]), "format": "1"}),
    ],
)
def test_damage_at_any_depth(tmp_path, kind, stored):
    with pytest.raises(records.Damaged):
        read(tmp_path, stored, kind)


def test_the_stored_sweep_of_the_first_release_is_whole():
    by_name = {"end": End, "job": JobRecord, "draw": Draw, "todo-0": kinds.Todo}
    by_name["start-0"] = kinds.Holder
    files = list((Path(__file__).parents[1] / "fixtures/format-1").rglob("records/*.json"))
    assert len(files) > 20
    assert all(records.read(str(file), by_name[file.stem.split(".")[-1]]) for file in files)


def test_an_empty_curve_is_none(tmp_path):
    assert read(tmp_path, {"outcome": "done", "progress": {}}, End).measured.progress is None


LOST = "race: its cost by hour is worse than trial 3's by %s a flow, over 40 flows"


@pytest.mark.parametrize(
    ("stored", "margin"),
    [
        ({"reason": LOST % "1.25e+04"}, 12500),
        ({"reason": LOST % "inf"}, float("inf")),
        ({"reason": LOST % "0.1235", "margin": 0.123456}, 0.123456),
        ({"reason": "in other words", "margin": 2}, 2),
        ({"reason": "worse by 3 a flow, over 40 flows"}, None),
        ({"reason": LOST % "3", "outcome": "failed"}, None),
    ],
)
def test_a_margin_is_taken_from_the_reason_only_without_the_field(tmp_path, stored, margin):
    assert read(tmp_path, {"outcome": "pruned", **stored}, End).margin == margin


def viewed(cluster):
    return View.read(cluster.sweep.config, cluster.raw, cluster.tree).outcomes


def spoil(cluster, number, name, **values):
    path = Path(cluster.tree.folder(viewed(cluster)[number].draw.hash).records, name)
    stored = json.loads(path.read_text())
    path.unlink()
    path.write_text(json.dumps({**stored, **values}))
    Path(cluster.tree.index.path).unlink(missing_ok=True)
    return path


def test_a_mistyped_end_is_shown_as_damaged_and_repaired(tmp_path):
    (cluster := FakeCluster(tmp_path, trials=2)).run()
    path = spoil(cluster, 1, "train.1.end.json", outcome="dnoe", seconds="x")
    (path.parents[1] / "results.json").write_text('{"loss": 1}')
    assert viewed(cluster)[1].reason == f"{path} is damaged. Running the sweep again repairs it"
    cluster.restart()
    assert f"Warning: {path} is damaged, and is rebuilt from the trial's files." in cluster.said
    assert cluster.run() == ["done"] * 2 and len(cluster.scheduler.jobs) == 2


def test_a_mistyped_draw_is_restored_from_its_copy(tmp_path):
    (cluster := FakeCluster(tmp_path, trials=2)).run()
    path = Path(cluster.tree.draw_path(1))
    whole = json.loads(path.read_text())
    path.write_text(json.dumps({**whole, "params": "x"}))
    cluster.restart()
    assert f"Warning: {path} was damaged or gone, and is restored." in cluster.said
    assert json.loads(path.read_text()) == whole


@pytest.mark.parametrize(
    ("old", "new"),
    [
        ('"done"', '"dnoe"'),
        ('"seconds":', '"seconds":"x","was":'),
        ('"attempt":1', '"attempt":0'),
        ('{"x":1}', '"x"'),
        ('["train",', "[7,"),
        ('["train",{', '["train",7],["train",{'),
    ],
)
def test_a_mistyped_line_of_the_index_is_passed_over_and_written_anew(tmp_path, old, new):
    (cluster := FakeCluster(tmp_path, trials=2)).run()
    cluster.restart()
    index, outcomes = Path(cluster.tree.index.path), viewed(cluster)
    whole = index.read_text()
    first, second = whole.splitlines(keepends=True)
    assert old in second
    index.write_text(first + second.replace(old, new))
    assert list(cluster.tree.index.read()) == [0] and viewed(cluster) == outcomes
    cluster.restart()
    assert index.read_text() == whole

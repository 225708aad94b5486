"""What comes back appears whole or not at all, and only in the trial's folder."""

import io
import itertools
import os
import tarfile

import pytest

from snaketune.model.ends import TaskEnd
from snaketune.model.records import FlowCounts, JobRecord
from snaketune.model.resources import Resources
from snaketune.model.travel import Code, Travel
from snaketune.store import records
from snaketune.store.folder import TrialFolder
from snaketune.store.parcels import Slip
from snaketune.transfer.landing import Landing

PART = ("files/records/fit.1.part-0.json", records.as_bytes(TaskEnd("done")))


class Link(str):
    pass


class HardLink(str):
    pass


class Trial:
    def __init__(self, root):
        self.path = root / "trial"
        self.outside = root / "outside"
        (self.path / "records").mkdir(parents=True)
        self.outside.mkdir()
        (self.outside / "mine").write_text("mine")
        (self.path / "old").write_text("old")
        (self.path / "way out").symlink_to(self.outside)
        (self.path / "fit.out").symlink_to(self.outside / "mine")
        self.warnings = []
        self.back = self.path / "records/token.0.back"
        self.files = TrialFolder(str(self.path)).attempt("fit", 1)
        travel = Travel(Code(str(root), str(root), "", ["."]), "")
        self.job = JobRecord(
            "fit", 1, {}, "", "token", "", 0, Resources(), "", ".", 1, travel=travel
        )
        self.files.write("job", self.job)

    def receives(self, *members, removed=(), replaced=(), task=0):
        part = (PART[0].replace("part-0", f"part-{task}"), PART[1])
        slip = records.as_bytes(Slip(removed, dict(replaced)))
        with tarfile.open(self.path / f"records/token.{task}.back", "w") as tar:
            for name, data in (*members, part, ("slip.json", slip)):
                member = tarfile.TarInfo(name)
                if isinstance(data, bytes):
                    member.size = len(data)
                    tar.addfile(member, io.BytesIO(data))
                else:
                    member.type = tarfile.SYMTYPE if isinstance(data, Link) else tarfile.LNKTYPE
                    member.linkname = data
                    tar.addfile(member)

    def land(self, task=0):
        Landing(self.files, self.job, task, lambda _, text: self.warnings.append(text)).land()
        return self.files.read(f"part-{task}", TaskEnd)

    def contents(self):
        paths = (path for path in self.path.rglob("*") if "records" not in path.parts)
        plain = (path for path in paths if path.is_file() and not path.is_symlink())
        return {str(path.relative_to(self.path)): path.read_bytes() for path in plain}

    def has_kept_to_itself(self):
        beside = sorted(os.listdir(self.path.parent)), os.listdir(self.outside)
        return beside == (["outside", "trial"], ["mine"]) and (
            (self.outside / "mine").read_text() == "mine"
        )


@pytest.fixture
def trial(tmp_path):
    return Trial(tmp_path)


@pytest.mark.parametrize(
    "members",
    [
        [("files/../../../../outside/mine", b"x")],
        [("OUTSIDE/mine", b"x")],
        [("files/link", Link("OUTSIDE")), ("files/link/mine", b"x")],
        [("files/hard", HardLink("OUTSIDE/mine"))],
        [("files/previous", Link("OUTSIDE"))],
        [("slip.json", Link("OUTSIDE/mine"))],
    ],
    ids=str,
)
def test_a_parcel_that_reaches_out_is_refused_whole_and_kept(trial, members):
    def here(text):
        if isinstance(text, bytes):
            return text
        return type(text)(text.replace("OUTSIDE", str(trial.outside)))

    trial.receives(("files/good", b"1"), *((here(name), here(data)) for name, data in members))
    end = trial.land()
    assert (end.outcome, "is unsafe" in end.reason) == ("interrupted", True)
    assert trial.has_kept_to_itself()
    assert list(trial.contents()) == ["old", "previous/fit.1/task-0.tar"]


def test_a_link_in_the_trials_folder_is_never_followed(trial):
    gone = [
        "way out/mine",
        "../outside/mine",
        str(trial.outside / "mine"),
        "records/fit.1.job.json",
    ]
    trial.receives(("files/way out/mine", b"x"), ("files/fit.out", b"y"), removed=gone)
    assert trial.land().outcome == "done"
    assert trial.has_kept_to_itself()
    assert trial.contents() == {"old": b"old", "way out/mine": b"x", "fit.out": b"y"}
    assert trial.files.job_if_whole()


def test_a_task_can_write_only_its_own_records(trial):
    names = ["fit.1.end.json", "fit.1.job.json", "fit.1.part-1.json", "draw.json", "fit.1.a/b"]
    (trial.path / "records/draw.json").write_text("drawn")
    trial.receives(*((f"files/records/{name}", b"{}") for name in names))
    trial.land()
    there = sorted(os.listdir(trial.path / "records"))
    assert there == ["draw.json", "fit.1.job.json", "fit.1.part-0.json"]
    assert (trial.path / "records/draw.json").read_text() == "drawn"
    assert trial.files.job_if_whole().token == "token"


@pytest.mark.parametrize("name", ["fit.tfrecord", "a/b", "other.1.end.json"])
def test_a_commands_own_file_among_the_records_is_refused_and_kept(trial, name):
    trial.receives(("files/good", b"1"), (f"files/records/{name}", b"{}"))
    end = trial.land()
    assert end.outcome == "interrupted"
    assert f"it wrote records/{name.partition('/')[0]}, but" in end.reason
    assert list(trial.contents()) == ["old", "previous/fit.1/task-0.tar"]


def test_a_folder_that_the_task_has_unlocked_takes_its_changes(trial):
    for name in ("gains", "loses"):
        (trial.path / name).mkdir()
        (trial.path / name / "old").write_text("0")
        (trial.path / name).chmod(0o555)
    trial.receives(("files/gains/new", b"1"), removed=["loses/old"])
    assert trial.land().outcome == "done"
    assert trial.contents() == {"old": b"old", "gains/old": b"0", "gains/new": b"1"}


def test_a_parcel_that_is_cut_short_anywhere_leaves_nothing(trial):
    trial.receives(("files/new", b"n" * 2000), removed=["old"])
    whole = trial.back.read_bytes()
    for size in range(0, len(whole.rstrip(b"\0")), 128):
        trial.back.write_bytes(whole[:size])
        assert trial.land() is None
        assert trial.contents() == {"old": b"old"}


@pytest.mark.parametrize("killed", [False, True])
def test_what_shards_append_to_one_log_is_all_kept(trial, monkeypatch, killed):
    trial.job = trial.job._replace(tasks=2, flows=FlowCounts(2))
    (trial.path / "all.out").write_text("sent\n")
    sent = {"all.out": [5, int((trial.path / "all.out").stat().st_mtime)]}
    for task in (0, 1):
        log = ("files/all.out", b"sent\n%d\n" % task)
        trial.receives(log, ("files/fit.log", b"%d" % task), replaced=sent, task=task)
    with monkeypatch.context() as patch:
        if killed:
            patch.setattr(Landing, "_move_in", lambda _: None)
        trial.land(0)
    assert (trial.land(1).outcome, trial.land(0).outcome) == ("done", "done")
    assert trial.contents() == {"old": b"old", "all.out": b"sent\n0\n1\n"}
    trial.files.folder.join_logs("fit")
    assert (trial.path / "fit.log").read_text() == "01"
    assert not trial.warnings


def test_shards_that_write_the_same_to_one_file_get_a_warning(trial):
    trial.job = trial.job._replace(tasks=2, flows=FlowCounts(2))
    for task in (0, 1):
        trial.receives(("files/empty", b""), ("files/solved", b"yes\n"), task=task)
        assert trial.land(task).outcome == "done"
    (warning,) = trial.warnings
    assert "two shards of fit wrote the same to solved" in warning


def test_a_landing_that_is_cut_off_at_any_step_is_finished_by_the_next(tmp_path, monkeypatch):
    class Killed(BaseException):
        pass

    def dying(real):
        def call(*arguments, **options):
            if next(steps) >= last_step:
                raise Killed
            return real(*arguments, **options)

        return call

    wanted = {"a/b": b"1", "a/c/d": b"2", "e": b"3", "previous/x": b"0", "previous/x-2": b"4"}
    for last_step in itertools.count():
        trial = Trial(tmp_path / str(last_step))
        for name in ("a", "previous"):
            (trial.path / name).mkdir()
        (trial.path / "previous/x").write_text("0")
        sent = {"a/b": b"1", "a/c/d": b"2", "e": b"3", "previous/x": b"4"}
        trial.receives(*((f"files/{name}", data) for name, data in sent.items()), removed=["old"])
        steps = itertools.count()
        with monkeypatch.context() as patch:
            for name in ("rename", "replace", "unlink", "rmdir", "mkdir"):
                patch.setattr(os, name, dying(getattr(os, name)))
            try:
                trial.land()
                break
            except Killed:
                pass
        assert "part-0" not in trial.files.kinds() or trial.contents() == wanted
        assert trial.land().outcome == "done"
        assert trial.contents() == wanted
    assert last_step > 15

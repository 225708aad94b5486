"""What a folder held before an attempt, and what the attempt did to it."""

import os

from snaketune.model.written import Wrote
from snaketune.store.written import not_in_stock, take_stock, writers_of, written_since


def write(root, **files):
    for name, text in files.items():
        (path := root / name.replace("__", "/")).parent.mkdir(parents=True, exist_ok=True)
        path.write_text(text)


def fill(folder, count):
    folder.mkdir(parents=True, exist_ok=True)
    for number in range(count):
        (folder / str(number)).touch()


def test_each_kind_of_change_is_told_apart_at_any_depth(tmp_path):
    write(tmp_path, a__b__log="1\n", a__model="old", a__gone="x", same="x", ours="x")
    stock = take_stock(str(tmp_path), ["ours"])
    write(tmp_path, a__b__log="1\n2\n", a__model="longer", a__b__new="x", c__d__e="x", ours="xy")
    (tmp_path / "a/gone").unlink()
    wrote = written_since(str(tmp_path), stock, ["ours"])
    assert wrote == Wrote(["c", "a/b/new"], {"a/b/log": 2}, ["a/model"], ["a/gone"])


def test_a_link_is_not_followed_and_a_large_folder_is_one_entry(tmp_path):
    root = tmp_path / "trial"
    fill(tmp_path / "shared", 3)
    fill(root / "data", 1001)
    (root / "link").symlink_to("../shared")
    os.utime(root / "data", (0, 0))
    stock = take_stock(str(root), ())
    assert (stock.files, stock.links, stock.large) == ({}, {"link": "../shared"}, {"data": 0})
    write(root, link__new="x")
    assert written_since(str(root), stock, ()) == Wrote([], {}, [], [])
    write(root, data__new="x")
    assert written_since(str(root), stock, ()) == Wrote([], {}, ["data"], [])


def test_a_small_folder_is_listed_after_many_big_ones(tmp_path):
    for number in range(8):
        fill(tmp_path / f"data{number}", 900)
    write(tmp_path, out__log="1\n")
    stock = take_stock(str(tmp_path), ())
    assert sorted(stock.large) == ["data6", "data7"]
    write(tmp_path, out__log="1\n2\n")
    assert written_since(str(tmp_path), stock, ()).appended == {"out/log": 2}


def test_many_new_files_are_one_entry_and_are_still_found(tmp_path):
    write(tmp_path, out__old="x")
    stock = take_stock(str(tmp_path), ())
    fill(tmp_path / "out", 300)
    assert written_since(str(tmp_path), stock, ()).made == ["out"]
    assert len(list(not_in_stock(str(tmp_path), stock, ()))) == 300


def test_nothing_behind_a_link_that_replaced_a_folder_counts_as_new(tmp_path):
    root = tmp_path / "trial"
    write(tmp_path, data__inner__precious="x")
    (root / "out/inner").mkdir(parents=True)
    stock = take_stock(str(root), ())
    (root / "out").rename(tmp_path / "old")
    (root / "out").symlink_to("../data")
    assert list(not_in_stock(str(root), stock, ())) == []


def test_a_file_belongs_to_whoever_made_it_or_else_its_folder():
    by_stage = {"prepare": [Wrote(["out"])], "train": [Wrote(["out/model"])]}
    paths = ("out/model", "out/data/1", "notes")
    assert [writers_of(path, by_stage) for path in paths] == [["train"], ["prepare"], []]

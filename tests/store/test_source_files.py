"""Which files a path of `results` or `progress` matches."""

import glob

import pytest

from snaketune.store import links
from snaketune.store.source_files import find


def touch(root, *names):
    for name in names:
        (root / name).parent.mkdir(parents=True, exist_ok=True)
        (root / name).touch()


@pytest.mark.parametrize(
    "pattern", ["*.csv", "**/*.csv", "a/**/m.csv", "**/b/**/m.csv", "*/**/*.csv", "ROOT/**/m.csv"]
)
def test_a_pattern_means_what_it_does_to_glob(tmp_path, pattern):
    root = tmp_path / "trial"
    touch(root, "m.csv", "a/m.csv", "a/b/m.csv", "a/b/[c]/m.csv", ".hidden/m.csv", "../far/m.csv")
    (root / "scratch").symlink_to("../far")
    pattern = pattern.replace("ROOT", glob.escape(str(root)))
    expected = glob.glob(pattern, root_dir=root, recursive=True)
    assert expected and sorted(find(str(root), pattern)) == sorted(expected)


def test_a_linked_folder_of_a_shared_run_is_not_searched(tmp_path):
    run, trial = tmp_path / "shared/prepare/key", tmp_path / "trials/a"
    touch(run, "records/draw.json", *(f"data/{number}.csv" for number in range(600)))
    touch(trial, "logs/own.csv")
    links.mirror(str(run), str(trial), ())
    links.unseal_folders(str(run))
    assert (trial / "data/0.csv").exists()
    assert list(find(str(trial), "**/*.csv")) == ["logs/own.csv"]

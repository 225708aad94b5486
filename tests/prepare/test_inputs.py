from snaketune.config.load import validate
from snaketune.prepare.inputs import fingerprints


def test_params_base_is_watched_in_the_stages_that_get_it(tmp_path):
    (base := tmp_path / "base.yaml").write_text("data: a")
    raw = {
        "objective": {"metric": "loss", "mode": "min"},
        "search": {"trials": 1},
        "params_base": str(base),
        "space": {"x": 1},
        "stages": {"train": {"command": "x {params_file}"}, "metric": {"command": "y"}},
    }
    before = fingerprints(config := validate(raw, {}))
    base.write_text("data: b")
    assert list(before) == ["train"] and fingerprints(config) != before

"""What a stage finds in `{params_file}` when that is a copy of `params_base`."""

import pytest
import yaml

from snaketune.config.load import validate
from snaketune.model.records import Draw
from snaketune.prepare.scripts import ScriptFolders, params_text

BASE = {"size": 1, "epochs": 1, "seed": 1, "opt": {"name": "x", "beta": 1, "eps": 1}, "path": "p"}
SPACE = {
    "size": {"choice": [100, 200]},
    "epochs": 5,
    "opt": {"choice": [{"name": "sgd"}, {"name": "adam", "beta": {"choice": [8, 9]}}]},
}
PARAMS = {"size": 100, "epochs": 5, "opt": {"name": "sgd"}, "seed": 0}


@pytest.mark.parametrize(
    ("uses", "expected"),
    [
        ([], {"opt": {"eps": 1}}),
        (["size", "seed"], {"size": 100, "seed": 0, "opt": {"eps": 1}}),
        (["opt.name"], {"opt": {"name": "sgd", "eps": 1}}),
        (["opt"], {"opt": {"name": "sgd", "beta": 1, "eps": 1}}),
        (None, {**PARAMS, "opt": {"name": "sgd", "beta": 1, "eps": 1}}),
    ],
)
def test_a_shared_stage_gets_no_default_for_a_parameter_it_does_not_list(tmp_path, uses, expected):
    (tmp_path / "base.yaml").write_text(yaml.safe_dump(BASE))
    raw = {
        "objective": {"metric": "loss", "mode": "min"},
        "search": {"trials": 4, "repeats": 2},
        "space": SPACE,
        "params_base": "base.yaml",
        "stages": {"prepare": {"command": "cat {params_file}", "uses": uses}},
    }
    config = validate(raw, {})
    params = PARAMS if uses is None else config.stages.params_of("prepare", PARAMS)
    text = params_text(
        config, "prepare", Draw(0, "", params, ""), 1, ScriptFolders("", str(tmp_path))
    )
    assert yaml.safe_load(text) == {**expected, "path": "p"}

"""`params_base`, read back by the parsers that scripts use."""

import json
import tomllib

import pytest
import yaml
from omegaconf import OmegaConf

from snaketune.config.base_file import merged_text
from snaketune.errors import SnaketuneError

PARAMS = {"optim": {"lr": 1e-5, "new": [1e20, "no"]}, "model.name": "1:30 é\n", "on": False}
MERGED = {
    "optim": {"lr": 1e-5, "decay": 3, "new": [1e20, "no"]},
    "model": {"name": "1:30 é\n"},
    "on": False,
}


def by_omegaconf(text):
    return OmegaConf.to_container(OmegaConf.create(text))


@pytest.mark.parametrize(
    ("name", "text", "parse"),
    [
        ("a.yaml", "optim: {lr: 1, decay: 3}\nmodel:\n'on': true", yaml.safe_load),
        ("a.YML", "optim:\n  lr: 1\n  decay: 3\n", by_omegaconf),
        ("a.json", '\ufeff{"optim": {"lr": 1, "decay": 3,}}', json.loads),
        ("a.toml", "on = true\r\n[optim]\r\nlr = 1\r\ndecay = 3\r\n", tomllib.loads),
    ],
)
def test_the_parameters_are_merged_in(tmp_path, name, text, parse):
    (tmp_path / name).write_text(text)
    assert parse(merged_text(tmp_path / name, PARAMS)) == MERGED


def test_the_rest_of_a_yaml_file_stays_as_it_is(tmp_path):
    kept = "# why\na: 1e-3\nb: yes\nc: !ref <a>\nd: ${a}\nshared: &s\n  lr: 1\nalso: *s\n"
    (tmp_path / "a.yaml").write_text(f"{kept}own: *s\nlayers:\n- size: 1\n")
    text = merged_text(tmp_path / "a.yaml", {"own": {"lr": 2}, "layers.0.size": 8})
    assert text == f"{kept}own:\n  lr: 2\nlayers:\n- size: 8\n"


@pytest.mark.parametrize(
    ("text", "words"),
    [(None, "there is no file"), ("a: [", "cannot be read"), ("optim: adam", "has no place")],
)
def test_a_file_that_will_not_do(tmp_path, text, words):
    if text:
        (tmp_path / "a.yaml").write_text(text)
    with pytest.raises(SnaketuneError, match=words):
        merged_text(tmp_path / "a.yaml", PARAMS)

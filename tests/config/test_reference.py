import json
import re
from pathlib import Path

import pytest
from jsonschema import Draft202012Validator

from snaketune.config import reference, yaml12
from snaketune.config.load import load
from snaketune.model.config import Config
from snaketune.model.fields import sections_in
from snaketune.model.search import MAX_TRIALS
from snaketune.model.stages import MAX_SHARDS
from snaketune.store.folder import MAX_FLOWS

ROOT = Path(__file__).parents[2]
PAGE = (ROOT / reference.DOCS_FILE).read_text("utf-8")
SCHEMA = json.loads((ROOT / reference.SCHEMA_FILE).read_text("utf-8"))
TRAIN = "stages: {train: {command: x, %s}}"


def faults(path):
    errors = Draft202012Validator(SCHEMA).iter_errors(yaml12.read_file(path).data)
    return [error.message for error in errors]


def test_the_generated_files_are_current():
    fix = "run: python -m snaketune.config.reference"
    assert reference.schema() == SCHEMA, fix
    assert reference.with_tables(PAGE) == PAGE, fix
    Draft202012Validator.check_schema(SCHEMA)


def test_every_key_is_described():
    sections = [Config]
    for section in sections:
        for key, field in section.model_fields.items():
            sections += sections_in(field.annotation)
            assert re.search(rf"\| `{key}` \|.*\| {re.escape(field.description)} \|", PAGE)


def test_the_limits_are_those_in_the_code():
    table = PAGE.partition("## Limits")[2]
    limits = [yaml12.MAX_BYTES, yaml12.MAX_DEPTH, yaml12.MAX_VALUES, 5 * yaml12.MAX_BYTES]
    for limit in [*limits, MAX_TRIALS, MAX_SHARDS, MAX_FLOWS]:
        assert f" {limit:,} " in table


@pytest.mark.parametrize("name", ["config/config.yaml", "examples/power_flow/config_torch.yaml"])
def test_the_shipped_configs_pass(name):
    assert faults(ROOT / name) == []
    assert load([ROOT / name]).hints == []


@pytest.mark.parametrize("name", ["docs/config.md", "config/README.md", "README.md"])
def test_the_examples_in_the_docs_pass(write, name):
    blocks = re.findall(r"```yaml\n(.*?)```", (ROOT / name).read_text("utf-8"), re.DOTALL)
    assert blocks
    for block in blocks:
        assert faults(write(block)) == []
        assert load([write(block)]).hints == []


@pytest.mark.parametrize(
    "text",
    [
        "objective: [{metric: a, mode: minimize}, {metric: b, mode: max}]",
        "search: {trials: 5, prune: asha, initial: {lr: 0.5}, stop: }",
        "search: {trials: 5, prune: false}\nname: 2026\nsnapshot: true",
        "search: {trials: 5, zip: [a, b], skip: {a: 1}}\n"
        "space: {a: {choice: [1, 2]}, b: {randint: [1, 2]}}",
        "space: {a: {uniform: ['1e-4', 1], type: float}, b: {normal: true, c: ~}, d: [1]}",
        "snapshot: [src]",
        "snapshot: {paths: src, ignore: '*.pt'}",
        TRAIN % "setup: [a, b], require_flag: yes, gpus: 0.25, timeout: 12:00:00",
    ],
)
def test_the_schema_takes_what_the_loader_takes(write, text):
    assert load([write(text)]).hints == []
    assert faults(write(text)) == []


@pytest.mark.parametrize(
    "text",
    [
        "search: {trails: 5}",
        "search: {trials: 0}",
        "search: {trials: 5, prune: hyperband}",
        "objective: {metric: a}",
        "space: {a: {choice: [{b: {uniform: [1]}}]}}",
        TRAIN % "timeout: 30",
    ],
)
def test_the_schema_refuses_common_slips(write, refusal, text):
    assert refusal(text)
    assert faults(write(text))

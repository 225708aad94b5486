import enum
import math
from collections import OrderedDict
from pathlib import Path

import gin
import numpy as np
import pytest
import yaml
from hypothesis import example, given
from hypothesis import strategies as st

from snaketune import SnaketuneError
from snaketune.config.yaml12 import read_text
from snaketune.model.params_files import gin_line, gin_text, yaml_text

TEXT = st.text(st.characters(exclude_categories=["Cs"]))
VALUES = st.recursive(
    st.none() | st.booleans() | st.integers() | st.floats(allow_nan=False) | TEXT,
    lambda inner: st.lists(inner, max_size=3) | st.dictionaries(TEXT, inner, max_size=3),
    max_leaves=6,
)
AWKWARD = ["1e-3", "no", "null", "010", "12:00:00", "@ref", "%macro", "a\nb = 1", "'\"\\", "é", ""]


class Colour(enum.StrEnum):
    RED = "red"


@pytest.fixture(autouse=True)
def clean_gin():
    yield
    gin.clear_config()


def through_gin(text, name):
    gin.parse_config(text)
    return gin.query_parameter(name)


@given(VALUES)
@example([*AWKWARD, 1e-7, 1e22, -math.inf])
def test_yaml_reads_back_the_same_under_both_versions(value):
    text = yaml_text({"key": value})
    assert repr(yaml.safe_load(text)["key"]) == repr(value)
    assert repr(read_text(text, "test")[0]["key"]) == repr(value)


@given(VALUES)
@example([*AWKWARD, (1,), (), -math.inf, math.inf, {"a": -1}])
def test_gin_reads_back_the_same(value):
    assert repr(through_gin(gin_line("macro", value), "%macro")) == repr(value)


def test_gin_binds_nested_names():
    assert gin_text({"Model": {"depth": 3}, "lr": 0.1}) == "Model.depth = 3\nlr = 0.1\n"


def test_other_types_are_written_as_plain_values():
    value = [np.float32(0.5), np.arange(2), Path("a/b"), OrderedDict(a={2, 1}), Colour.RED]
    expected = [0.5, [0, 1], "a/b", {"a": [1, 2]}, "red"]
    assert yaml.safe_load(yaml_text({"key": value})) == {"key": expected}
    assert through_gin(gin_line("macro", value), "%macro") == expected


@pytest.mark.parametrize(
    ("write", "words"),
    [
        (lambda: gin_line("a b", 1), "cannot bind the name 'a b'"),
        (lambda: gin_line("x", [math.nan]), "cannot hold nan, the value of x"),
        (lambda: gin_line("x", print), "gin cannot hold"),
        (lambda: yaml_text({"x": print}), "YAML cannot hold"),
    ],
)
def test_what_a_format_cannot_hold_is_refused(write, words):
    with pytest.raises(SnaketuneError, match=words):
        write()

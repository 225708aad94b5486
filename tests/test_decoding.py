import json
import math
import subprocess
import sys

import pytest
from hypothesis import given
from hypothesis import strategies as st

from snaketune.decoding import decode, parse_json, parse_number, printable

VALUES = st.recursive(
    st.none() | st.booleans() | st.integers() | st.floats(allow_nan=False) | st.text(),
    lambda inner: st.lists(inner, max_size=3) | st.dictionaries(st.text(), inner, max_size=3),
    max_leaves=6,
)


@pytest.mark.parametrize(
    "encoding", ["utf-8", "utf-8-sig", "utf-16", "utf-16-be", "utf-32", "utf-32-le", "cp1252"]
)
def test_encodings(encoding):
    assert parse_json('{"café": 0.5}\r\n'.encode(encoding)) == {"café": 0.5}


def test_windows_1252_text_is_read_as_a_whole_though_part_of_it_is_valid_utf_8():
    text = "« café\xa0»"
    assert decode(text.encode("cp1252")) == text


def test_a_byte_order_mark_on_windows_1252_text_is_dropped():
    assert decode(b"\xef\xbb\xbfcaf\xe9") == "café"


@pytest.mark.parametrize(
    ("text", "value"),
    [
        ("[.5, 5., +3, 007, 1.0D-3, \N{MINUS SIGN}2, -inf]", [0.5, 5, 3, 7, 0.001, -2, -math.inf]),
        ("[True, FALSE, None]", [True, False, None]),
        ("{'loss': 0.5, 'note': 'a \"b\"'}", {"loss": 0.5, "note": 'a "b"'}),
        ('{"a": [1, 2,],\n}\x1a', {"a": [1, 2]}),
        ('// it\'s "made\n{"a": "//b #c", # last\n}', {"a": "//b #c"}),
        ('{"a": "True, ] .5", "b": "x\ty"}', {"a": "True, ] .5", "b": "x\ty"}),
    ],
)
def test_what_hand_made_writers_put_in_json(text, value):
    assert parse_json(text.encode()) == value


@given(VALUES)
def test_the_lenient_reading_changes_no_valid_value(value):
    text = f"[{json.dumps(value, ensure_ascii=False)},]"
    assert json.dumps(parse_json(text.encode())) == json.dumps([value])


@pytest.mark.parametrize(
    "text",
    ["", " \n", '{"loss": 0,5}', '{"loss": }', "{} {}", "[1 2]", "\0\0\0\0", "[1,,2]", "[1.2.3]"],
)
def test_what_is_not_json_is_a_value_error(text):
    with pytest.raises(json.JSONDecodeError):
        parse_json(text.encode())


def test_endless_nesting_is_a_value_error():
    with pytest.raises(ValueError, match="Nested too deeply"):
        parse_json(b"[" * 1_000_000)


def test_a_file_cut_short_is_never_read():
    whole = b'{"loss": 0.125, "all": [1, 2], "note": "a}"}'
    for length in range(len(whole)):
        with pytest.raises(json.JSONDecodeError):
            parse_json(whole[:length])


@pytest.mark.parametrize("text", ["", "1,5", "1_000", "0x10", "1e", "n/a", "--1", "1" * 400 + "x"])
def test_what_is_no_number(text):
    assert parse_number(text) is None


def test_numbers_keep_their_type():
    numbers = [parse_number(text) for text in (" 12 ", "12.0", "1E2", "-nan")]
    assert repr(numbers) == "[12, 12.0, 100.0, nan]"


def test_printable_text_cannot_steer_a_terminal():
    assert printable("é\x1b[2J\n\u202e") == "é\\x1b[2J\\n\\u202e"


def test_what_every_job_imports_is_light():
    modules = ", ".join(f"snaketune.{name}" for name in ("errors", "decoding", "params", "units"))
    code = f"import sys; had = set(sys.modules); import {modules}; print(*set(sys.modules) - had)"
    output = subprocess.check_output([sys.executable, "-c", code], text=True)
    loaded = {name.partition(".")[0] for name in output.split()}
    assert loaded - sys.stdlib_module_names == {"snaketune"}
    assert "dataclasses" not in loaded

import json

import pytest

from snaketune.config.load import load

pytestmark = pytest.mark.oldest


@pytest.mark.parametrize(
    ("text", "value"),
    [
        *[("1e-3", 0.001), ("1E+3", 1000.0), (".5", 0.5), ("010", 10), ("1_000", 1000)],
        *[("0x10", 16), ("\N{MINUS SIGN}1", -1), ("5\xa0", 5), ("\u200b5", 5), ("'5'", "5")],
        *[("True", True), ("FALSE", False), ("~", None), ("", None), ("[]", []), ("{}", {})],
        *[(text, text) for text in ("no", "on", "y", "None", "12:00:00", "2026-03-14", "1_2")],
        *[("!!str 5", "5"), ("!!float 5", 5.0), ("!!int '5'", 5), ("!!bool 'true'", True)],
        ("|\n    5\n", "5\n"),
        *[("a\tb\t# c", "a\tb"), ("[gpu:1, a?b, 'c:d', x :y]", ["gpu:1", "a?b", "c:d", "x :y"])],
        ('[{"a":1, b: echo "c":d ? e}]', [{"a": 1, "b": 'echo "c":d ? e'}]),
    ],
)
def test_scalars_follow_yaml_1_2(read, text, value):
    assert json.dumps(read(f"space:\n  x: {text}").space["x"]) == json.dumps(value)


@pytest.mark.parametrize("encoding", ["utf-8", "utf-8-sig", "utf-16", "utf-16-le", "cp1252"])
@pytest.mark.parametrize("newline", ["\n", "\r\n", "\r"])
def test_encodings_and_line_ends(write, encoding, newline):
    path = write("name: café\nstages:\n  train:\n    command: |\n      a\n      b")
    path.write_bytes((path.read_text("utf-8").replace("\n", newline) + "\x1a").encode(encoding))
    config = load([path]).config
    assert (config.name, config.stages.by_name.get("train").command) == ("café", "a\nb\n")


def test_a_json_file_serves(write):
    path = write("name: é")
    raw = load([path]).raw
    path.write_text(json.dumps(raw | {"extra": {"face": "\N{SNAKE}"}}, indent="\t"))
    assert load([path]).raw == raw | {"extra": {"face": "\N{SNAKE}"}}


def test_own_keys_win_over_merged_ones_and_the_first_merged_over_later(read):
    config = read(
        "extra: {a: &a {mem: 1GB, cpus: 2}, b: &b {mem: 2GB, retries: 3}}\n"
        "stages: {train: {cpus: 4, <<: [*a, *b], command: x}}"
    )
    train = config.stages.by_name.get("train")
    assert (train.cpus, train.mem, train.retries) == (4, 10**9, 3)


@pytest.mark.parametrize(
    ("text", "line", "fix"),
    [
        ("search:\n  trials: 5\n  trials: 6", 3, "search.trials: given twice, first at c.yaml:2"),
        ("search:\n\ttrials: 5", 2, "not tabs"),
        ("search:\xa0\n  trials: 5", 2, "no-break spaces"),
        ("name: a\nextra: {a: [1, 2}", 2, "Close each quote and bracket"),
        ("name: a\nextra: {a: 1\ntune_dir: x", 2, "Close each quote and bracket"),
        ("name: 'a", 1, "Close each quote"),
        ("stages:\n  train:\n    command: {python} train.py", 3, "quote text that holds {"),
        ('name: a\ntune_dir: "(?P<a>\\S+)"', 2, "single quotes"),
        ("snapshot:\n  ignore: *.ckpt", 2, "Quote text that starts with *"),
        ("name: a\n---", 2, "Remove the ---"),
        ("```yaml", 1, "Remove the ```"),
        ("name: a\ntune_dir: \x07", 2, "control code '\\x07'. Remove it"),
        ("space:\n  a: {choice: [\u201cx\u201d]}", 2, "space.a.choice[0]: its quotes are curly"),
        ("name: !!python/object:os.system x", 1, "Write a plain value"),
        ("name: ! grep x", 1, "Write a plain value"),
        ("name: !!int x", 1, "name: 'x' is no int. Remove the tag"),
        ("extra: {<<: 3}", 1, "Point it at one"),
        ("extra: &a {b: *a}", 1, "Use fewer aliases"),
    ],
)
def test_what_is_not_yaml_is_placed_and_explained(refusal, text, line, fix):
    message = refusal(text)
    assert message.startswith(f"c.yaml:{line}: ")
    assert fix in message

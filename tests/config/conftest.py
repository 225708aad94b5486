from pathlib import Path

import pytest

from snaketune.config.load import load
from snaketune.errors import SnaketuneError

SECTIONS = {
    "objective": "{metric: loss, mode: min}",
    "search": "{trials: 5}",
    "space": "{lr: {uniform: [0, 1]}}",
    "stages": "{train: {command: ./train}}",
}


@pytest.fixture
def write(tmp_path, monkeypatch):
    """Writes `text` from line 1 on, and after it the required sections that it lacks."""
    monkeypatch.chdir(tmp_path)

    def write(text):
        rest = [f"{k}: {v}" for k, v in SECTIONS.items() if f"\n{k}:" not in f"\n{text}"]
        Path("c.yaml").write_text("\n".join([text, *rest, ""]), "utf-8")
        return Path("c.yaml")

    return write


@pytest.fixture
def read(write):
    return lambda text, *overrides: load([write(text)], overrides).config


@pytest.fixture
def refusal(read):
    def refusal(text, *overrides):
        with pytest.raises(SnaketuneError) as caught:
            read(text, *overrides)
        return str(caught.value)

    return refusal

import pytest
from hypothesis import given
from hypothesis import strategies as st

from snaketune.units import format_duration, format_size, mebibytes, parse_duration, parse_size


@pytest.mark.parametrize(
    ("text", "seconds"),
    [
        *[("500ms", 0.5), ("90s", 90), ("30 Minutes", 1800), ("1.5h", 5400), ("1h 30m", 5400)],
        *[("12H", 43200), ("2 days", 172800), ("1w", 604800), ("12\xa0h", 43200)],
        *[("12:00:00", 43200), ("100:00:01", 360001), ("2-01:00:00", 176400)],
    ],
)
def test_durations(text, seconds):
    assert parse_duration(text) == seconds


@pytest.mark.parametrize(
    ("value", "fix"),
    [
        (30, "Write 30s, 30m or 30h"),
        ("90:30", "Write 90h30m or 90m30s"),
        *[(value, "above zero") for value in (0, "0s", "00:00:00", "9999999w")],
        *[(value, "like 90s") for value in ("-5s", "1,5h", "1h30", "2 months", True, "0:61:00")],
        pytest.param("11s" * 200 + "!", "like 90s", id="no backtracking"),
        pytest.param("9" * 500 + ":00:00", "like 90s", id="no overflow"),
    ],
)
def test_a_refused_duration_comes_with_a_fix(value, fix):
    with pytest.raises(ValueError, match=fix):
        parse_duration(value)


@pytest.mark.parametrize(
    ("text", "size"),
    [
        *[("8G", 8 * 10**9), ("8 gb", 8 * 10**9), ("8 GiB", 8 * 2**30), ("512Mi", 2**29)],
        *[("1.1GB", 1_100_000_000), ("8.3GB", 8_300_000_000), (".5T", 5 * 10**11)],
    ],
)
def test_sizes(text, size):
    assert parse_size(text) == size


@pytest.mark.parametrize(
    ("value", "fix"),
    [(8, "8MB or 8GB"), ("0GB", "above zero"), ("1,5GB", "like 500MB"), ("-1G", "like 500MB")],
)
def test_a_refused_size_comes_with_a_fix(value, fix):
    with pytest.raises(ValueError, match=fix):
        parse_size(value)


def test_schedulers_are_never_asked_for_less():
    assert [mebibytes(size) for size in (1, 2**20, 2**20 + 1)] == [1, 1, 2]


@given(st.floats(0.01, 1e8), st.integers(10**5, 10**12))
def test_what_is_shown_can_be_typed_back(seconds, size):
    assert parse_duration(format_duration(seconds)) == pytest.approx(seconds, rel=0.02)
    assert parse_size(format_size(size)) == pytest.approx(size, rel=0.001)

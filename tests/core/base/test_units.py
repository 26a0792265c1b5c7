import argparse

import pytest

from enforcer.console.units import age, size
from enforcer.core.base.units import parse_duration, parse_size

NEITHER = ["", " ", "-1", "nan", "inf", "1e999", "9" * 400, "1..5", "1,5", "1 2", "0x10", "5%", "1\0", "e", "m", "-1m"]


@pytest.mark.parametrize(
    ("text", "seconds"),
    {
        "0": 0,
        "90": 90,
        "1.5": 1.5,
        "1e-3": 0.001,
        "500ms": 0.5,
        "0s": 0,
        "30M": 1800,
        " 30 m ": 1800,
        "1.5h": 5400,
        ".5h": 1800,
        "1h30m": 5400,
        "1h 30m": 5400,
        "1d12h": 129600,
        "1m0.5s": 60.5,
        "2w": 1209600,
    }.items(),
)
def test_durations(text, seconds):
    assert parse_duration(text) == seconds


@pytest.mark.parametrize("text", [*NEITHER, "1h30", "1h-30m", "1hh", "1 h m", "1y", "5GB", "1e308w", "3 weeks"])
def test_what_is_no_duration(text):
    with pytest.raises(ValueError, match="expected"):
        parse_duration(text)


@pytest.mark.parametrize(
    ("text", "count"),
    {"0": 0, "12": 12, "12b": 12, "1e3": 1000, "2k": 2048, "2Ki": 2048, "5 GB": 5 << 30, "1.5GiB": 3 << 29}.items(),
)
def test_sizes(text, count):
    assert parse_size(text) == size(text) == count and type(parse_size(text)) is int


@pytest.mark.parametrize("text", [*NEITHER, "1g2m", "1g2", "1ib", "1h", "1e308t"])
def test_what_is_no_size(text):
    with pytest.raises(ValueError, match="expected"):
        parse_size(text)


def test_an_age_takes_any_duration_that_is_unambiguous():
    assert [age(text) for text in ("0", "1.5h", "1h30m")] == [0, 5400, 5400]
    for text in ("30", "6M", "", "soon"):
        with pytest.raises(argparse.ArgumentTypeError):
            age(text)

"""Text for people."""

import pytest

from enforcer.core.base import text


@pytest.mark.parametrize(
    ("raw", "shown"), [("é b", "é b"), ("\x1b[2J\n", r"\x1b[2J\n"), ("\u202e", r"\u202e"), ("\udcff", r"\xff")]
)
def test_a_notice_is_one_inert_line(capfd, raw, shown):
    text.notice(raw)
    assert capfd.readouterr() == ("", f"enforcer: {shown}\n")


def test_shorten():
    assert (text.shorten("abcdef", 6), text.shorten("abcdefg", 6)) == ("abcdef", "abc...")


@pytest.mark.parametrize(
    ("word", "expected"), [("chek", "; did you mean 'check'?"), ("zzz", "; expected one of: check, run")]
)
def test_suggestion(word, expected):
    assert text.suggestion(word, ["run", "check"]) == expected

from fnmatch import fnmatchcase

from hypothesis import given
from hypothesis import strategies as st

from enforcer.core.policy.match.wildcards import matcher


@given(st.text("ab*", max_size=4) | st.text("ab*?[]\n", max_size=4), st.text("ab*\n", max_size=3))
def test_it_agrees_with_fnmatch(wildcard, name):
    assert bool(matcher(wildcard)(name)) == fnmatchcase(name, wildcard)


def test_the_two_ends_may_not_overlap():
    assert matcher("ab*ba")("abba") and not matcher("ab*ba")("aba")

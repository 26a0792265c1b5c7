"""Globs: their syntax, and the matcher against a regular expression written from the documentation."""

import re

import pytest
from hypothesis import given
from hypothesis import strategies as st

from enforcer.core.policy.match import globs
from enforcer.core.policy.match.globset import GlobSet


@pytest.mark.parametrize(
    ("glob", "matched", "unmatched"),
    [
        ("/a/*.py", "/a/x.py /a/.py /a/.x.py", "/a/b/x.py /a/x.pyc /a/X.PY"),
        ("/a/**/*.py", "/a/x.py /a/b/c/x.py", "/b/x.py /a"),
        ("/a/**", "/a /a/b /a/b/c", "/ab /"),
        ("/a/**.py", "/a/x.py /a/b/x.py", "/a/x.c"),
        ("/a/?", "/a/b /a/é", "/a /a/bc"),
        ("/a/[b-d]", "/a/c", "/a/e /a/-"),
        ("/a/[!b]", "/a/c", "/a/b"),
        ("/a/[^b]", "/a/c /a/^", "/a/b"),
        ("/a/{b,c{d,e}}", "/a/b /a/cd /a/ce/f", "/a/c"),
        (r"/a/\*", "/a/*", "/a/b"),
        (r"/a/*/\{b\}", "/a/x/{b}", "/a/x/b"),
        ("/a//./b/", "/a/b /a/b/c", "/a /a/bc"),
        ("/a/b..c", "/a/b..c", "/a/c"),
        ("src", "/h/w/src /h/w/src/x", "/src /h/w/sub/src"),
        (".", "/h/w /h/w/x", "/h"),
        ("**/x", "/h/w/x /h/w/a/x", "/h/x"),
        ("~", "/h /h/x", "/"),
        ("{~/a,~/b}", "/h/a /h/b", "/h/w/~/a"),
        ("./~", "/h/w/~", "/h/x"),
        ("${CWD}/x", "/h/w/sub/x", "/h/w/x"),
        ("${UNSET:-~/x}", "/h/x", "/h/y"),
        ("${EMPTY:-${UNSET:-/x}}/y", "/x/y", "/y"),
        ("${HOME:-/x}", "/h", "/x"),
        ("${ODD}", "/a*b/{c,d}", "/axb/{c,d} /a*b/c"),
    ],
)
def test_matching(context, glob, matched, unmatched):
    found = GlobSet(globs.parse(glob, context))
    assert [path for path in f"{matched} {unmatched}".split() if found.match(path)] == matched.split()


@pytest.mark.parametrize(
    ("glob", "problem"),
    [
        ("", "empty"),
        ("!", "empty"),
        ("../x", "'..'"),
        ("/a/*/../x", "'..'"),
        ("/a/{b,..}", "'..'"),
        (r"/a/\.\.", "'..'"),
        ("/a/[b", "never closed"),
        ("/a/{b", "never closed"),
        ("/a/[z-a]", "backwards"),
        ("/a/[[:alpha:]]", "named classes"),
        ("/a\\", "backslash"),
        (r"src\secrets", "separate directories with /"),
        ("~root/x", "only ~/"),
        ("{a,~root}", "only ~/"),
        ("$HOME/x", "needs braces"),
        ("{$HOME/x,y}", "needs braces"),
        ("${UNSET}/x", "unset"),
        ("${EMPTY}/**", "unset or empty"),
        ("${1}", "not a variable's name"),
        pytest.param("a" * 4097, "at most 4096", id="long"),
        pytest.param("{a,b}" * 500, "at most 1024", id="many alternatives"),
        pytest.param("${U:-" * 500 + "}" * 500, "at most 100", id="deep defaults"),
    ],
)
def test_bad_globs(context, glob, problem):
    with pytest.raises(ValueError, match=re.escape(problem)):
        globs.parse(glob, context)


def test_symlinks_in_the_fixed_prefix_are_resolved(context, tmp_path):
    (tmp_path / "link").symlink_to("real")
    found = GlobSet(globs.parse(f"{tmp_path}/link/*.py", context))
    assert found.match(f"{tmp_path.resolve()}/real/x.py")


PIECES = {
    "a": "a",
    "b": "b",
    ".x": r"\.x",
    "?": "[^/]",
    "[ab]": "[ab]",
    "[!a]": "[^a/]",
    r"\*": r"\*",
    "{a,bb}": "(?:a|bb)",
    "*b": "[^/]*b",
    "a*a": "a[^/]*a",
    "a**b": "a.*b",
}
components = st.one_of(
    st.sampled_from([("**", "(?:/[^/]+)*"), ("*", "/[^/]+")]),
    st.lists(st.sampled_from(sorted(PIECES)), min_size=1, max_size=2).map(
        lambda pieces: ("".join(pieces), "/" + "".join(PIECES[piece] for piece in pieces))
    ),
)
names = st.sampled_from(["a", "b", "aa", "ab", "bb", ".x", "a.x", "*", "\n"])


@given(st.lists(st.lists(components, min_size=1, max_size=3), min_size=1, max_size=3), st.lists(names, max_size=4))
def test_the_matcher_agrees_with_the_reference(context, drawn, extra):
    patterns, expressions = [], []
    for parts in drawn:
        glob = "/r/" + "/".join(text for text, _ in parts)
        plain = not re.search(r"[*?[]", glob.replace(r"\*", ""))
        patterns += globs.parse(glob, context)
        expressions.append("/r" + "".join(regex for _, regex in parts) + "(?:/.*)?" * plain)
    found, reference = GlobSet(patterns), re.compile("|".join(expressions), re.DOTALL)
    short = ["", "/a", "/b", "/ab", "/bb", "/.x"]
    for path in {f"/r{first}{second}" for first in short for second in short} | {"/".join(["/r", *extra])}:
        assert bool(found.match(path)) == bool(reference.fullmatch(path)), path


@given(st.text("ab*?[]{},\\!$~-^ ", min_size=1, max_size=8))
def test_a_quoted_name_matches_only_itself(context, name):
    for prefix, path in (("/r/", "/r/"), ("/r/*/", "/r/x/")):
        found = GlobSet(globs.parse(prefix + globs.quote(name), context))
        assert found.match(path + name)
        assert not found.match(path + name + "a")


@given(st.text("a/*?[]{},\\!$~.-^:", max_size=12))
def test_any_text_is_a_glob_or_a_value_error(context, text):
    try:
        patterns = globs.parse(text, context)
    except ValueError as error:
        assert str(error)
    else:
        assert all(pattern.prefix.startswith("/") and ".." not in pattern.prefix.split("/") for pattern in patterns)
        assert GlobSet(patterns).match("/h/w/a/a") in (None, *patterns)


@given(st.lists(st.lists(st.sampled_from(["a" * 100, "b", "key"]), max_size=9), max_size=20))
def test_long_paths_match_whatever_was_asked_before(walks):
    patterns = [globs.Pattern("", "/", "/", ("**", "b", "*", "key"))]
    used = GlobSet(patterns)
    for names in walks:
        path = "/" + "/".join(names)
        assert bool(used.match(path)) == (names[-3:-2] == ["b"] and names[-1] == "key")

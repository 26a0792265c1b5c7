import random
import re
import warnings

import pytest

from enforcer.core.policy.exec.regex_literals import required_literals

PARTS = [*"abcab ()()|*+?.^$[]{},-#\n\\", "(?:", "(?i:", "(?x:", "(?#", "(?=", "(?!", "(?<=a)", "(?P<n>", "(?(1)", "[^"]
PARTS += ["{2}", "{,1}", "{0}", r"\x61", r"\141", r"\0", r"\1", r"\b", r"\N{DIGIT ONE}", r"\u0061", r"\)", r"\|", "1"]


@pytest.mark.parametrize(
    ("pattern", "literals"),
    {
        r"^git\s+push .*--force$": ["git", "push ", "--force"],
        r"example\.com/(a|b)/x": ["example.com/", "/x"],
        "(?i)Push": ["Push"],
        "pushy?": ["push"],
        "pushy{,2}+ed": ["push", "ed"],
        "a{b}": ["a{b}"],
        r"\x70ush\N{DIGIT ONE}\160\U00000070": ["ush"],
        r"ab[]|(]cd[^]\]]ef": ["ab", "cd", "ef"],
        r"(a\)b[)]c)?d": ["d"],
        "push|pull": [],
        "(?x)p u s h": [],
        "pushy(?#comment)?": [],
        "(?x:a # )push(\n)": [],
    }.items(),
)
def test_literals(pattern, literals):
    assert required_literals(re.compile(pattern)) == literals


def test_whatever_is_reported_is_a_top_level_literal_to_pythons_own_parser():
    chance, reported = random.Random(0), 0
    for _ in range(40_000):
        source = "".join(chance.choices(PARTS, k=chance.randint(1, 9)))
        with warnings.catch_warnings(action="ignore"):
            try:
                pattern, parsed = re.compile(source), re._parser.parse(source)
            except re.error:
                continue
        text = "".join(chr(value) if code is re._parser.LITERAL else "\uffff" for code, value in parsed)
        literals = required_literals(pattern)
        assert all(literal in text for literal in literals), source
        reported += len(literals)
    assert reported > 3000

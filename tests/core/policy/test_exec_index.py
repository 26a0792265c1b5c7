"""Sifting a long list of rules never changes a verdict."""

import json
import random
import re
import sys

import pytest

from enforcer.core.policy.exec import evaluator
from enforcer.core.policy.exec import index as exec_index
from enforcer.core.policy.exec.index import RuleIndex
from enforcer.core.policy.exec.request import ExecRequest, NoLineage, Program

DIGESTS = [digit * 64 for digit in "abc"]
NAMES = ["/t/fetch", "/t/curl", "/u/curl", "/h/w/bin/tool", "/memfd:x (deleted)", "/u//git"]
DIRECTORIES = ["/h/w", "/h/w/src", "/", "/t", "(unreachable)/t"]
WORDS = ["push", "PUSH", "--force", "pus", "pu\nsh", "status", "-f", "pushpush", "é€ßø", "a b", "x" * 9]
WORDS += [
    "pu\u017fh",
    "\u212a\u0130\u0131L",
    "http://a.test/",
    "https://B.a.test:8",
    "http://c.test\\@a.test",
    "http://d",
]
VALUES = {
    "exe": NAMES[:4],
    "exe_basename": ["curl", "git", "tool"],
    "exe_glob": ["/t/*", "/u/curl", "**/tool", "bin/**", "/**", "/{t,u}/c*", "/u/git", "**/b?n/tool", "**/[c]url"],
    "argv_host_in": ["a.test", "*.a.test", "b.a.test:8", "*", "d:1"],
    "exe_sha256": DIGESTS,
    "cwd_glob": ["src", "/t", "**/src", "/h/*"],
    "argv_contains": [*WORDS, "curl push", "/t/curl --force"],
    "argv_regex": [
        *("^curl push", "push|status", "push|pushpush", "(?i)push", "(?i:push) --force", "push?$", "(push)+", "pu.sh"),
        *("(?x) p u s h  # --force", "(?!curl push)^curl", r"\x70ush", "pu[s]h", "é€ßø", "x{9}", "(status)? --force"),
        *("(?i)KIIL", "(?i)CURL pus", "(?i)É€ßØ", "(?ia)pusH"),
    ],
}


def rules(chance):
    for number in range(60):
        yield f"[[rule]]\nid = 'r{number}'\naction = '{chance.choice(['allow', 'deny'])}'"
        for key in chance.sample(sorted(VALUES), chance.randint(1, 3)):
            values = json.dumps(chance.sample(VALUES[key], chance.randint(1, 2)))
            yield f"{key}{'_not' * (chance.random() < 0.15)} = {values}"


def program(chance):
    names = tuple(chance.sample(NAMES, chance.randint(1, 2)))
    argv = [names[0].rpartition("/")[2], *chance.sample(WORDS, chance.randint(0, 3))]
    return Program(names, names[: chance.randint(0, 2)], names[-1], argv, tuple(NAMES[1 : chance.randint(0, 2)]))


@pytest.mark.parametrize("seed", range(8))
def test_every_rule_that_matches_passes_the_sieve(shelf, monkeypatch, seed):
    monkeypatch.setattr(exec_index, "_SEARCHES", seed % 2 * 1000)
    chance = random.Random(seed)
    policy = shelf.load("\n".join(rules(chance)))
    full, rule_index = evaluator.ExecEvaluator(policy.rules, "deny"), RuleIndex(dict(enumerate(policy.rules)))
    alone = [evaluator.ExecEvaluator([rule], "deny") for rule in policy.rules]
    matches = sifted = 0
    for _ in range(60):
        programs = [program(chance) for _ in range(chance.randint(1, 2))]
        digests = {each.resolved: chance.choice(DIGESTS) for each in programs}
        request = ExecRequest(programs[0], tuple(programs[1:]), chance.choice(DIRECTORIES), 0, NoLineage(), digests)
        matching = [index for index, each in enumerate(alone) if each.evaluate(request).rule_id != "<default>"]
        possible = set(rule_index.possible(request))
        assert set(matching) <= possible
        assert full.evaluate(request).rule_id == (f"r{matching[0]}" if matching else "<default>")
        matches, sifted = matches + len(matching), sifted + len(policy.rules) - len(possible)
    assert matches > 100 and sifted > 500


def test_the_lookalikes_are_all_that_ignoring_case_matches():
    others = "".join(map(chr, range(128, sys.maxunicode + 1)))
    assert set(map(ord, re.findall(r"(?i)[\x00-\x7f]", others))) == set(exec_index._LOOKALIKES)


def test_a_condition_with_no_items_is_always_tried(shelf):
    (rule,) = shelf.load("[[rule]]\nid = 'a'\naction = 'deny'\nexe_glob = '/a'").rules
    empty = rule._replace(conditions=[rule.conditions[0]._replace(items=[])])
    request = ExecRequest(program(random.Random(1)), (), "/", 0, NoLineage(), {})
    assert list(RuleIndex({0: rule, 1: empty}).possible(request)) == [1]

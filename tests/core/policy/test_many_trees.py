"""Patterns that share their trees match as they would with one for each tree."""

import random
import tomllib

from enforcer.core.policy.context import Context
from enforcer.core.policy.files.rules import HIDE, read_files
from enforcer.core.policy.match.globs import spread
from enforcer.core.policy.match.globset import GlobSet
from enforcer.core.policy.table import BUILT_IN, Source

PROFILE = '[filesystem]\ndeny_globs = ["**/.env", "**/.idea/**", "**/.git/config", "!**/vendor/**", "/a/b"]'
NAMES = ("a", "b", "c", "vendor", ".env", ".idea", ".git", "config")


def patterns_for(trees):
    texts = ((PROFILE, BUILT_IN), (f'[filesystem]\nallow_globs = {trees}\ndeny_globs = "!/c/a"', BUILT_IN + 1))
    sources = [Source("test", "", tomllib.loads(text), rank) for text, rank in texts]
    return read_files(sources, Context({"HOME": "/h", "WORKSPACE": "/h/w"}, str)).patterns[HIDE]


def test_shared_patterns_match_as_separate_ones_do():
    chance = random.Random(1)

    def path(depth):
        return "".join(f"/{name}" for name in chance.choices(NAMES, k=chance.randint(1, depth)))

    for _ in range(10):
        trees = [path(4) for _ in range(60)]
        patterns = patterns_for(trees)
        shared, separate = GlobSet(patterns), GlobSet(spread(patterns))
        assert len(shared.patterns) < len(separate.patterns)
        for asked in (*trees, *(path(5) for _ in range(100)), *(chance.choice(trees) + path(3) for _ in range(200))):
            for directory in (False, True):
                assert bool(shared.match(asked, directory)) == bool(separate.match(asked, directory)), asked
            assert shared.after(asked).live >= separate.after(asked).live, asked
            assert bool(shared.leads_towards(asked)) >= bool(separate.leads_towards(asked)), asked


def test_more_grants_add_no_patterns():
    few, many = (patterns_for([f"/g/{n}/out" for n in range(count)]) for count in (20, 2000))
    assert len(few) == len(many)

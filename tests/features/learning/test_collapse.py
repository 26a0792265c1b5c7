import random
import re

from enforcer.core.base import paths
from enforcer.core.policy.context import Context
from enforcer.core.policy.match import globs
from enforcer.core.policy.match.globset import GlobSet
from enforcer.features.learning.generate.collapse import MAX_ENTRIES, PathCollapser
from enforcer.features.learning.generate.escape import Escaper
from enforcer.registry import FEATURES

VARIABLES = {"HOME": "/h", "WORKSPACE": "/h/my work", "REPO": "/h/my work", "SANDBOX_CACHE": "/h/cache"}
CONTEXT = Context(VARIABLES, str, features=FEATURES)


def folded(found, threshold):
    directory = PathCollapser(threshold, lambda path: path.count("/") > 1)
    for path in found:
        directory.add(path)
    return directory


def test_folding_covers_every_path_in_any_order_and_stops_where_it_must():
    chance = random.Random(1)
    for _ in range(200):
        found = ["/" + "/".join(chance.choices("abcd", k=chance.randint(2, 5))) for _ in range(chance.randint(1, 40))]
        threshold = chance.randint(1, 4)
        entries = folded(found, threshold).entries
        assert entries == folded(chance.sample(found, len(found)), threshold).entries
        assert all(paths.nearest(path, entries) for path in found) and all(each.count("/") > 1 for each in entries)


def test_what_cannot_be_folded_is_bounded():
    assert len(folded((f"/top/{n}/file" for n in range(3 * MAX_ENTRIES)), 5).entries) == MAX_ENTRIES


def test_any_name_is_spelled_as_itself():
    chance, escaper = random.Random(2), Escaper(CONTEXT)
    pieces = [*"*?[]{},\\$!~ \n'\"-^a", "${HOME}", "**", "Ab12Cd34"]
    for _ in range(1000):
        name = "".join(chance.choices(pieces, k=chance.randint(1, 6)))
        path = f"{chance.choice(['/h', '/h/my work', '/tmp'])}/{name}"
        [pattern] = globs.parse(escaper.glob(path), CONTEXT)
        assert pattern.plain and pattern.prefix == path
        general = globs.parse(escaper.glob(path, general=True), CONTEXT)
        assert len(general) == 1 and GlobSet(general).match(path) and len(general[0].tail) == 1
        assert re.fullmatch(escaper.argument(path), path) and re.fullmatch(escaper.argument(name), name)


def test_temporary_names_and_places_in_arguments_are_generalised():
    escaper = Escaper(CONTEXT)
    names = {"ccAb3xYz.s": "cc*.s", "tmp.aBcDeFgHiJ": "tmp.*", "tmpab_cdefg": "tmp*", "go-build81723": "go-build[0-9]*"}
    for name, glob in (names | {"Release": "Release", "python3": "python3"}).items():
        assert escaper.glob(f"/tmp/{name}", general=True) == f"/tmp/{glob}"
    pattern = escaper.argument("/h/my work/build")
    assert re.fullmatch(pattern, "/elsewhere/build") and not re.fullmatch(pattern, "/etc /elsewhere/build")
    assert not re.fullmatch(escaper.argument("https://ab12cd34.example/x"), "https://zz99yy88.example/x")

"""Notices for patterns that match nothing, and for exceptions that are too wide."""

import os

import pytest

from enforcer.core.base import paths
from enforcer.core.plan.scan import Scan
from enforcer.core.policy.context import Context
from enforcer.core.policy.files.rules import HIDE, PROTECT, read_files
from enforcer.core.policy.table import BUILT_IN, Source
from enforcer.core.sandbox.scan.near_misses import near_misses
from enforcer.core.sandbox.scan.walk import Walk

FILES = """w/private/notes w/certs/server.key w/config/secrets.yml w/Vault/a w/dump1.sql w/main.py w/.env w/top.crt
    w/certs/deep.crt w/node_modules/x/test.pem w/node_modules/x/build/a w/odd[1]/a notes/diary closed/diary"""


@pytest.fixture
def notices(tmp_path):
    for name in FILES.split():
        (tmp_path / name).parent.mkdir(parents=True, exist_ok=True)
        (tmp_path / name).touch()
    home = paths.resolve(str(tmp_path))
    context, trees = Context({"HOME": home, "WORKSPACE": f"{home}/w"}, paths.resolve), (f"{home}/w", f"{home}/notes")

    def notices(*texts, key=HIDE):
        tables = ({HIDE: ["**/.env", "~/notse/x"]}, {key: list(texts)})
        sources = [
            Source(name="test", path="", text="", data={"filesystem": table}, rank=BUILT_IN + rank)
            for rank, table in enumerate(tables)
        ]
        files = read_files(sources, context)
        walks = (Walk(each, files.patterns[each], trees, os.getuid(), lambda *_: False) for each in (HIDE, PROTECT))
        found = tuple(restriction for walk in walks for restriction in walk.search().restrictions)
        scan = Scan(trees[0], restrictions=found, reachable=trees, writable=trees)
        return [line.replace(home, "HOME") for line in near_misses(files, scan, home)]

    return notices


@pytest.mark.parametrize("key", [HIDE, PROTECT])
@pytest.mark.parametrize(
    ("written", "meant"),
    [
        ("privat", "private"),
        ("pirvate/", "private"),
        ("privat/notes", "private/notes"),
        ("vault", "Vault"),
        ("*.key", "'**/*.key'"),
        ("*.{p12,key}", "'**/*.key'"),
        ("secrets.yml", "'**/secrets.yml'"),
        ("config/secrets.yaml", "config/secrets.yml"),
        ("**/secret.yml", "'**/secrets.yml'"),
        ("cert/*.key", "'certs/*.key'"),
        ("certs/*.KEY", "'certs/*.key'"),
        ("**/*.kye", "'**/*.key'"),
        ("/private", "private"),
        ("~/notse", "'~/notes'"),
        ("odd1]", "'odd[[]1]'"),
    ],
)
def test_a_near_miss_gets_a_spelling_that_works(notices, key, written, meant):
    [line] = notices(written, key=key)
    assert line.startswith(f"{key}: ") and line.endswith(f" matches nothing; did you mean {meant}?")
    assert notices(meant.strip("'"), key=key) == []


@pytest.mark.parametrize(
    "texts",
    [
        *(["private"], ["*.crt"], ["{private,privat}"], ["~/closed"]),  # these match
        *(["later"], ["**/*.p12"], ["*.pem"], ["build"], ["dump2.sql"], ["*.pyc"], ["/absent/x"]),
        *(["~/closd"], [".envv"], ["privat", "private"]),  # what they nearly match is closed already
        *(["!.env"], ["!**/.env"], ["~", "!${WORKSPACE}"], ["!later"]),
    ],
    ids=" ".join,
)
def test_other_patterns_get_no_notice(notices, texts):
    assert notices(*texts) == []


def test_an_exception_that_is_too_wide_is_told_what_to_name(notices):
    assert notices("!**/.env*") == [
        "HOME/w/.env stays hidden, as its rule is narrower than the exception '**/.env*'; --unhide .env lifts it"
    ]

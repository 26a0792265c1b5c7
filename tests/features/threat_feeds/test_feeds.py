"""Reading threat lists, and searching their index."""

import contextlib
import os

import pytest
from hypothesis import given
from hypothesis import strategies as st

from enforcer.core.policy.match import hosts
from enforcer.features.threat_feeds.index import FeedStore, Threats
from enforcer.features.threat_feeds.parse import domains
from enforcer.features.threat_feeds.section import Feed, ThreatFeeds

FEED = Feed("bad", "https://feeds.example/hosts")
PUBLISHED = """\
# Title: bad.invalid
127.0.0.1 localhost
127.0.0.1 localhost.localdomain
255.255.255.255 broadcasthost
fe80::1%lo0 localhost
0.0.0.0 0.0.0.0

0.0.0.0 one.example
127.0.0.1\tTwo.Example.  three.example # four.invalid
:: b\u00fccher.example
! five.invalid
*.six.example
||seven.example^
com
eight.example"""
LISTED = {f"{label}.example" for label in ("one", "two", "three", "xn--bcher-kva", "six", "seven", "eight")}


@pytest.mark.parametrize("encoding", ["utf-8", "utf-8-sig", "utf-16"])
@pytest.mark.parametrize("ending", ["\n", "\r\n", "\r"])
def test_lists_parse_as_they_are_published(encoding, ending):
    assert set(domains(PUBLISHED.replace("\n", ending).encode(encoding))) == LISTED


@given(st.binary() | st.text("ab.01 #\n*|").map(str.encode))
def test_any_bytes_give_names_or_a_clear_error(data):
    found = []
    with contextlib.suppress(ValueError):
        found += domains(data)
    assert all("." in name and hosts.normalise(name) == name for name in found)


@pytest.fixture
def store(tmp_path):
    store = FeedStore(str(tmp_path))
    store.keep(FEED, b"bad.example\n", ("tag", ""))
    return store


@pytest.mark.parametrize(
    ("host", "listed"),
    [("bad.example", True), ("a.b.bad.example", True), ("notbad.example", False), ("a.fine.bad.example", False)],
)
def test_a_domain_covers_its_subdomains_but_for_the_allowlist(store, host, listed):
    threats = Threats(ThreatFeeds((FEED,), frozenset({"fine.bad.example"})))
    threats.load(FEED.name, store.opened([FEED])[FEED.name])
    assert threats.find(host) == (("bad", "bad.example") if listed else None)


@pytest.mark.parametrize(
    "data",
    [
        b"",
        b"# nothing\n",
        b"<h1>Sign in at wifi.example</h1>\n",
        b'{"error":"see feeds.example"}\n',
        b"429 see feeds.example\n",
    ],
)
def test_what_is_not_a_list_leaves_the_copy(store, data):
    with pytest.raises(ValueError):
        store.keep(FEED, data, ())
    assert store.copy(FEED)[:2] == (1, ("tag", ""))


@pytest.mark.parametrize("damage", [lambda path: os.truncate(path, 4100), lambda path: os.chmod(path, 0o666)])
def test_a_damaged_copy_is_fetched_again(store, damage):
    assert store.due_in(FEED, 3600) > 0
    damage(store.path(FEED))
    assert store.due_in(FEED, 3600) == 0 and not store.opened([FEED])

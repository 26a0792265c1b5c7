"""The forms in which people write a block list's lines."""

import pytest

from enforcer.features.threat_feeds.index import FeedStore
from enforcer.features.threat_feeds.parse import ADDRESS, EXCEPTION, PARTIAL, UNKNOWN, Skipped, domains
from enforcer.features.threat_feeds.section import Feed

BLOCKING = """\
https://evil.test/
HTTP://Evil.Test
https://evil.test:8443/*
https://bank.test@evil.test/
*://*.evil.test/*
evil.test/
evil.test:443
evil.test#note
evil.test # see bank.test
https://evil.test/ # see bank.test
hxxps://evil[.]test
||evil.test^
||evil.test
||evil.test^|
||evil.test^$third-party
||evil.test^$important,all
||evil.test^$document,popup
"||evil.test^$third-party",,
|https://evil.test^
evil.test (phishing)
evil.test (imitates bank.test, since May)
evil.test [malware]
evil.test - a copy of bank.test
evil.test: phishing
evil.test phishing
evil.test,phishing,2030-01-31
evil.test\tfake bank\t2030-01-31
2030-01-31;evil.test;phishing
| evil.test | phishing |
"evil.test",
- evil.test
12. evil.test
0.0.0.0 evil.test (imitates bank.test)
0.0.0.0,evil.test
address=/evil.test/0.0.0.0
address=/evil.test/#
server=/evil.test/
local-zone: "evil.test" always_nxdomain
evil.test CNAME .
*.evil.test 300 IN CNAME .""".splitlines()

LEFT_OUT = {
    EXCEPTION: [
        *("@@||shared.test^", "@@||shared.test^$document", "||shared.test^$badfilter", "shared.test (allowed)"),
        *("shared.test OK", "shared.test,whitelist", "shared.test - do not block", "shared.test CNAME rpz-passthru."),
        "allow shared.test",
    ],
    PARTIAL: [
        *("https://shared.test/someone", "shared.test/someone", "https://shared.test/?id=1", "https://shared.test/#/x"),
        *("||shared.test/ads^", "||shared.test^*/ads", "|https://shared.test/|", "||shared.test^$script"),
        *("||shared.test^$third-party,domain=a.test", "||shared.test^$removeparam=x", "||shared.test^$~third-party"),
        *("shared.test##.banner", "a.test,shared.test#@#.banner", "shared.test#?#div", "shared.test$$script"),
        *(
            "https://shared.test/;id=1",
            "https://shared.test/x (phishing)",
            "shared.test/x,shared.test,bad",
        ),
    ],
    ADDRESS: ["203.0.113.7", "203.0.113.0/24", "http://203.0.113.7/", "203.0.113.7:443", "203.0.113.7 (scanner)"],
    UNKNOWN: [
        *("someone@shared.test", "com", "||ads*.shared.test^", "/shared.test/", "shared.test is down for now"),
        *("server=/shared.test/192.0.2.1", "server=/shared.test/#", "~shared.test", "(shared.test)"),
    ],
}


def read(line):
    skipped = Skipped()
    return list(domains(f"a.example\n{line}\n".encode(), skipped))[1:], skipped.counts


@pytest.mark.parametrize("line", BLOCKING)
def test_a_line_that_blocks_a_host_lists_it_and_no_other(line):
    assert read(line) == (["evil.test"], {})


@pytest.mark.parametrize(("reason", "line"), [(reason, line) for reason in LEFT_OUT for line in LEFT_OUT[reason]])
def test_any_other_line_lists_nothing_and_is_counted(reason, line):
    assert read(line) == ([], {reason: 1})


@pytest.mark.parametrize(
    "line", ["", "! shared.test", "## shared.test", "[Adblock Plus 2.0]", ",,", "::1 ip6-localhost"]
)
def test_comments_and_boilerplate_are_not_counted(line):
    assert read(line) == ([], {})


def test_a_second_name_in_a_row_is_not_guessed_at():
    assert read("evil.test,bank.test,phishing") == (["evil.test"], {UNKNOWN: 1})


def test_the_index_keeps_the_report(tmp_path):
    store, feed = FeedStore(str(tmp_path)), Feed("bad", "https://feeds.example/")
    store.keep(feed, b"evil.test\n" + b"shared.test/x\n" * 7 + b"?\n", ())
    assert store.copy(feed).skipped == f"lines 2, 3, 4, 5, 6 and 2 more ({PARTIAL}); line 9 ({UNKNOWN})"


def test_an_index_of_format_1_is_made_again(tmp_path):
    store, feed = FeedStore(str(tmp_path)), Feed("bad", "https://feeds.example/")
    store.keep(feed, b"evil.test\n", ("tag", ""))
    with open(store.path(feed), "r+b") as file:
        file.write(b"\0".join([b"1", b"1", b"tag", b""]).ljust(4096, b"\n"))
    assert store.copy(feed) is None and store.due_in(feed, 3600) == 0

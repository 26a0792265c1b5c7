"""Keys that no other test sets: each value reaches the loaded policy."""

import re

import pytest

ROUTE = "[network.routes.api]\nupstream = 'https://a.example'"
METERED_ROUTE = f"{ROUTE}\nprovider = 'anthropic'\n[network.routes.api.rate_limits]\ntokens_per_minute = 9"
DNS_REDIRECT = "[[network.dns_redirect]]\nid = 'r'\nmatch = 'a'\nresolve_to = '192.0.2.1'"
CONNECT_REDIRECT = "[[network.connect_redirect]]\nid = 'r'\nmatch = 'a'\nredirect_to = 'b.example:1'"


@pytest.mark.parametrize(
    ("table", "line", "expected"),
    [
        ("[network]", "public_hosts = ['marker.example']", "marker.example"),
        (
            "[network]\nupstream_proxy = 'http://a.example:3128'",
            "upstream_no_proxy = ['.marker.example']",
            "marker.example",
        ),
        (DNS_REDIRECT, "reason = 'a marker'", "a marker"),
        (CONNECT_REDIRECT, "reason = 'a marker'", "a marker"),
        (ROUTE, "base_url_suffix = '/marker'", "/marker"),
        (f"{ROUTE}\n[[network.routes.api.endpoint_rules]]\npath = '/a'", "reason = 'a marker'", "a marker"),
        (METERED_ROUTE, "token_burst = 4321", "4321"),
        ("[[filesystem.redirect]]\nglobs = '/h/x'\nto = '/h/w/y'", "reason = 'a marker'", "a marker"),
        ("[network]\n[[packages.rule]]\naction = 'block'\npackages = 'a'", "reason = 'a marker'", "a marker"),
        (
            "[network]\n[packages.registries.'https://a.example']",
            "downloads = ['https://marker.example']",
            "marker.example",
        ),
        ("[network]\n[packages.cache]", "vulnerability = '4321s'", "4321"),
        ("[network]\n[packages.cache]", "license = '4321s'", "4321"),
        ("[network]\n[packages.cache]", "provenance = '4321s'", "4321"),
        ("[network]\n[packages.cache]", "reputation = '4321s'", "4321"),
        ("[network]\n[packages.cache]", "malware = '4321s'", "4321"),
    ],
)
def test_the_value_is_read(shelf, table, line, expected):
    assert expected not in settings(shelf, table)
    assert expected in settings(shelf, f"{table}\n{line}")


def test_threat_feeds_can_be_switched_off(shelf):
    feeds = "[network]\n[threat_feeds]\nfeeds = [{ name = 'f', url = 'https://marker.example/list' }]\n"
    assert "marker.example" in settings(shelf, feeds)
    assert "marker.example" not in settings(shelf, f"{feeds}enabled = false")


def settings(shelf, text):
    """Return the loaded policy as text, without the sources, which hold whatever was written."""
    shown = repr(shelf.load(text)._replace(sources=())).replace(str(shelf.directory), "")
    return re.sub(r" at 0x\w+", "", shown)

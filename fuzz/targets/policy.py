"""Policies, and the small languages inside them."""

import argparse
import fnmatch
import os
import re
import tomllib
from functools import lru_cache
from pathlib import Path

from enforcer.api.render import render
from enforcer.api.toml_writer import toml_value
from enforcer.console import units
from enforcer.core.base import paths
from enforcer.core.base.errors import PolicyError, RefusedError
from enforcer.core.policy import limits
from enforcer.core.policy.exec.keys import url_hosts
from enforcer.core.policy.files.dfa import Extras, compile_dfa
from enforcer.core.policy.files.rules import GRANT_KEYS, HIDE, READ, RESTRICTION_KEYS, SOCKETS, Files
from enforcer.core.policy.key_lines import line_of
from enforcer.core.policy.load.defaults import with_defaults
from enforcer.core.policy.load.sources import PolicyPath, SourceLoader, parse_toml
from enforcer.core.policy.match import addresses, globs, hosts
from enforcer.core.policy.match.globset import GlobSet
from enforcer.core.policy.match.wildcards import matcher
from enforcer.core.policy.model import Policy
from enforcer.core.policy.network import upstream_proxy
from enforcer.core.policy.table import Source, Table
from enforcer.core.sections.merge import merge
from enforcer.core.state.dirs import shipped
from enforcer.features.gateway.dlp.section import dlp_of
from enforcer.features.gateway.section import endpoints, values
from enforcer.features.live_policy.patch import patched
from enforcer.features.packages.section import rules as section_rules
from enforcer.features.packages.section import spdx
from enforcer.features.secrets.references import parse_reference
from fuzz.target import CONTEXT, assert_printable, fields, never_refused, target

_POLICIES = Path(shipped("policies"))
_DOCUMENTED = [
    block
    for page in sorted(Path(__file__).parents[2].glob("docs/*.md"))
    for block in re.findall(r"^```toml\n(.*?)^```", page.read_text(), re.DOTALL | re.MULTILINE)
]
_SMALL = """[filesystem]
read_globs = ["/a/**"]
[network]
allowed_hosts = ["a.test"]
[[rule]]
id = "r"
action = "deny"
exe_basename = "x"
"""
_parse_once = lru_cache(32)(parse_toml)


def _gathered(data: bytes) -> list[Source]:
    """Any other file that the policy names counts as empty, so none is opened."""
    library = PolicyPath(
        f"{_POLICIES}/profiles", (), _parse_once, stand_in=lambda name, _: data * (name == "/h/p.toml")
    )
    source_loader = SourceLoader(library, CONTEXT)
    source_loader.add_policy("/h/p.toml")
    return with_defaults(source_loader.sources, library, CONTEXT)


def _loaded(data: bytes) -> Policy:
    return merge(_gathered(data), CONTEXT)


def _meaning(policy: Policy) -> object:
    rules = [(rule.action, rule.reason, rule.conditions) for rule in policy.rules]
    files = {key: {(p.prefix, p.tail, p.exception) for p in found} for key, found in policy.files.patterns.items()}
    network = policy.network and (set(policy.network.allowed_hosts), set(policy.network.denied_hosts))
    return rules, files, network, policy.default_action, policy.denied_syscalls, policy.limits, dlp_of(policy)


@target(_SMALL, *_DOCUMENTED, *map(Path.read_bytes, sorted(_POLICIES.glob("examples/*"))), allowed=PolicyError)
def document(data: bytes) -> None:
    """What loads is printed as a policy that means the same."""
    policy = _loaded(data)
    with never_refused():
        assert_printable(text := render(policy, CONTEXT))
        assert _meaning(_loaded(text.encode())) == _meaning(policy)


@target(
    _SMALL.replace('"r"', '"s"'),
    '[remove]\nrule = ["r"]\n[remove.network]\nallowed_hosts = ["a.test"]\n[remove.filesystem]\nread_globs = "/a/**"',
    '[network]\nallowed_local_ports = [80]\ndenied_hosts = "b.test"\n[filesystem]\ndeny_globs = ["**/*.pem"]',
    '[[network.rule]]\nid = "n"\naction = "deny"\nhosts = ["c.test"]\n[meta]\ndefault_action = "allow"',
    allowed=PolicyError,
)
def patch(data: bytes) -> None:
    """A second application changes nothing."""
    source = _gathered(data)[-1]
    once = patched(_loaded(_SMALL.encode()), source, CONTEXT).policy
    with never_refused():
        assert _meaning(patched(once, source, CONTEXT).policy) == _meaning(once)


@target('a"b\\c\n\x7f é 😀')
def toml_string(data: bytes) -> None:
    text = data.decode(errors="replace")
    assert_printable(written := toml_value(text))
    assert tomllib.loads(f"a = {written}") == {"a": text}


@target("~/a/{b,c{d,e}}/**/*.p[a-z]?", "!${ODD}/a**b/\\*", "${X:-${HOME}}/[!a]", allowed=ValueError)
def glob(data: bytes) -> None:
    """Any glob compiles, and a quoted path matches itself."""
    text = fields(data, 1)[0]
    path = "/" + "/".join(part for part in paths.parts(text[:1000]) if part != "..")
    with never_refused():
        assert GlobSet(globs.parse(globs.quote(path), CONTEXT)).match(path)
    patterns = globs.parse(text, CONTEXT)
    with never_refused():
        GlobSet(patterns[:16]).match(path)


@target(
    "/a/**\0/**/*.p?m\0!/a/b*\0/a/bé.pem", "/{a,é}/[!x]*\0/a/[à-ü]\0!/?\0/a/é", "/**\0/a**b\0!/a/\\*\0/a/c/b",
    allowed=(ValueError, RefusedError),
)  # fmt: skip
def automaton(data: bytes) -> None:
    """The kernel's automaton gives the matcher's verdict. Both globs are short: compiling is slow by nature."""
    granted, hidden, lifted, name = (field[:24] for field in fields(data, 4))
    patterns: dict[str, tuple[globs.Pattern, ...]] = dict.fromkeys((*GRANT_KEYS, SOCKETS, *RESTRICTION_KEYS), ())
    patterns["read_globs"] = tuple(globs.parse(granted.lstrip("!"), CONTEXT, 1))
    patterns[HIDE] = tuple(each.with_subtree() for text in (hidden, lifted) for each in globs.parse(text, CONTEXT, 1))
    dfa = compile_dfa(Files(True, patterns, False, True, True, "auto", False), Extras())
    grants, limits_ = GlobSet(patterns["read_globs"]), GlobSet(patterns[HIDE])
    for text in (name, granted, hidden, lifted[1:], f"{granted}/{name}"):
        if parts := paths.parts(text):
            path = "/" + "/".join(parts)
            assert dfa.allows(READ, path) == bool(grants.match(path) and not limits_.match(path)), path


@target("Example.COM.:443", "*.bücher.test", "[::ffff:1.2.3.4]:80", "0x7f.1", "*:22", allowed=ValueError)
def host(data: bytes) -> None:
    pattern = hosts.parse_pattern(os.fsdecode(data))
    with never_refused():
        assert hosts.parse_pattern(str(pattern)) == pattern
        assert str(pattern).isascii() and str(pattern).isprintable()
        assert hosts.HostSet([pattern]).match(pattern.host.replace("*", "a"), pattern.port or 1) == pattern


@target("192.0.2.7/24", "2001:db8::/32", "::ffff:10.0.0.1", allowed=ValueError)
def address_range(data: bytes) -> None:
    span = addresses.parse_range(os.fsdecode(data))
    assert 0 <= span.first <= span.last < 1 << 128
    assert all(addresses.parse_address(addresses.format_address(end)) == end for end in span[:2])


@target("curl\0https://u:p@a.test:8/x?http://[::1]\0HTTP://b.test'c")
def urls_in_arguments(data: bytes) -> None:
    for found in filter(None, url_hosts(os.fsdecode(data).split("\0"))):
        assert hosts.normalise(found[0]) == found[0] and 0 < found[1] < 65536


@target("http://u:p%40@proxy.test:3128/", "[2001:db8::1]:8", allowed=ValueError)
def company_proxy_url(data: bytes) -> None:
    if endpoint := upstream_proxy.parse_endpoint(os.fsdecode(data)):
        with never_refused():
            assert upstream_proxy.parse_endpoint(endpoint.url(with_credentials=True)) == endpoint


@target("/v1/a%20b/../c/./é/", "/a%2Fb//%41", allowed=ValueError)
def endpoint_path(data: bytes) -> None:
    """The path that is sent on is read as the path that was evaluated."""
    path = endpoints.read_path(os.fsdecode(data), encoded_slashes=True)
    with never_refused():
        assert endpoints.read_path(endpoints.spell(path), encoded_slashes=True) == path
        assert {".", ".."}.isdisjoint("/".join(path).split("/"))
        rules = [endpoints.EndpointRule("*", "/v1/**/c*", "deny"), endpoints.EndpointRule("GET", "/**")]
        assert endpoints.evaluate_endpoint("r", rules, "GET", path).allowed or "v1" in "".join(path).casefold()


@target("(mit OR GPL-2.0+) AND Apache-2.0 WITH LLVM-exception", "LicenseRef-a.b")
def licence(data: bytes) -> None:
    if expression := spdx.canonical(os.fsdecode(data)):
        assert_printable(expression)
        assert spdx.satisfied(expression, lambda _: True) and not spdx.satisfied(expression, lambda _: False)
        assert len(expression) > 400 or spdx.canonical(expression) == expression


@target("1.5GiB", "30m", "1d12h", "250ms", "500 MB")
def quantity(data: bytes) -> None:
    text = os.fsdecode(data)
    table = Table(Source("p", "", {}), {"key": text})
    readers = [lambda read=read: read(table, "key") for read in (limits.seconds, limits.size, section_rules.duration)]
    for read in (*readers, lambda: units.age(text), lambda: units.size(text)):
        try:
            assert 0 <= read() < float("inf")
        except (PolicyError, argparse.ArgumentTypeError):
            continue


@target("env:A_B", "file:~/k", "keyring:a/b", "vault://m/p#f", "cmd:/bin/pass 'a b' ${HOME}", allowed=ValueError)
def secret_reference(data: bytes) -> None:
    text = fields(data, 1)[0]
    reference = parse_reference(text, CONTEXT)
    assert reference.location and text.startswith(f"{reference.kind}:")


@target("a*b\0acb", "*\0", "[!a]?*\0bc")
def wildcard(data: bytes) -> None:
    """The short cut agrees with fnmatch."""
    pattern, name = (field[:255] for field in fields(data, 2))
    assert bool(matcher(pattern)(name)) == fnmatch.fnmatchcase(name, pattern)


@target(_SMALL, "[ a . 'b' ] # c\n\"d\" . e = [\n  'x',\n]\n")
def key_line(data: bytes) -> None:
    text = data.decode(errors="replace")
    assert 1 <= line_of(text, ("rule", 0, "exe_basename"), "x") <= text.count("\n") + 1


@target("https://API.test:8443/v1/a%20b/", "http://[::1]", allowed=ValueError)
def route_url(data: bytes) -> None:
    origin = values.origin(os.fsdecode(data))
    with never_refused():
        assert values.origin(origin.url) == origin

"""Learn which other servers the registries use, and remember it for a day."""

import contextlib
import time
from collections.abc import Sequence

from enforcer.policy.network import Network
from enforcer.policy.network_judge import NetworkJudge
from enforcer.sandbox.site import Site
from enforcer.toolchains import urls
from enforcer.toolchains.findings import CARGO, Findings, Registry

Answers = dict[str, tuple[list[str], str]]  # by URL: its servers, and what went wrong

_KEEP_SECONDS = 86400
_RETRY_SECONDS = 300  # so that launches stay fast while a registry is down
_WAIT_SECONDS = 8


class _IncompleteError(Exception):
    """Carries answers past the cache that would keep them for a day."""


def find_downloads(findings: Findings, network: Network, site: Site) -> None:
    """Fill in ``downloads``. A registry that the policy would not let the sandbox reach is not asked."""
    asked = [each for each in findings.registries if each.downloads is None and _can_ask(each, network)]
    if not asked:
        return
    roots = [*filter(None, [site.environment.get("SSL_CERT_FILE")]), *findings.authorities]
    answers = _remembered(asked, roots, network, site)
    for registry in asked:
        servers, problem = answers[registry.url]
        findings.registries[findings.registries.index(registry)] = registry._replace(downloads=tuple(servers))
        if problem:
            findings.notices.append(
                f"{urls.parse(registry.url).server} could not be asked where its downloads come from: {problem}; "
                "if that is another host, name it with --allow-domain"
            )


def _can_ask(registry: Registry, network: Network) -> bool:
    if registry.ecosystem == CARGO and not registry.url.startswith("sparse+"):  # its index is a git repository
        return False
    server = urls.parse(registry.url).server
    opened = network._replace(allowed_hosts=(server,), local_ports=(server.port or 0,))
    return NetworkJudge(opened).connect(server.host, server.port).allowed


def _remembered(asked: Sequence[Registry], roots: list[str], network: Network, site: Site) -> Answers:
    key, now = (site.account.uid, [each[:2] for each in asked], roots), int(time.time())

    def complete() -> Answers:
        recent = site.cache.get("registries", (key, now // _RETRY_SECONDS), lambda: _ask(asked, roots, network, site))
        if any(problem for _, problem in recent.values()):
            raise _IncompleteError(recent)
        return recent

    try:
        return site.cache.get("downloads", (key, now // _KEEP_SECONDS), complete)
    except _IncompleteError as incomplete:
        return dict(incomplete.args[0])


def _ask(asked: Sequence[Registry], roots: list[str], network: Network, site: Site) -> Answers:
    from enforcer.supervisor.helper import Helper

    account = (site.account.uid, site.account.gid, site.account.groups)
    answers: Answers = {}
    with contextlib.ExitStack() as held:
        asker = Helper("enforcer.supervisor.registry_asker", (asked, network.upstream, account, roots))
        held.callback(asker.end)
        deadline = time.monotonic() + _WAIT_SECONDS
        while len(answers) < len(asked) and (left := deadline - time.monotonic()) > 0:
            asker.link.settimeout(left)
            if (reports := asker.read()) is None:
                break
            answers |= {url: (servers, problem) for url, servers, problem in reports}
    return {each.url: answers.get(each.url, ([], "no answer in time")) for each in asked}

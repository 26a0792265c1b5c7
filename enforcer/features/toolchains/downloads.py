"""Ask a registry where its files come from, by looking up one well-known package.

Only the registry's own server is ever contacted. Another that it names, in a link or a redirect, is reported.
"""

import http.client
import json
import re
import urllib.error
import urllib.parse
import urllib.request
from collections.abc import Callable

from enforcer import __version__
from enforcer.core.policy.match import hosts
from enforcer.features.toolchains import urls
from enforcer.features.toolchains.findings import CARGO, GO, MAVEN, NPM, PYPI

_SECONDS = 4
_MAX_BYTES = 1 << 20
_MAX_REQUESTS = 6
_MAX_SERVERS = 4


def _project_page(page: str) -> list[str]:
    return re.findall(r"""href=["']([^"'#]+\.(?:whl|tar\.gz))["'#]""", page)[::-1]


def _packument(page: str) -> list[str]:
    return re.findall(r'"tarball": *"([^"]+)"', page.replace("\\/", "/"))[::-1]


def _index_config(page: str) -> list[str]:
    template = json.loads(page)["dl"]
    if "{" not in template:
        template += "/{crate}/{version}/download"
    for marker, value in {"crate": "itoa", "version": "1.0.0", "prefix": "it/oa", "lowerprefix": "it/oa"}.items():
        template = template.replace(f"{{{marker}}}", value)
    return [template]


# What to ask for; and, unless that is a package's file itself, how to find such files in the answer.
_SAMPLES: dict[str, tuple[str, Callable[[str], list[str]] | None]] = {
    PYPI: ("six/", _project_page),
    NPM: ("isarray", _packument),
    CARGO: ("config.json", _index_config),
    GO: ("rsc.io/quote/@v/v1.5.2.zip", None),
    MAVEN: ("junit/junit/4.12/junit-4.12.jar", None),
}


class NoRedirects(urllib.request.HTTPRedirectHandler):
    """A urllib handler that leaves every redirect to the caller."""

    def redirect_request(self, *_: object) -> None:
        return None


def download_servers(ecosystem: str, registry: str, opener: urllib.request.OpenerDirector) -> list[str]:
    """Return the other servers that a registry's files come from.

    Raises OSError if the registry does not answer. The opener must follow no redirect.
    """
    own = urls.parse("/".join(registry.split("/")[:3])).server  # an @ in its path could pass for a password's end
    sample, find_files = _SAMPLES[ecosystem]
    pending = [f"{registry.removeprefix('sparse+').rstrip('/')}/{sample}"]
    others: dict[hosts.HostPattern, str] = {}
    for _ in range(_MAX_REQUESTS):
        if not pending:
            break
        try:
            redirect, page = _fetch(opener, pending[0], bool(find_files))
            links = [redirect] if redirect else find_files(page) if find_files and page else []
            found = [urls.parse(urllib.parse.urljoin(pending[0], link)) for link in links]
        except (ValueError, TypeError, KeyError, AttributeError, RecursionError, http.client.HTTPException):
            break  # not the answer of a registry, so it names no server
        find_files = find_files if redirect else None
        pending = [url.text for url in found if url.server == own][:1]
        others |= {url.server: f"{url.text.partition(':')[0]}://{url.server}" for url in found if url.server != own}
    return list(others.values())[:_MAX_SERVERS]


def _fetch(opener: urllib.request.OpenerDirector, url: str, read: bool) -> tuple[str, str]:
    """Return where a URL redirects to, or else the start of its text."""
    request = urllib.request.Request(url, headers={"User-Agent": f"enforcer/{__version__}", "Accept": "*/*"})
    try:
        with opener.open(request, timeout=_SECONDS) as response:
            return "", response.read(_MAX_BYTES).decode(errors="replace") if read else ""
    except urllib.error.HTTPError as error:
        if error.code >= http.HTTPStatus.INTERNAL_SERVER_ERROR:
            raise
        return error.headers.get("Location", "") if error.code < http.HTTPStatus.BAD_REQUEST else "", ""

"""Download a threat feed, and keep it only if it is whole.

- No hop may name a metadata service, and a feed that starts on https stays on https.
- A download is bounded in time and in size, also once inflated. A failure leaves the last good copy in place.
"""

import http.client
import ssl
import time
import urllib.error
import urllib.parse
import urllib.request

from enforcer import __version__
from enforcer.core.base.inflate import TooLargeError, TruncatedError, inflate
from enforcer.core.policy.match import hosts
from enforcer.core.policy.network.upstream_proxy import UpstreamProxy
from enforcer.features.threat_feeds.index import FeedStore
from enforcer.features.threat_feeds.section import Feed

MAX_BYTES = 256 << 20
_SILENCE_SECONDS = 15
_TOTAL_SECONDS = 300
_MAX_VALIDATOR = 500
_CONDITIONS = {"ETag": "If-None-Match", "Last-Modified": "If-Modified-Since"}


class FeedRoute(urllib.request.ProxyHandler):
    """A urllib handler that checks every hop of a redirect, and sends it through the upstream proxy if there is one."""

    def __init__(self, upstream: UpstreamProxy | None, secure: bool) -> None:
        super().__init__({})
        self._upstream = upstream
        self._secure = secure

    def default_open(self, request: urllib.request.Request) -> object:
        url = urllib.parse.urlsplit(request.full_url)
        host, plain = hosts.normalise(url.hostname or ""), url.scheme == "http"
        if hosts.is_metadata(host) or not (url.scheme == "https" or (plain and not self._secure)):
            raise ValueError(f"it leads to {url.scheme}://{host}, which is refused")
        if request.has_proxy():
            return None
        request.remove_header("Proxy-authorization")  # a redirect copies it, and this hop may go direct
        endpoint = self._upstream and self._upstream.endpoint(host, url.port or (80 if plain else 443), plain)
        if endpoint and endpoint.scheme == "https" and not plain:  # urllib would send the password in the clear
            raise ValueError("an https:// feed cannot be fetched through an https:// proxy")
        return self.proxy_open(request, endpoint.url(with_credentials=True), url.scheme) if endpoint else None


def refresh(store: FeedStore, feed: Feed, upstream: UpstreamProxy | None, trust: ssl.SSLContext) -> str:
    """Bring a feed's copy up to date. Returns what went wrong, if anything did."""
    try:
        if feed.is_local:
            store.keep_local(feed)
        else:
            route = FeedRoute(upstream, feed.location.startswith("https:"))
            _download(store, feed, urllib.request.build_opener(route, urllib.request.HTTPSHandler(context=trust)))
    except (OSError, ValueError, http.client.HTTPException) as error:
        store.note_failure(feed)
        if isinstance(error, http.client.IncompleteRead):
            return "the download is cut short"
        cause = error.reason if type(error) is urllib.error.URLError else error
        return getattr(cause, "strerror", None) or str(cause)
    return ""


def _download(store: FeedStore, feed: Feed, opener: urllib.request.OpenerDirector) -> None:
    copy = store.copy(feed)
    known = zip(_CONDITIONS.values(), copy.version if copy else (), strict=False)
    headers = {name: value for name, value in known if value}
    headers |= {"User-Agent": f"enforcer/{__version__}", "Accept-Encoding": "gzip"}
    try:
        with opener.open(urllib.request.Request(feed.location, headers=headers), timeout=_SILENCE_SECONDS) as response:
            data = _body(response)
    except urllib.error.HTTPError as error:
        if error.code != http.HTTPStatus.NOT_MODIFIED or not copy:
            raise
        store.confirm(feed)
        return
    store.keep(feed, data, tuple(response.headers.get(name, "")[:_MAX_VALIDATOR] for name in _CONDITIONS))


def _body(response: http.client.HTTPResponse) -> bytes:
    framed = response.length is not None or response.chunked
    deadline = time.monotonic() + _TOTAL_SECONDS
    data = bytearray()
    while len(data) <= MAX_BYTES and (more := response.read1(1 << 20)):
        data += more
        if time.monotonic() > deadline:
            raise TimeoutError("the download takes too long")
    whole = not response.length and (framed or data.endswith(b"\n"))
    if data.startswith(b"\x1f\x8b"):
        data, whole = bytearray(_inflated(data)), True
    if len(data) > MAX_BYTES:
        raise _too_large()
    if not whole or response.status != http.HTTPStatus.OK:
        raise http.client.IncompleteRead(b"")
    return bytes(data)


def _inflated(data: bytearray) -> bytes:
    try:
        return inflate(data, MAX_BYTES, ignore_trailing=True)
    except TooLargeError:
        raise _too_large() from None
    except TruncatedError:
        raise http.client.IncompleteRead(b"") from None


def _too_large() -> ValueError:
    return ValueError(f"it is larger than {MAX_BYTES >> 20} MiB")

"""A provider that is asked over HTTP.

- No redirect is followed, an answer is limited in size, and no error quotes the server's text.
"""

import asyncio
import json
from collections.abc import Mapping
from functools import cached_property
from http import HTTPStatus
from typing import Any

import aiohttp
from yarl import URL

from enforcer import __version__
from enforcer.features.gateway.section.values import origin
from enforcer.features.packages.findings import ProviderError
from enforcer.features.packages.providers import MAX_ANSWER, Provider

_PAUSES = (0.25, 1)  # before the second and third tries
_PASSING = (429, 502, 503, 504)


class UnknownPackageError(ProviderError):
    """The service has answered 404."""


class Service(Provider):
    """The base of the HTTP providers: one session, with retries."""

    def headers(self) -> Mapping[str, str]:
        return {}

    @cached_property
    def _session(self) -> aiohttp.ClientSession:
        place, upstream_proxy = origin(self.settings.base_url), self.provider_config.upstream_proxy
        proxy = upstream_proxy and upstream_proxy.endpoint(place.host, place.port, place.scheme == "http")
        return aiohttp.ClientSession(
            connector=aiohttp.TCPConnector(ssl=self.provider_config.trust(), limit=32),
            cookie_jar=aiohttp.DummyCookieJar(),
            headers={"User-Agent": f"enforcer/{__version__}"},
            proxy=proxy.url(with_credentials=True) if proxy else None,
            timeout=aiohttp.ClientTimeout(),
        )

    async def document(self, target: str, body: object = None) -> Any:
        return json.loads(await self.fetch(target, body))

    async def fetch(self, target: str, body: object = None) -> bytes:
        """Return the body of a GET, or of a POST if there is a ``body``.

        No redirect is followed, as it would take the key and the names elsewhere.
        """
        url, method = URL(self.settings.base_url + target, encoded=True), "GET" if body is None else "POST"
        for pause in (*_PAUSES, None):
            try:
                request = self._session.request(method, url, json=body, headers=self.headers(), allow_redirects=False)
                async with request as response:
                    if response.status == HTTPStatus.OK:
                        return await _bounded(response)
            except (aiohttp.ClientError, OSError) as error:
                raise ProviderError(f"it cannot be reached ({type(error).__name__})") from None
            asked = response.headers.get("Retry-After", "")[:9]
            wait = int(asked) if asked.isdecimal() else pause
            if response.status not in _PASSING or pause is None or wait is None or wait >= self.settings.timeout:
                break
            await asyncio.sleep(wait)
        failure = UnknownPackageError if response.status == HTTPStatus.NOT_FOUND else ProviderError
        raise failure(f"it answered {response.status}")


async def _bounded(response: aiohttp.ClientResponse) -> bytes:
    body = bytearray()
    async for chunk in response.content.iter_any():
        body += chunk
        if len(body) > MAX_ANSWER:
            raise ProviderError(f"its answer is larger than {MAX_ANSWER >> 20} MiB")
    return bytes(body)

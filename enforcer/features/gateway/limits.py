"""A route's rate limits, and the bound on what the gateway holds in memory.

- What exceeds a limit is refused, with a Retry-After header.
- Tokens are known only afterwards, so a route with a token limit has only a few HTTP requests in flight.
"""

import asyncio
import contextlib
import math
from collections.abc import AsyncIterator, Callable, Iterator
from http import HTTPStatus

from enforcer.core.base.token_bucket import TokenBucket
from enforcer.core.policy.verdict import DENY, Verdict
from enforcer.features.gateway.errors import RefusalError
from enforcer.features.gateway.section.routes import Route

_IN_FLIGHT = 4  # tokens are known only afterwards, so this bounds how far a limit can be overshot
_BUDGET_BYTES = 256 << 20


class Limiter:
    """One route's budgets of requests and tokens."""

    def __init__(self, route: Route) -> None:
        self._name = route.name
        self._limits = limits = route.limits
        self._requests = _bucket(limits.requests_per_minute, limits.request_burst)
        self._tokens = _bucket(limits.tokens_per_minute, limits.token_burst)
        self._in_flight = asyncio.Semaphore(_IN_FLIGHT) if self._tokens else contextlib.nullcontext()

    @contextlib.asynccontextmanager
    async def admitted(self) -> AsyncIterator[None]:
        """Admit a request, or raise RefusalError.

        Charge the request's tokens before leaving the block, so that the next request finds them gone.
        """
        self.take_request()
        async with self._in_flight:
            self.check_tokens()
            yield

    def take_request(self) -> None:
        self.check_tokens()
        if self._requests and not self._requests.take():
            raise self._excess("requests_per_minute", self._requests)

    def check_tokens(self) -> None:
        if self._tokens and self._tokens.wait():
            raise self._excess("tokens_per_minute", self._tokens)

    def charge(self, tokens: int) -> None:
        if self._tokens:
            self._tokens.charge(tokens)

    def _excess(self, key: str, bucket: TokenBucket) -> RefusalError:
        reason = f"the route {self._name} is over its limit of {getattr(self._limits, key)} {key.replace('_', ' ')}"
        remedy = f"raise {key} in network.routes.{self._name}.rate_limits"
        refusal = RefusalError(
            Verdict(DENY, f"routes:{self._name}:{key}", reason, remedy), HTTPStatus.TOO_MANY_REQUESTS
        )
        refusal.headers["Retry-After"] = str(max(1, math.ceil(bucket.wait())))
        return refusal


class MemoryBudget:
    """The bytes that all routes together may hold.

    The proxy is outside the sandbox's own memory limit, and must not be a way round that limit.
    """

    def __init__(self, size: int = _BUDGET_BYTES) -> None:
        self._left = size

    @contextlib.contextmanager
    def lease(self) -> Iterator[Callable[[int], None]]:
        """Yield a function that reserves more bytes, until the block ends."""
        taken = 0

        def reserve(size: int) -> None:
            nonlocal taken
            if size > self._left:
                full = Verdict(DENY, "<gateway-full>", "the gateway holds too many large requests; send fewer at once")
                refusal = RefusalError(full, HTTPStatus.SERVICE_UNAVAILABLE)
                refusal.headers["Retry-After"] = "1"
                raise refusal
            self._left -= size
            taken += size

        try:
            yield reserve
        finally:
            self._left += taken


def _bucket(per_minute: int, burst: int) -> TokenBucket | None:
    return TokenBucket(per_minute / 60, burst) if per_minute else None

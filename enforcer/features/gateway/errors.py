"""Why a request ends at the gateway, and how its client is told.

No text here is taken from an exception or from the upstream: either may quote the real key.
"""

import json
from http import HTTPStatus

from enforcer.core.base.text import printable
from enforcer.core.policy.verdict import DENY, Verdict, verdict_text

_ERROR_TYPES = {400: "invalid_request_error", 403: "permission_error", 404: "not_found_error", 429: "rate_limit_error"}


class GatewayError(Exception):
    """A request that was allowed, and could not be carried through."""

    def __init__(self, status: HTTPStatus, message: str) -> None:
        super().__init__(message)
        self.status = status
        self.headers: dict[str, str] = {}
        self.phrase: str | None = None  # in place of the usual one after the status

    def body(self, provider: str) -> bytes:
        """Return JSON in the shape from which the providers' SDKs, or else most other clients, take a message."""
        message = f"enforcer: {self}"
        error = {"type": _ERROR_TYPES.get(self.status, "api_error"), "code": self.status.value, "message": message}
        return json.dumps({"type": "error", "error": error} if provider else {"message": message}).encode() + b"\n"


class RefusalError(GatewayError):
    """A request that is denied, with the verdict."""

    def __init__(self, verdict: Verdict, status: HTTPStatus = HTTPStatus.FORBIDDEN) -> None:
        super().__init__(status, verdict_text(verdict))
        self.verdict = verdict


class PackageRefusalError(RefusalError):
    """A denied request to a package registry.

    Each package manager prints another part of a response, so the message is in all of them.
    """

    def __init__(self, verdict: Verdict) -> None:
        super().__init__(verdict)
        self.headers = {"Content-Type": "application/problem+json", "Cache-Control": "no-store"}  # for uv
        self.phrase = printable(f"enforcer: {self}").encode("ascii", "replace").decode()[:1000]  # pip, pnpm and yarn

    def body(self, provider: str) -> bytes:
        message = f"enforcer: {self}"
        return json.dumps({"status": self.status.value, "detail": message, "error": message}).encode() + b"\n"


def malformed(problem: str, status: HTTPStatus = HTTPStatus.BAD_REQUEST) -> RefusalError:
    return RefusalError(Verdict(DENY, "<malformed>", problem), status)


def bad_upstream(problem: str) -> GatewayError:
    return GatewayError(HTTPStatus.BAD_GATEWAY, problem)

"""An upstream for the gateway's routes, served by aiohttp in a thread, inside the fake internet."""

import asyncio
import socket
import threading
from typing import NamedTuple

from aiohttp import web
from multidict import CIMultiDictProxy

from tests.harness.box import TIMEOUT
from tests.harness.internet import GOOD

KEY = "canary-7f3a9c1e5b8d2046aa71c0de93b4f685"
HOST = f"api.{GOOD.name}"
PORT = 8443
UPSTREAM = f"https://{HOST}:{PORT}"


class Seen(NamedTuple):
    method: str
    target: str
    headers: CIMultiDictProxy
    body: bytes


class MockApi:
    """A path that is not in ``handlers`` gets "ok". Every request is recorded."""

    def __init__(self, tls, address=GOOD.ipv4, port=PORT):
        self.seen = []
        self.handlers = {}
        self._loop = asyncio.new_event_loop()
        self._thread = threading.Thread(target=self._loop.run_forever, daemon=True)
        self._thread.start()
        self._runner = self._call(self._start(socket.create_server((address, port)), tls))

    def on(self, path):
        return lambda handler: self.handlers.setdefault(path, handler)

    @property
    def targets(self):
        return [f"{each.method} {each.target}" for each in self.seen]

    def close(self):
        self._call(self._runner.cleanup())
        self._loop.call_soon_threadsafe(self._loop.stop)
        self._thread.join()
        self._loop.close()

    def _call(self, coroutine):
        return asyncio.run_coroutine_threadsafe(coroutine, self._loop).result(TIMEOUT)

    async def _start(self, listener, tls):
        server = web.Server(self._handle, handler_cancellation=True, auto_decompress=False, access_log=None)
        runner = web.ServerRunner(server, shutdown_timeout=0.01)
        await runner.setup()
        await web.SockSite(runner, listener, ssl_context=tls).start()
        return runner

    async def _handle(self, request):
        body = await request.content.read() if request.body_exists else b""
        self.seen.append(seen := Seen(request.method, request.raw_path, request.headers, body))
        handler = self.handlers.get(request.path)
        return await handler(request, seen) if handler else web.Response(text="ok\n")


async def streaming(request, content_type="text/event-stream", **headers):
    response = web.StreamResponse(headers={"Content-Type": content_type, **headers})
    await response.prepare(request)
    return response


def route(settings="", name="api", upstream=UPSTREAM, base="balanced"):
    """A policy with one route, whose key is in CANARY outside and whose fake is in API_KEY inside."""
    keys = f'upstream = "{upstream}"\nsecret = "env:CANARY"\ncredential_env = "API_KEY"\n{settings}\n'
    return f'[meta]\nextends = ["{base}"]\n[network.routes.{name}]\n{keys}'

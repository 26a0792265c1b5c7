"""The asking end of the line to the checker."""

import asyncio
import contextlib
import itertools
import json
import socket

from enforcer.features.packages.checker.checker import CheckRequest
from enforcer.features.packages.checker.evaluator import PackageVerdict
from enforcer.features.packages.section.rules import BLOCK

_GONE = PackageVerdict(BLOCK, "<error>", "it could not be checked, as the package checker has stopped")


class CheckerClient:
    def __init__(self, line: socket.socket) -> None:
        """Needs a running loop."""
        self._numbers = itertools.count()
        self._waiting: dict[int, asyncio.Future[PackageVerdict]] = {}
        self._opened = asyncio.ensure_future(asyncio.open_connection(sock=line, limit=1 << 20))
        self._listening = asyncio.create_task(self._listen())

    async def examine(self, case: CheckRequest) -> PackageVerdict:
        _, writer = await asyncio.shield(self._opened)
        if self._listening.done():
            return _GONE
        answer = self._waiting[number := next(self._numbers)] = asyncio.Future[PackageVerdict]()
        writer.write(json.dumps([number, case]).encode() + b"\n")
        return await asyncio.shield(answer)

    async def _listen(self) -> None:
        reader, _ = await self._opened
        with contextlib.suppress(OSError, ValueError):
            while line := await reader.readline():
                number, fields = json.loads(line)
                self._waiting.pop(number).set_result(PackageVerdict(*fields))
        for answer in self._waiting.values():
            answer.set_result(_GONE)

"""The asking end of the line to the examiner."""

import asyncio
import contextlib
import itertools
import json
import socket

from enforcer.features.packages.checker.checker import Case
from enforcer.features.packages.checker.evaluator import Ruling
from enforcer.features.packages.section.rules import BLOCK

_GONE = Ruling(BLOCK, "<error>", "it could not be checked, as the package checker has stopped")


class Referral:
    def __init__(self, line: socket.socket) -> None:
        """Needs a running loop."""
        self._numbers = itertools.count()
        self._waiting: dict[int, asyncio.Future[Ruling]] = {}
        self._opened = asyncio.ensure_future(asyncio.open_connection(sock=line, limit=1 << 20))
        self._listening = asyncio.create_task(self._listen())

    async def examine(self, case: Case) -> Ruling:
        _, writer = await asyncio.shield(self._opened)
        if self._listening.done():
            return _GONE
        answer = self._waiting[number := next(self._numbers)] = asyncio.Future[Ruling]()
        writer.write(json.dumps([number, case]).encode() + b"\n")
        return await asyncio.shield(answer)

    async def _listen(self) -> None:
        reader, _ = await self._opened
        with contextlib.suppress(OSError, ValueError):
            while line := await reader.readline():
                number, fields = json.loads(line)
                self._waiting.pop(number).set_result(Ruling(*fields))
        for answer in self._waiting.values():
            answer.set_result(_GONE)

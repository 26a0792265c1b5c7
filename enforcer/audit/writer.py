"""Append events to a run's logs, one whole line each. The supervisor is the only writer."""

import json
import os
import stat
import time
from collections.abc import Mapping

from enforcer.audit.summary import Summary
from enforcer.errors import EnforcerError
from enforcer.policy.secrets import Redactor
from enforcer.policy.verdict import Verdict
from enforcer.text import notice, shorten

FORMAT_VERSION = 1

_APPEND = os.O_WRONLY | os.O_APPEND | os.O_CREAT | os.O_NOCTTY
_encode = json.JSONEncoder(separators=(",", ":"), check_circular=False).encode


def new_session(state: str) -> tuple[str, str]:
    """Make a run's folder; return its id and the path of its log."""
    try:
        os.makedirs(state, 0o700, exist_ok=True)
        os.makedirs(f"{state}/sessions", 0o700, exist_ok=True)
        while True:
            session = os.urandom(4).hex()
            try:
                os.mkdir(f"{state}/sessions/{session}", 0o700)
            except FileExistsError:
                continue
            return session, f"{state}/sessions/{session}/audit.jsonl"
    except OSError as error:
        raise EnforcerError(
            f"cannot make the audit log's folder {error.filename}: {error.strerror}; XDG_STATE_HOME moves it"
        ) from None


class AuditLog:
    def __init__(self, session: str, files: list[str], redactor: Redactor) -> None:
        self.session = session
        self.summary = Summary()
        self.redactor = redactor
        self._tracing = os.environ.get("ENFORCER_LOG") == "debug"
        self._files = {path: _open(path) for path in files}

    def event(self, name: str, fields: Mapping[str, object]) -> None:
        head = f'{{"v":{FORMAT_VERSION},"ts":{time.time():.6f},"session":"{self.session}","event":"{name}",'
        line = f"{head}{_encode(fields)[1:]}\n".encode()
        if self._tracing:
            notice(shorten(line.decode().rstrip(), 2000))
        for path, fd in self._files.items():
            try:
                _append(fd, line)
            except OSError as error:
                del self._files[path]  # the other logs can still record how the run ended
                raise EnforcerError(f"cannot write the audit log {path}: {error.strerror}; the run stops") from None

    def verdict(self, name: str, verdict: Verdict, subject: str, fields: Mapping[str, object]) -> None:
        """Log a verdict on ``subject``, which is how the summary names it. ``fields`` are already redacted."""
        self.summary.count(verdict, subject)
        common = {"action": verdict.action, "rule_id": verdict.rule_id, "reason": verdict.reason}
        self.event(name, {**common, "pid": 0, "exe": "", "argv": (), **fields})


def _open(path: str) -> int:
    try:
        fd = os.open(path, _APPEND, 0o600)
        status = os.fstat(fd)
        if stat.S_ISREG(status.st_mode) and status.st_size and os.access(path, os.R_OK):
            with open(path, "rb") as file:
                if os.pread(file.fileno(), 1, status.st_size - 1) != b"\n":
                    os.write(fd, b"\n")  # or the first event would be glued to whatever is there
    except OSError as error:
        raise EnforcerError(f"cannot open the audit log {path}: {error.strerror}") from None
    return fd


def _append(fd: int, line: bytes) -> None:
    written = 0
    try:
        while written < len(line):
            written += os.write(fd, line[written:])
    except OSError:
        status = os.fstat(fd)
        # Take half a line back, unless another run has appended since.
        if written and stat.S_ISREG(status.st_mode) and os.lseek(fd, 0, os.SEEK_CUR) == status.st_size:
            os.ftruncate(fd, status.st_size - written)
        raise

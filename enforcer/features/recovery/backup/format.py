"""A backup is a gzipped tar of regular files. The first is a manifest of the rest, which follow in its order.

- An archive is hostile. Only regular files under ``config/`` and ``sessions/``, with plain names, are accepted.
- Each member must match the manifest in name, size and SHA-256, and no other member may be there.
- The manifest's size, the number of files and the ratio of compression are bounded.
"""

import gzip
import hashlib
import io
import json
import os
import tarfile
import zlib
from collections.abc import Callable, Iterator
from typing import IO, Any, NamedTuple

from enforcer.core.base.errors import EnforcerError
from enforcer.core.base.text import shorten
from enforcer.features.recovery.fs.tree import is_plain_name

FORMAT_VERSION = 1
MANIFEST = "manifest.json"
CONFIG, SESSIONS = "config", "sessions"
MAX_FILES = 200_000
MAX_MANIFEST = 64 << 20
MAX_DEPTH = 16

ASIDE = ".before-restore-"  # in the name of a file that a restore has replaced

_MAX_RATIO, _SMALL = 500, 64 << 20  # a log shrinks some 30 times, and zeros 1000 times
_HEADROOM = 64 << 10  # for one member's headers, and what tarfile reads ahead


class BackupItem(NamedTuple):
    """One file in a backup's manifest."""

    path: str
    size: int
    sha256: str
    mode: int
    mtime: int


class BadArchiveError(EnforcerError):
    """An archive is damaged, or is refused as unsafe."""

    status = 1


def is_valid_path(path: str) -> bool:
    top, *names = path.split("/")
    try:
        plain = all(is_plain_name(name) and len(os.fsencode(name)) <= 255 for name in names)
    except UnicodeError:
        return False
    return plain and top in (CONFIG, SESSIONS) and (top == SESSIONS) < len(names) <= MAX_DEPTH


def session_of(path: str) -> str:
    """Return ``sessions/ID`` for a session's file, or "" for a file of the configuration."""
    return "/".join(path.split("/")[:2]) if path.startswith(f"{SESSIONS}/") else ""


def is_log(name: str) -> bool:
    """Whether a session's file of this name only ever grows."""
    return ".jsonl" in name and ASIDE not in name


def looks_like_a_bomb(unpacked: int, packed: int) -> bool:
    return unpacked > max(_SMALL, _MAX_RATIO * packed)


class _LimitedReader(io.RawIOBase):
    """A stream that fails after ``remaining`` bytes, since tarfile would read a header of any size into memory."""

    def __init__(self, source: gzip.GzipFile) -> None:
        self._source = source
        self.remaining = _HEADROOM

    def read(self, size: int = -1) -> bytes:
        data = self._source.read(size)
        self.remaining -= len(data)
        if self.remaining < 0:
            raise ValueError("it holds more than its manifest lists")
        return data


class ArchiveReader:
    """A reader that checks the whole archive on each pass.

    A file is handed over as it is read, and is known to be good only once its item has been yielded.
    """

    def __init__(self, file: IO[bytes], name: str) -> None:
        self._file = file
        self._name = name
        self.items: list[BackupItem] = []
        self.left_out: list[str] = []

    def check(self) -> None:
        for _ in self.files(lambda item: None):
            pass

    def files(self, sink: Callable[[BackupItem], IO[bytes] | None]) -> Iterator[BackupItem]:
        """Yield each item once its content has gone to ``sink`` and has matched its hash."""
        try:
            yield from self._files(sink)
        except (tarfile.TarError, gzip.BadGzipFile, zlib.error, EOFError, RecursionError, OverflowError) as error:
            raise self._refusal(f"it is damaged, cut short or no backup ({shorten(str(error), 80)})") from None
        except ValueError as error:
            raise self._refusal(str(error)) from None

    def _refusal(self, reason: str) -> BadArchiveError:
        return BadArchiveError(f"{self._name} is refused: {reason}")

    def _files(self, sink: Callable[[BackupItem], IO[bytes] | None]) -> Iterator[BackupItem]:
        self._file.seek(0)
        stream = _LimitedReader(gzip.GzipFile(fileobj=self._file, mode="rb"))
        with tarfile.open(fileobj=stream, mode="r|") as archive:
            first = _next(archive)
            if first is None or first.name != MANIFEST or not 0 <= first.size <= MAX_MANIFEST:
                raise ValueError("it does not start with a manifest; give a file that `enforcer backup` wrote")
            self._load(b"".join(_content(archive, first, stream)))
            for item in self.items:
                member = _next(archive)
                if member is None or (member.name, member.size) != (item.path, item.size):
                    found = f"'{shorten(member.name)}' of {member.size} bytes" if member else "nothing"
                    raise ValueError(f"it holds {found} where its manifest lists {item.path} of {item.size}")
                digest, target = hashlib.sha256(), sink(item)
                for chunk in _content(archive, member, stream):
                    digest.update(chunk)
                    if target:
                        target.write(chunk)
                if digest.hexdigest() != item.sha256:
                    raise ValueError(f"{item.path} is damaged: its SHA-256 is not the manifest's")
                yield item
            if extra := _next(archive):
                raise ValueError(f"it holds '{shorten(extra.name)}', which its manifest does not list")
        while stream.read(_HEADROOM):  # gzip's own checksum comes last
            pass

    def _load(self, raw: bytes) -> None:
        try:
            manifest = json.loads(raw)
            version = manifest["v"]
            if known := version == FORMAT_VERSION:
                items = list(map(_item, manifest["files"]))
                self.left_out = [f"{entry['path']}: {entry['reason']}" for entry in manifest["left_out"]]
        except (ValueError, LookupError, TypeError):
            raise ValueError("its manifest is damaged") from None
        if not known:
            raise ValueError(
                f"it is in format {shorten(repr(version), 20)}, not {FORMAT_VERSION}; upgrade the enforcer"
            )
        if self.items and items != self.items:
            raise ValueError("it changed while it was being read")
        _check_paths(items)
        total = sum(item.size for item in items)
        if looks_like_a_bomb(total, os.fstat(self._file.fileno()).st_size):
            raise ValueError(f"it would unpack to {total} bytes, over {_MAX_RATIO} times its size")
        self.items = items


def _item(fields: Any) -> BackupItem:
    item = BackupItem(**fields)
    if tuple(map(type, item)) != (str, int, str, int, int) or item.size < 0 or not 0 <= item.mtime < 1 << 33:
        raise ValueError
    return item


def _check_paths(items: list[BackupItem]) -> None:
    if len(items) > MAX_FILES:
        raise ValueError(f"it lists more than {MAX_FILES} files")
    seen: set[str] = set()
    for path in (item.path for item in items):
        if not is_valid_path(path):
            raise ValueError(f"'{shorten(path)}' lies outside the configuration and the sessions")
        if path in seen:
            raise ValueError(f"it lists {path} twice")
        seen.add(path)
    for path in seen:
        while path := path.rpartition("/")[0]:
            if path in seen:
                raise ValueError(f"it lists {path} as both a file and a folder")


def _next(archive: tarfile.TarFile) -> tarfile.TarInfo | None:
    member = archive.next()
    vars(archive)["members"].clear()
    if member and (member.type != tarfile.REGTYPE or member.issparse()):
        raise ValueError(f"'{shorten(member.name)}' is a link, a device or another thing than a regular file")
    return member


def _content(archive: tarfile.TarFile, member: tarfile.TarInfo, stream: _LimitedReader) -> Iterator[bytes]:
    stream.remaining = member.size + _HEADROOM
    file = archive.extractfile(member)
    while file and (chunk := file.read(1 << 16)):
        yield chunk

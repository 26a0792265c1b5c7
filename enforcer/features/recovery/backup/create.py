"""Write a backup, whole or not at all.

- The output's name is replaced only by a complete, flushed archive, which is read back first if that is asked for.
- The manifest's hashes are of the very copies that are packed.
"""

import gzip
import io
import json
import os
import stat
import tarfile
import tempfile
import time
from collections.abc import Callable, Iterator
from typing import IO

from enforcer import __version__
from enforcer.core.base import safe_fs
from enforcer.core.base.atomic_write import replacing
from enforcer.core.base.errors import EnforcerError
from enforcer.core.state.dirs import Dirs
from enforcer.features.recovery.backup.format import (
    FORMAT_VERSION,
    MANIFEST,
    MAX_FILES,
    ArchiveReader,
    BackupItem,
    looks_like_a_bomb,
)
from enforcer.features.recovery.backup.sources import BackupCandidate, groups
from enforcer.features.recovery.fs.copying import Span, copy

_LONGEST_LINE = 1 << 20
_MAX_TRIES = 20


def write_backup(own: Dirs, output: str, verify: bool) -> tuple[list[BackupItem], list[BackupCandidate]]:
    """Write an archive, and return what it holds and what was left out."""
    if os.path.lexists(output) and not stat.S_ISREG(os.lstat(output).st_mode):
        raise EnforcerError(f"{output} is there already, and is not a regular file; choose another name")
    directory = os.path.dirname(os.path.abspath(output))
    copies: list[tuple[BackupItem, Span]] = []
    left_out: list[BackupCandidate] = []
    # The manifest comes first, and logs grow meanwhile. So the files are copied once, and the copies are used.
    with tempfile.TemporaryFile(dir=directory) as spool, replacing(output, prefix=".enforcer-backup-") as file:
        for listing in groups(own):
            found, copied = _copy_group(listing, spool.fileno())
            copies += copied
            left_out += [candidate for candidate in found if candidate.exclusion_reason]
            if len(copies) > MAX_FILES:
                raise EnforcerError(
                    f"a backup holds at most {MAX_FILES} files; `enforcer prune --logs` removes old sessions"
                )
        manifest = {
            "v": FORMAT_VERSION,
            "enforcer": __version__,
            "created": time.time(),
            "files": [item._asdict() for item, _ in copies],
            "left_out": [{"path": candidate.name, "reason": candidate.exclusion_reason} for candidate in left_out],
        }
        raw = json.dumps(manifest).encode()
        _pack(file, raw, copies, spool, level=6)
        if looks_like_a_bomb(sum(item.size for item, _ in copies), file.tell()):
            _pack(file, raw, copies, spool, level=1)  # which shrinks nothing so far that a restore would refuse it
        os.fsync(file.fileno())
        if verify:
            os.posix_fadvise(file.fileno(), 0, 0, os.POSIX_FADV_DONTNEED)  # so that it is the disk that is read
            ArchiveReader(file, output).check()
    return [item for item, _ in copies], left_out


def _copy_group(
    listing: Callable[[], list[BackupCandidate]], spool: int
) -> tuple[list[BackupCandidate], list[tuple[BackupItem, Span]]]:
    """Copy a group of files to the spool, and again if its names change meanwhile, as when a log rotates."""
    offset, found = os.fstat(spool).st_size, listing()
    for _ in range(_MAX_TRIES):
        os.ftruncate(spool, offset)
        copies = list(_spooled([candidate for candidate in found if not candidate.exclusion_reason], spool, offset))
        if (now := listing()) == found:
            return found, copies
        moved, found = min(set(now) ^ set(found)), now
    raise EnforcerError(f"{moved.path} keeps changing while it is copied; try again when its run is quieter")


def _spooled(files: list[BackupCandidate], spool: int, offset: int) -> Iterator[tuple[BackupItem, Span]]:
    for file in files:
        try:
            fd = safe_fs.open_file(file.path)
        except FileNotFoundError:  # its session has just been removed
            continue
        try:
            status = os.fstat(fd)
            size = _whole_lines(fd, status.st_size) if file.name.endswith(".jsonl") else status.st_size
            span = copy(Span(fd, 0, size), spool, offset)
        finally:
            os.close(fd)
        offset += span.size
        mtime = min(max(int(status.st_mtime), 0), 1 << 32)
        yield BackupItem(file.name, span.size, span.digest(), status.st_mode & 0o644, mtime), span


def _whole_lines(fd: int, size: int) -> int:
    """Return how much of a log to copy. A live run may be half way through a line."""
    start = max(0, size - _LONGEST_LINE)
    if not size or os.pread(fd, 1, size - 1) == b"\n" or os.fstat(fd).st_mtime < time.time() - 60:
        return size
    return start + end if (end := os.pread(fd, size - start, start).rfind(b"\n") + 1) else size


def _pack(
    file: IO[bytes], manifest: bytes, copies: list[tuple[BackupItem, Span]], spool: IO[bytes], level: int
) -> None:
    file.seek(0)
    file.truncate()
    with gzip.GzipFile("", "wb", level, file) as packed, tarfile.open(fileobj=packed, mode="w|") as archive:
        _add(archive, BackupItem(MANIFEST, len(manifest), "", 0o600, int(time.time())), io.BytesIO(manifest))
        for item, span in copies:
            spool.seek(span.offset)
            _add(archive, item, spool)
    file.flush()


def _add(archive: tarfile.TarFile, item: BackupItem, content: IO[bytes]) -> None:
    member = tarfile.TarInfo(item.path)
    member.size, member.mode, member.mtime = item.size, item.mode, item.mtime
    archive.addfile(member, content)

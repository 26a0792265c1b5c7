"""Find the hidden files that ``git stash -u`` or ``-a`` has taken off the disk.

Invariant: what a run has found in a stash is looked for afterwards too, since a run can drop a stash.
"""

import contextlib
import os
from collections.abc import Container, Iterator, Sequence

from enforcer.core.base import paths
from enforcer.core.git.repository import Repository
from enforcer.core.plan.scan import REGULAR, Restriction, rule_id
from enforcer.core.policy.files.rules import HIDE
from enforcer.core.policy.match.globs import Pattern
from enforcer.core.policy.match.globset import GlobSet
from enforcer.core.sandbox.scan.by_content import is_secret
from enforcer.core.sandbox.scan.committed import Committed


def stashed_secrets(
    repository: Repository, patterns: Sequence[Pattern], committed: Committed, hidden: Container[str]
) -> Iterator[tuple[Restriction, bytes]]:
    """Yield the restriction that each such file would have, and its content. ``hidden`` are the files on disk."""
    commits, doubts = committed.commits(repository), committed.doubts.stashed
    files = {
        (bytes.fromhex(doubt.object_id), doubt.path) for doubt in doubts if paths.within(doubt.path, repository.root)
    }
    with contextlib.suppress(OSError):
        files.update((blob, paths.child(repository.root, path)) for blob, path in commits.stashed())
    globs = GlobSet(patterns if files else ())
    for blob, path in sorted(files):
        pattern = globs.match(path) if path not in hidden and path == os.path.normpath(path) else None
        if not pattern or committed.is_users(blob.hex(), path):
            continue
        if (content := commits.read(blob)) and is_secret(pattern, paths.base(path), content):
            yield Restriction(path, REGULAR, HIDE, rule_id(HIDE, pattern)), content

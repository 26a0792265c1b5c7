"""The ``.staging`` directory beside a policy file, from which a signed replacement is taken.

- Every file of a candidate must be signed, whatever the signing mode, and no older than what has run.
- Promoting writes the bytes that were verified, not what is staged by then.
"""

import contextlib
import os
from collections.abc import Iterable, Sequence
from typing import NamedTuple

from enforcer.core.base import paths
from enforcer.core.base.atomic_write import replace_file
from enforcer.core.policy.context import Context
from enforcer.core.policy.load.sources import MAX_BYTES, PolicyPath
from enforcer.core.policy.model import Policy
from enforcer.core.policy.table import Source
from enforcer.core.sections.merge import merge
from enforcer.features.governance.signing.modes import ENFORCE, Signing, local_lists, read_signed
from enforcer.features.governance.signing.reload import reload_sources
from enforcer.features.governance.signing.serials import Signed
from enforcer.features.governance.signing.signatures import SUFFIX, read_signature
from enforcer.features.identity.ownership import read_file


class Staged(NamedTuple):
    """The content and signature of a staged file."""

    path: str  # whose place it takes
    raw: bytes
    signature: bytes


class StagedCandidate(NamedTuple):
    """A verified new policy, and the staged files that it was read from."""

    policy: Policy
    staged: tuple[Staged, ...]
    versions: dict[str, Signed]  # by path


def staged_path(path: str) -> str:
    return paths.child(paths.parent(path), f".staging/{paths.base(path)}")


def promoted_path(path: str) -> str:
    """Return where a file ends up: itself, unless it is staged."""
    directory = paths.parent(path)
    return paths.child(paths.parent(directory), paths.base(path)) if paths.base(directory) == ".staging" else path


def stamps(files: Iterable[str]) -> dict[str, object]:
    """Return a snapshot that changes when a file, its signature or what is staged for either does."""
    found: dict[str, object] = {}
    for path in (name + end for file in files for name in (file, staged_path(file)) for end in ("", SUFFIX)):
        with contextlib.suppress(OSError):
            status = os.stat(path)
            found[path] = (status.st_ino, status.st_size, status.st_ctime_ns)
    return found


def candidate(
    sources: Sequence[Source], policy_path: PolicyPath, signing: Signing, context: Context
) -> StagedCandidate:
    """Return the policy with staged files in their places, or raise PolicyError.

    Every file must be signed whatever the mode, since the sandbox may have written a file that is newly extended.
    """
    signing = signing._replace(mode=ENFORCE)
    staged: dict[str, Staged] = {}

    def stand_in(name: str, path: str) -> bytes | None:
        if not os.path.lexists(waiting := staged_path(path)):
            return None
        staged[path] = Staged(path, read_signed(waiting, MAX_BYTES), read_signature(waiting, waiting))
        return staged[path].raw

    def verify(name: str, path: str, raw: bytes) -> str:
        if path in staged:
            return signing.store.accept(staged_path(path), path, raw, staged[path].signature).key_id
        return signing.verify(name, path, raw, [])

    policy = merge(reload_sources(sources, policy_path._replace(stand_in=stand_in, verify=verify), context), context)
    for path in local_lists(policy.governance.own if policy.governance else policy):
        signing.verify(path, path, read_signed(path), [])
    return StagedCandidate(policy, tuple(staged.values()), signing.store.serials.accepted)


def promote(staged: Staged) -> None:
    """Write the bytes that were verified. The staged pair goes last, and only if it is still the same."""
    mode = os.stat(staged.path).st_mode & 0o777 if os.path.exists(staged.path) else 0o644
    replace_file(staged.path + SUFFIX, staged.signature)
    replace_file(staged.path, staged.raw, mode)
    waiting = staged_path(staged.path)
    with contextlib.suppress(FileNotFoundError):  # another run has promoted it too
        if read_file(waiting, MAX_BYTES)[0] == staged.raw:
            os.unlink(waiting)
            os.unlink(waiting + SUFFIX)

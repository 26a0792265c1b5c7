"""Decide by their content which files a profile's search hides, and what else must be hidden with them.

Invariants: only a profile's search for names spares a file. A scan that finds no hidden file in a repository reads
nothing of git's, and imports nothing that could.
"""

import os
from collections.abc import Collection, Sequence
from functools import cached_property

from enforcer.core.base import paths
from enforcer.core.git.repository import around
from enforcer.core.plan.model import Plan
from enforcer.core.plan.scan import DIRECTORY, REGULAR, Restriction
from enforcer.core.policy.files.rules import HIDE, Files
from enforcer.core.policy.match.globs import ANY_DEPTH, Pattern
from enforcer.core.policy.match.globset import GlobSet
from enforcer.core.policy.table import BUILT_IN
from enforcer.core.sandbox.run_context import RunContext
from enforcer.core.startup.light import TYPE_CHECKING, NamedTuple

if TYPE_CHECKING:
    from enforcer.core.sandbox.scan.committed import Committed

PRIVATE_KEY = "**/<private-key>"
_DOUBTS = "unproven-commits"  # in the state directory

_KEY_ENDINGS = (
    *("key", ".pem", ".p8", ".p12", ".pfx", ".ppk", ".jks", ".keystore", ".der", ".asc", "_rsa", "_ed25519"),
    *("key.json", "account.json", "key~", ".pem~", "key.bak", ".pem.bak", "key.old", ".pem.old"),
)
_KEY_START = "id_"


class GitCopies(NamedTuple):
    """What follows from git's copies of the hidden files."""

    restrictions: Sequence[Restriction] = ()
    notices: Sequence[str] = ()
    refusals: Sequence[str] = ()


def may_name_a_key(path: str) -> bool:
    return path.endswith(_KEY_ENDINGS) or path.startswith(_KEY_START, path.rfind("/") + 1)


def with_key_names(patterns: Sequence[Pattern]) -> Sequence[Pattern]:
    """Return the patterns, and for a profile's ``PRIVATE_KEY`` the names under which to look for one.

    Only the scan gets these, so a run can make such a file. They come last, so any other match is preferred.
    """
    searches = [pattern for pattern in patterns if pattern.text == PRIVATE_KEY and pattern.rank == BUILT_IN]
    names = (f"{_KEY_START}*", *(f"*{ending}" for ending in _KEY_ENDINGS))
    return [*patterns, *(search._replace(tail=(ANY_DEPTH, name)) for search in searches for name in names)]


class SecretFiles:
    """One scan's view of the files that the ``deny_globs`` match."""

    def __init__(self, files: Files, run_context: RunContext) -> None:
        self.public: list[str] = []  # files that a profile hides by name, and that hold what is committed
        self._files = files
        self._run_context = run_context

    @cached_property
    def _committed(self) -> "Committed":
        from enforcer.core.sandbox.scan.committed import Committed

        return Committed(self._run_context.cache, f"{self._run_context.dirs.state}/{_DOUBTS}")

    def is_spared(self, pattern: Pattern, path: str) -> bool:
        """Return whether a file that a pattern matches stays readable.

        Hiding what is committed would break ``git add`` and hide nothing. A user's own pattern is obeyed anyway.
        """
        if pattern.rank != BUILT_IN or not pattern.floating:
            return False
        if pattern.text == PRIVATE_KEY:
            from enforcer.core.sandbox.scan.private_keys import is_users_key

            return not is_users_key(path, self._run_context.dirs.state) or self._committed.holds(path)
        if spared := self._committed.holds(path):
            self.public.append(path)
        return spared

    def needed(self, anchors: list[str], restrictions: list[Restriction]) -> list[str]:
        """Return the symlinks to hold in place, without those that only lead to a certificate or the like."""
        if not (doubtful := set(filter(may_name_a_key, anchors))):
            return anchors
        globs, hidden = GlobSet(self._files.patterns[HIDE]), {restriction.path for restriction in restrictions}
        free = {link for link in doubtful if not globs.match(link) and not paths.nearest(paths.resolve(link), hidden)}
        return [link for link in anchors if link not in free]

    def git_copies(self, restrictions: list[Restriction], reachable: list[str], for_run: bool) -> GitCopies:
        """Return what must be done about git's copies of the files that the policy's patterns hide."""
        hidden = [restriction for restriction in restrictions if restriction.key == HIDE]
        in_repositories = [
            restriction
            for restriction in hidden
            if not restriction.lifted
            and restriction.kind in (REGULAR, DIRECTORY)
            and not paths.within(restriction.path, "/etc")  # a repository there is for root alone
            and around(paths.parent(restriction.path))
        ]
        if not in_repositories:
            return GitCopies()
        from enforcer.core.sandbox.scan.git_copies import CopySearch

        patterns, uid = with_key_names(self._files.patterns[HIDE]), self._run_context.account.uid
        return GitCopies(
            *CopySearch(patterns, uid, self._committed, hidden, reachable).result(in_repositories, for_run)
        )


def after_run(plan: Plan, run_context: RunContext, written: Collection[str]) -> None:
    """Record what later scans need to know of a run that has ended. ``written`` are the key names that it wrote to."""
    if written:
        from enforcer.core.sandbox.scan.private_keys import remember_made

        remember_made(plan, run_context.dirs.state, written)
    if os.access(doubts := f"{run_context.dirs.state}/{_DOUBTS}", os.F_OK):
        from enforcer.core.sandbox.scan.committed import Committed

        Committed(run_context.cache, doubts).settle()

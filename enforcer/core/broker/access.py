"""Ask the file rules about a resolved path.

Invariants: a denial always raises, and hooks learn only of allowed accesses. A file that is in no directory is not
evaluated. A standard stream may be reopened despite a default or shared-directory denial, but no other.
"""

import errno
import os
from collections.abc import Sequence
from functools import cached_property

from enforcer.core.broker.caller import failure
from enforcer.core.broker.created_files import CreatedFiles
from enforcer.core.broker.git_checkouts import Checkouts
from enforcer.core.broker.hooks import BrokerHook
from enforcer.core.broker.protocol import CallDeniedError
from enforcer.core.broker.resolver import ResolvedPath, by_descriptor
from enforcer.core.broker.shared_directories import SharedDirectories
from enforcer.core.broker.streams import Streams
from enforcer.core.linux.libc import syscall
from enforcer.core.linux.mount import AT_FDCWD
from enforcer.core.plan.files.path_rules import PathRules
from enforcer.core.plan.scan import SHARED
from enforcer.core.policy.files.rules import HIDE, WRITE
from enforcer.core.policy.verdict import DEFAULT_RULE, Verdict


class AccessChecker:
    """Turns the file rules' denials into errors for the caller."""

    def __init__(
        self, rules: PathRules, shared: SharedDirectories, hooks: Sequence[BrokerHook], streams: Streams
    ) -> None:
        self.hooks = hooks
        self.rules = rules
        self.shared = shared
        self.created_files = -1  # the supervisor sends it before the first call
        self._streams = streams

    @cached_property
    def checkouts(self) -> Checkouts:
        """The run's checkouts, made on first use. From then on the rules have exemptions."""
        return Checkouts(self.rules, CreatedFiles(self.created_files))

    def may_claim(self, resolved: ResolvedPath, by_checkout: bool = True) -> bool:
        """Return whether a hidden name may be given to a file that is to be the run's own."""
        if (
            HIDE not in self.rules.live
            or not self.rules.restriction_globs[HIDE].match(resolved.path)
            or self.rules.is_public(resolved.path)
        ):
            return False
        return self.checkouts.may_claim(resolved, by_checkout)

    def require(
        self, op: str, access: str, resolved: ResolvedPath, directory: bool | None = None, among: tuple[str, ...] = ()
    ) -> None:
        """Raise unless the access is allowed.

        ``directory`` says what is being made, if the name is vacant. ``among`` is every access that the call needs.
        """
        if not resolved.name and not _has_a_place(resolved):
            return
        directory = resolved.is_directory if directory is None else directory
        denial = self.rules.denial(access, resolved.path, directory)
        if denial and denial.remedy and len(among) > 1:
            denial = self._for_all(among, resolved, denial)
        denial = denial or self.shared.denial(op, access, resolved, directory)
        if denial and not (op == "open" and self._is_stream(access, resolved, denial)):
            self.refuse(op, access, resolved, denial)
        if self.hooks:
            self.note_allowed(op, access, resolved)

    def is_scaffolding(self, op: str, resolved: ResolvedPath) -> bool:
        """Return whether a file is git's scaffolding, in a place that the run may write."""
        path, directory = resolved.path, resolved.is_directory
        return self.rules.is_scaffolding(path, directory) and not (
            self.rules.ungranted(WRITE, path, directory) or self.shared.denial(op, WRITE, resolved, directory)
        )

    def note_allowed(self, op: str, access: str, resolved: ResolvedPath) -> None:
        """Tell the hooks of an access, unless it is to a standard stream, which every policy allows."""
        if not (resolved.status and (resolved.status.st_dev, resolved.status.st_ino, access) in self._streams):
            for hook in self.hooks:
                hook.allowed(op, access, resolved)

    def refuse(self, op: str, access: str, resolved: ResolvedPath, denial: Verdict) -> None:
        """Raise a denial: as a CallDeniedError, which is logged, or as a plain EACCES if it is not worth a report."""
        # Programs try what their user could never do, such as caching bytecode in /usr. That is not ours to report.
        if denial.rule_id == DEFAULT_RULE and not _user_could(access, resolved):
            raise failure(errno.EACCES)
        raise CallDeniedError(op, resolved.path, denial, errno.EACCES, access)

    def _for_all(self, accesses: tuple[str, ...], resolved: ResolvedPath, denial: Verdict) -> Verdict:
        """Return a denial with the remedy for all of a call's accesses, or with none if one of them has none."""
        denials = (self.rules.denial(access, resolved.path, resolved.is_directory) for access in accesses)
        possible = all(each.remedy for each in denials if each)
        return denial._replace(remedy=self.rules.remedies.for_access(accesses, resolved.path) if possible else "")

    def _is_stream(self, access: str, resolved: ResolvedPath, denial: Verdict) -> bool:
        identity = resolved.status and (resolved.status.st_dev, resolved.status.st_ino, access)
        return identity in self._streams and denial.rule_id in (DEFAULT_RULE, SHARED)


def _has_a_place(resolved: ResolvedPath) -> bool:
    """Return whether a file has a path. Pipes, sockets and memory files have none, so no pattern is about them."""
    nameless = resolved.path.startswith("/memfd:") and resolved.status is not None and resolved.status.st_nlink == 0
    return resolved.path.startswith("/") and not nameless


def _user_could(access: str, resolved: ResolvedPath) -> bool:
    path = (
        f"{by_descriptor(resolved.fd)}/{resolved.name}"
        if resolved.name and resolved.status
        else by_descriptor(resolved.fd)
    )
    try:
        syscall("faccessat", AT_FDCWD, os.fsencode(path), os.W_OK if access == WRITE else os.R_OK)
    except PermissionError:
        return False
    except OSError:  # on a read-only mount, which is our doing, the kernel has checked the mode first
        pass
    return True

"""Follow the checkouts that a run makes, so that git can fill them with whatever the repository tracks.

Invariants: a checkout is fresh only if it was empty when its ``.git`` was made, and holds neither the workspace nor the
working directory. A ``.git`` is refused if the relative hooks directory that it would activate already exists.
"""

import contextlib
import errno
import os
import stat
from collections.abc import Iterator

from enforcer.core.base import paths
from enforcer.core.base.safe_fs import read_regular
from enforcer.core.base.text import shell_word
from enforcer.core.broker import protocol
from enforcer.core.broker.caller import Caller
from enforcer.core.broker.created_files import CreatedFiles
from enforcer.core.broker.resolver import ResolvedPath
from enforcer.core.linux import mount
from enforcer.core.plan.files.exemptions import Checkout
from enforcer.core.plan.files.path_rules import PathRules
from enforcer.core.policy.files.rules import HIDE, PROTECT, READ
from enforcer.core.policy.match import globs
from enforcer.core.policy.verdict import DENY, Verdict

RULE = "<new-checkout>"

_MAX_CHECKOUTS = 1024
_MAX_HOOK_BYTES = 1 << 24


class Checkouts:
    """The checkouts that the run has made, and the exemptions from restrictions that they earn."""

    def __init__(self, rules: PathRules, created_files: CreatedFiles) -> None:
        self._rules = rules
        self._created_files = created_files
        self._exemptions = rules.exemptions = created_files.exemptions
        self._notified: set[str] = set()
        self._notified_of_hidden: set[str] = set()

    def begin(self, caller: Caller, marker: str, git_dir: str = "") -> Verdict | None:
        """Record a checkout whose ``.git`` is about to be made, or return the denial.

        ``git_dir`` is the directory that ``.git`` will point to, if it is a file.
        """
        root = paths.parent(marker)
        if not self._rules.git_role(marker):
            return None
        common_dir = git_dir.rpartition("/worktrees/")[0] if paths.base(paths.parent(git_dir)) == "worktrees" else ""
        hooks = tuple(
            self._widened(root, directory) for directory in caller.ask(protocol.GIT_HOOKS, common_dir or git_dir)
        )
        for directory in (os.path.normpath(f"{root}/{directory}") for directory in hooks):
            if os.path.lexists(directory) or paths.resolve(directory) != directory:
                reason = f"with a repository in {root}, git would run what is in {directory} as its hooks"
                return Verdict(DENY, RULE, reason, f"--unprotect {shell_word(globs.quote(marker))}")
        known = {other: checkout for other, checkout in self._exemptions.checkouts.items() if other != root}
        if len(known) >= _MAX_CHECKOUTS:
            known = {other: checkout for other, checkout in known.items() if os.path.lexists(other)}
        if len(known) >= _MAX_CHECKOUTS:
            return Verdict(DENY, RULE, f"a run can keep at most {_MAX_CHECKOUTS} checkouts", "remove some of them")
        earlier = self._exemptions.checkouts.get(root)
        if earlier and os.path.lexists(marker):  # it may yet stay as it is
            hooks = tuple({*hooks, *earlier.hooks})
        fresh = bool(earlier and earlier.fresh) or (self._may_be_fresh(root) and _is_empty(root))
        main = paths.parent(common_dir) if paths.base(common_dir) == ".git" else ""
        with self._created_files.writing():
            self._exemptions.set([*known.items(), (root, Checkout(fresh, hooks, main))])
        return None

    @contextlib.contextmanager
    def moving(self, old: str, new: str, exchange: bool) -> Iterator[None]:
        """Wrap the evaluation and renaming of a directory, and move the checkouts in it along."""
        before = self._exemptions.checkouts
        inside = {root: checkout for root, checkout in before.items() if paths.within(root, old)}
        if exchange and any(paths.within_any(root, (old, new)) for root in before):
            raise OSError(errno.EINVAL, old)  # as on a filesystem that cannot exchange
        if any(directory.startswith("..") for checkout in inside.values() for directory in checkout.hooks):
            # It would take its hooks from another directory, which nobody has evaluated.
            raise OSError(errno.EBUSY, old)
        moved = {}
        for root, checkout in inside.items():
            there = new + root[len(old) :]
            fresh = checkout.fresh and self._may_be_fresh(there) and _keeps_its_config(root, there, old)
            moved[there] = checkout._replace(fresh=fresh)
        with self._created_files.writing():
            self._exemptions.set((before | moved).items())
            try:
                yield
            except BaseException:
                self._exemptions.set(before.items())
                raise
            self._exemptions.set(
                [*((root, checkout) for root, checkout in before.items() if root not in inside), *moved.items()]
            )
            self._notified.update(new + root[len(old) :] for root in inside if root in self._notified)

    def may_claim(self, resolved: ResolvedPath, by_checkout: bool) -> bool:
        """Return whether the run may fill a name that a profile hides. ``by_checkout``: it is made as git would."""
        if self._rules.in_kernel or not self._created_files.has_room():
            return False
        if resolved.status:
            return self._created_files.holds(resolved.status)
        # Never among the user's files, nor a copy of .env.example: the user would take either for a safe place.
        return (
            by_checkout
            and bool(self._exemptions.fresh_root(resolved.path))
            and _index_is_locked(paths.parent(resolved.path))
        )

    @contextlib.contextmanager
    def claiming(self, path: str) -> Iterator[None]:
        """Wrap the evaluation and filling of a hidden name. Call ``own`` inside."""
        with self._created_files.writing():
            self._created_files.expected.add(path)
            yield

    def carry(self, caller: Caller, old: str, new: str) -> None:
        """Keep a file with a hidden name exempt as its directory moves. Call this inside ``moving``."""
        rules = self._rules
        if (
            rules.in_kernel
            or not rules.restriction_globs[HIDE].match(old)
            or rules.restriction(HIDE, old, directory=False)
        ):
            return
        leaves_its_checkout = self._exemptions.fresh_root(old) and not self._exemptions.fresh_root(new)
        if self._created_files.has_room() and not leaves_its_checkout:
            self.own(caller.hold(mount.pin_at(mount.AT_FDCWD, old)))
            self._created_files.expected.add(new)

    def own(self, pinned: int) -> None:
        """Record a pinned file as made by the run."""
        self._created_files.enter(pinned)

    def mirror_hook(self, resolved: ResolvedPath) -> bool:
        """Copy a hook from the main checkout into a new worktree, and return whether that was done.

        The worktree shares the config that names its hooks, so it gets the hooks that the user already runs.
        """
        source = self._exemptions.counterpart(resolved.path)
        rules = self._rules
        if not source or paths.resolve(source) != source or not rules.is_scaffolding(resolved.path, directory=False):
            return False
        if (
            not os.path.isfile(source)
            or not rules.restriction(PROTECT, source, False)
            or rules.denial(READ, source, False)
        ):
            return False
        mode = stat.S_IMODE(os.stat(source).st_mode) & 0o777
        with open(mount.open_at(resolved.fd, resolved.name, os.O_WRONLY | os.O_CREAT | os.O_EXCL, mode), "wb") as file:
            file.write(read_regular(source, _MAX_HOOK_BYTES))
        return True

    def notify(self, caller: Caller) -> None:
        """Warn, once for each checkout, that it holds files which would be protected elsewhere."""
        while self._exemptions.used:
            root, path = self._exemptions.used.popitem()
            if root not in self._notified and os.path.lexists(path):
                self._notified.add(root)
                caller.notify(
                    RULE,
                    path,
                    f"the run has made the checkout {root}, and can change files there that tools obey, such as "
                    f"{path[len(root) + 1 :]}; trust it no more than a stranger's repository",
                )

    def notify_of_hidden(self, caller: Caller, path: str) -> None:
        """Warn, once for each checkout, of a hidden name that is exempt: the user might keep a secret there."""
        if (root := self._exemptions.fresh_root(path)) and root not in self._notified_of_hidden:
            self._notified_of_hidden.add(root)
            warning = "are not hidden from this run; put no secret in them"
            caller.notify(
                RULE, path, f"files that git checks out in {root}, such as {path[len(root) + 1 :]}, {warning}"
            )

    def _may_be_fresh(self, root: str) -> bool:
        """Return whether a directory may be a fresh checkout.

        It may not be where the user works, nor a name that is part of a pattern, such as .claude or the top of a grant.
        """
        rules = self._rules
        if paths.within(rules.scan.workspace, root) or paths.within(rules.scan.cwd, root):
            return False
        return not any(
            rules.restriction_globs[key].match(root, directory=True) or rules.restriction_globs[key].leads_towards(root)
            for key in (HIDE, PROTECT)
        )

    def _widened(self, root: str, directory: str) -> str:
        """Return the topmost protected directory above a hooks directory, or else that directory.

        The hooks in .husky/_ only pass on to those in .husky.
        """
        names = directory.split("/")
        ways = ("/".join(names[:depth]) for depth in range(1, len(names)))
        return next(
            (way for way in ways if self._rules.restriction_globs[PROTECT].match(f"{root}/{way}", True)), directory
        )


def _is_empty(directory: str) -> bool:
    with os.scandir(directory) as entries:
        return next(entries, None) is None


def _pointer(root: str) -> str:
    return os.fsdecode(read_regular(f"{root}/.git", 8192).removeprefix(b"gitdir:").replace(b"\0", b"").strip())


def _keeps_its_config(root: str, there: str, moved: str) -> bool:
    """Return whether a checkout's ``.git`` still names the same repository after a move.

    A relative pointer that leads out of the moved directory may come to name another repository's.
    """
    before, after = (os.path.normpath(os.path.join(base, _pointer(root))) for base in (root, there))
    return before == after or paths.within(before, moved)


def _index_is_locked(directory: str) -> bool:
    """Return whether the enclosing checkout has an index.lock, which git holds while it updates the files."""
    for root in paths.lineage(directory):
        if os.path.lexists(marker := paths.child(root, ".git")):
            return os.path.lexists(os.path.join(root, _pointer(root) or marker, "index.lock"))
    return False

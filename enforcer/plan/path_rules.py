"""Verdicts on paths, as this plan really enforces them. The broker and ``why`` both ask here.

What the survey found is covered by mounts. Where the broker runs, the patterns themselves hold as well.
"""

from functools import cached_property

from enforcer import paths
from enforcer.plan.brokering import Brokering
from enforcer.plan.survey import (
    AT_START,
    DIRECTORY,
    HOST_SOCKET,
    KERNEL_FILES,
    LINK,
    OWN_FILES,
    PRIVATE,
    Cover,
    Survey,
    rule_id,
)
from enforcer.plan.view import BIND, EMPTY, PROC, SCRATCH, View
from enforcer.policy import git_layout, globs
from enforcer.policy.files import CONNECT, GRANT_KEYS, HIDE, LIMIT_KEYS, NOEXEC, PROTECT, READ, WRITE, Files
from enforcer.policy.globs import Pattern
from enforcer.policy.globset import GlobSet
from enforcer.policy.table import BUILT_IN
from enforcer.policy.verdict import ALLOW, DEFAULT_RULE, DENY, Verdict
from enforcer.text import shell_word

EXECUTE = "execute"
OWN_REASONS = {
    OWN_FILES: "it is the enforcer's own",
    KERNEL_FILES: "it exposes or controls the host",
    HOST_SOCKET: "it is a host socket",
}

_LIMITS = {READ: (HIDE,), WRITE: (HIDE, PROTECT), EXECUTE: (HIDE, NOEXEC)}
_EFFECTS = {HIDE: "is hidden", PROTECT: "is protected from change", NOEXEC: "may not be executed"}
_UNDO_FLAGS = {HIDE: "--unhide", PROTECT: "--unprotect"}
_STREAM_LINKS = ("/dev/fd", "/dev/stdin", "/dev/stdout", "/dev/stderr")


class PathRules:
    """Every path given here is absolute and free of symlinks. A ``*_denial`` is None when there is no objection."""

    def __init__(self, files: Files, view: View, survey: Survey, brokering: Brokering) -> None:
        self._files = files
        self._view = view
        self._survey = survey
        self._exact = brokering.exact
        self._live = LIMIT_KEYS if brokering.everything else (HIDE, PROTECT) if brokering.writes else ()
        self._public = frozenset(survey.public)

    def judge(self, access: str, path: str, directory: bool = False) -> Verdict:
        if denial := self.denial(access, path, directory):
            if access == WRITE and self.git_role(path) == git_layout.CONFIG:
                return denial._replace(reason=f"{denial.reason}, but git may change its harmless keys")
            return denial
        mount = self._view.mount_at(path)
        if mount.kind == SCRATCH:
            return Verdict(ALLOW, PRIVATE, f"{mount.path} is private to the run, and the host's files are not in it")
        grant = self._view.grant(_granting(access), path) if self._view.confined else None
        reason = f"{grant.path} is granted" if grant else "files are open"
        for key in _LIMITS[access]:
            if key == HIDE and path in self._public:
                reason += "; it holds only what git tracks, so it is not hidden"
            elif key not in self._live and (pattern := self._globs[key].match(path)):
                reason += f"; {rule_id(key, pattern)} matches, but only {AT_START}"
        return Verdict(ALLOW, grant.rule_id if grant else DEFAULT_RULE, reason)

    def denial(self, access: str, path: str, directory: bool) -> Verdict | None:
        for key in _LIMITS[access]:
            if cover := self._cover(key, path, directory):
                return self._covered(cover, access, path)
        return self._ungranted(access, path, directory)

    def arrival_denial(self, path: str, kind: str) -> Verdict | None:
        """May something come to have this name?"""
        if kind == DIRECTORY and self.is_scaffolding(path, directory=True):
            return self._ungranted(WRITE, path, directory=True)
        if kind == LINK and _in_linked_git_dir(path) and self.git_role(f"{path}/config"):
            return self.denial(WRITE, f"{path}/config", directory=False)
        for key in self._live if kind == LINK else ():
            # A link called .claude would stand for a directory in which settings.json is not protected.
            if key != NOEXEC and (pattern := self._globs[key].leads_towards(path)):
                return self._covered(Cover(path, kind, key, rule_id(key, pattern)), WRITE, path)
        return self.denial(WRITE, path, kind == DIRECTORY)

    def move_denial(self, old: str, new: str, kind: str) -> Verdict | None:
        """May a file that can be changed under one name get another? It must gain no access by it."""
        for access in (READ, EXECUTE):
            if (denial := self.denial(access, old, kind == DIRECTORY)) and not self.denial(
                access, new, kind == DIRECTORY
            ):
                return denial
        return self.arrival_denial(new, kind)

    def carry_denial(self, old: str, new: str, kind: str) -> Verdict | None:
        """The same for a file that goes along with a directory."""
        if kind != LINK and all(self.is_scaffolding(path, kind == DIRECTORY) for path in (old, new)):
            return None
        return self.denial(WRITE, old, kind == DIRECTORY) or self.move_denial(old, new, kind)

    def alike_below(self, old: str, new: str) -> bool:
        """Whether every path below one directory is judged as it would be below the other."""
        if "/.git/" in f"{old}/ {new}/":  # in there, a file's place decides what it means
            return False
        sets = (*(self._globs[key] for key in self._live), *(self._exact_grants.values() if self._exact else ()))
        if any(each.after(old) is not each.after(new) for each in sets):
            return False
        return all(self._view.grant(access, old) is self._view.grant(access, new) for access in (READ, WRITE))

    def pin_denial(self, path: str) -> Verdict | None:
        """May this name be moved or replaced? Not if it is on the way to something that was covered at the start."""
        if (held := self._pinned.get(path)) is None:
            return None
        if isinstance(held, str):
            return Verdict(DENY, "<pinned>", f"{path} is a link on the way to something hidden or protected")
        denial = self._covered(held, WRITE, held.path)
        return denial._replace(reason=f"{path} must stay where it is, since {denial.reason}")

    def sight_denial(self, path: str, directory: bool) -> Verdict | None:
        """May its existence be known? The way to each grant stays in sight."""
        denial = self.denial(READ, path, directory)
        if denial is None or denial.rule_id != DEFAULT_RULE:
            return denial
        return denial if path not in self._ways and self._ungranted(WRITE, path, directory) else None

    def socket_denial(self, path: str) -> Verdict | None:
        """May a socket of the host's be connected to?"""
        if (cover := self._cover(HIDE, path, directory=False)) and cover.rule_id != HOST_SOCKET:
            return self._covered(cover, READ, path)
        if self._view.grant(CONNECT, path):
            return None
        return Verdict(DENY, HOST_SOCKET, f"{path} is a host socket", f"--allow-socket {shell_word(globs.quote(path))}")

    def git_role(self, path: str) -> str | None:
        """The file's role, if only a profile protects it and as git's, so that git may still write it, judged."""
        role = git_layout.role(path)
        if role is None or PROTECT not in self._live or self._cover(HIDE, path, directory=False):
            return None
        pattern, cover = self._globs[PROTECT].match(path), self._view.limit(PROTECT, path)
        if (
            pattern is None
            or pattern.rank != BUILT_IN
            or (cover and (cover.path != path or cover.rule_id in OWN_REASONS))
        ):
            return None
        if not ("/.git/" in path + "/" or "GIT_DIR" in pattern.text) or self._ungranted(WRITE, path + ".lock", False):
            return None
        return role if role != git_layout.COMMON or self.git_role(git_layout.common_config(path)) else None

    def is_scaffolding(self, path: str, directory: bool) -> bool:
        """What the run may have made under a profile's protection, and so may remove: it can make nothing run."""
        if PROTECT not in self._live or self._view.limit(PROTECT, path) or self._cover(HIDE, path, directory):
            return False
        if not directory:
            return self.git_role(path) is not None
        pattern = self._globs[PROTECT].match(path, directory)
        return pattern is not None and pattern.rank == BUILT_IN and _is_folder(pattern)

    @cached_property
    def _globs(self) -> dict[str, GlobSet]:
        return {key: GlobSet(self._files.patterns[key]) for key in LIMIT_KEYS}

    @cached_property
    def _exact_grants(self) -> dict[str, GlobSet]:
        """By access, the grants that Landlock has to widen."""
        return {
            access: GlobSet(
                pattern
                for key, accesses in GRANT_KEYS.items()
                for pattern in self._files.patterns[key]
                if access in accesses and not pattern.plain
            )
            for access in (READ, WRITE)
        }

    @cached_property
    def _pinned(self) -> dict[str, Cover | str]:
        held: dict[str, Cover | str] = {above: link for link in self._survey.anchors for above in paths.lineage(link)}
        covers = (cover for cover in self._survey.covers if not cover.lifted and cover.key != NOEXEC)
        return held | {above: cover for cover in covers for above in paths.lineage(paths.parent(cover.path))}

    @cached_property
    def _ways(self) -> set[str]:
        ends = (*(grant.path for grant in self._view.grants), *self._survey.routes, *_STREAM_LINKS)
        return {above for end in ends for above in paths.lineage(end)}

    def _cover(self, key: str, path: str, directory: bool) -> Cover | None:
        if (cover := self._view.limit(key, path)) or key not in self._live:
            return cover
        pattern = self._globs[key].match(path, directory)
        if pattern is None or (key == HIDE and path in self._public):
            return None
        if key == PROTECT and pattern.rank == BUILT_IN and path.endswith(".sample") and "/hooks/" in path:
            return None  # git puts these in every new repository, and never runs them
        return Cover(path, "", key, rule_id(key, pattern))

    def _ungranted(self, access: str, path: str, directory: bool) -> Verdict | None:
        mount = self._view.mount_at(path)
        if access == WRITE and mount.kind == PROC:
            return Verdict(DENY, KERNEL_FILES, "/proc is read-only")
        if not self._view.confined or mount.kind == SCRATCH or (path == "/dev" and access == READ and self._exact):
            return None
        grant = self._view.grant(_granting(access), path)
        lent = grant and grant.rule_id == PRIVATE and mount.kind == BIND and access == WRITE
        if grant and not lent and mount.kind != EMPTY and self._matches_exactly(_granting(access), path, directory):
            return None
        return Verdict(DENY, DEFAULT_RULE, f"nothing grants {access} access to {path}", self._grant_flag(access, path))

    def _matches_exactly(self, access: str, path: str, directory: bool) -> bool:
        if not self._exact or self._view.grant(access, path, widened=False):
            return True
        state = self._exact_grants[access].after(path)
        return state.match is not None or (directory and state.live)  # or its files could be neither found nor made

    def _grant_flag(self, access: str, path: str) -> str:
        return f"{'--write' if access == WRITE else '--read'} {self._nameable(path, '/')}"

    def _nameable(self, path: str, highest: str) -> str:
        """A mount or a grant can only be put on what exists."""
        found = (each for each in paths.lineage(path) if each == highest or self._survey.exists(each))
        return shell_word(globs.quote(next(found, path)))

    def _covered(self, cover: Cover, access: str, path: str) -> Verdict:
        reason = f"{path} {_EFFECTS[cover.key]}"
        if cover.rule_id in OWN_REASONS:
            return Verdict(DENY, cover.rule_id, f"{reason}: {OWN_REASONS[cover.rule_id]}")
        remedy = f"remove it from {cover.key}"
        if cover.key in _UNDO_FLAGS:
            remedy = f"{_UNDO_FLAGS[cover.key]} {self._nameable(path, cover.path)}"
        if self._view.confined and not self._view.grant(_granting(access), path):
            remedy += " " + self._grant_flag(access, path)
        return Verdict(DENY, cover.rule_id, reason, remedy)


def _in_linked_git_dir(path: str) -> bool:
    """A pointer that was judged must go on leading where it led."""
    return path.partition("/.git/")[2].split("/")[0] in ("modules", "worktrees")


def _is_folder(pattern: Pattern) -> bool:
    """Whether a profile's pattern is about a directory, which can do no harm while it is empty."""
    return pattern.whole_tree and (not pattern.plain or paths.base(pattern.prefix) == "hooks")


def _granting(access: str) -> str:
    return WRITE if access == WRITE else READ

"""Find the files that one list of restrictions matches.

Invariants: a matching symlink stands for its target. A directory of the user's that cannot be searched is restricted
whole, and an unexpected error in listing one refuses the run.
"""

import contextlib
import itertools
import os
import stat
from collections.abc import Callable, Container, Iterable, Sequence

from enforcer.core.base import paths
from enforcer.core.base.errors import RefusedError
from enforcer.core.git import layout as git_layout
from enforcer.core.plan.scan import DIRECTORY, LINK, REGULAR, SPECIAL, Restriction, rule_id
from enforcer.core.policy.files.rules import HIDE, PROTECT
from enforcer.core.policy.match.globs import Pattern
from enforcer.core.policy.match.globset import GlobSet, State, lifts

_KINDS = {stat.S_IFDIR: DIRECTORY, stat.S_IFREG: REGULAR, stat.S_IFLNK: LINK}
_NEVER_SEARCHED = ("/proc", "/sys")  # by wildcard; the sandbox's /proc is not this one
_NEVER_FOLLOWED = ("/dev", "/proc")  # a link there stands for no file of the user's
# A link from a hidden directory to one of these is to a plugin or a sample, which other programs need.
_SYSTEM_TREES = ("/bin", "/etc", "/lib", "/lib64", "/nix", "/opt", "/sbin", "/snap", "/sys", "/usr", *_NEVER_FOLLOWED)
_LINK_DEPTH, _LINK_DIRECTORIES = 2, 16  # how far a hidden directory is searched for links; a browser's is vast
_MANY_NAMES = 256  # for more, listing a directory is quicker than asking for each
_SMALL = 16  # entries

Entries = list[tuple[str, str | None]]  # names and their kinds


def kind_of(path: str) -> str | None:
    try:
        return _KINDS.get(stat.S_IFMT(os.lstat(path).st_mode), SPECIAL)
    except OSError:
        return None


def is_spared(exempt: Callable[[Pattern, str], bool], pattern: Pattern, path: str) -> bool:
    """Ask ``exempt`` about a file. A file that goes away meanwhile is not spared."""
    try:
        return exempt(pattern, path)
    except (FileNotFoundError, NotADirectoryError):
        return False


def _kind_listed(entry: "os.DirEntry[str]") -> str | None:
    if entry.is_dir(follow_symlinks=False):
        return DIRECTORY
    return REGULAR if entry.is_file(follow_symlinks=False) else kind_of(entry.path)


def _named(directory: str, state: State) -> Entries:
    if len(state.names) > _MANY_NAMES and os.access(directory, os.X_OK):
        with contextlib.suppress(OSError), os.scandir(directory) as entries:
            return [(entry.name, _kind_listed(entry)) for entry in entries if entry.name in state.names]
    return [(name, kind_of(paths.child(directory, name))) for name in state.names]


def _links_in(top: str) -> list[str]:
    if not os.access(top + "/", os.R_OK):  # nearly all are absent, and this raises nothing
        return []
    links, directories = [], [(top, 1)]
    for directory, depth in itertools.islice(directories, _LINK_DIRECTORIES):
        with contextlib.suppress(OSError), os.scandir(directory) as entries:
            for entry in entries:
                if entry.is_symlink():
                    links.append(entry.path)
                elif depth < _LINK_DEPTH and entry.is_dir():
                    directories.append((entry.path, depth + 1))
    return links


def _is_namesake(directory: str, hooks: State) -> bool:
    """Return whether ``hooks`` is only part of a submodule's or a branch's name, with no config beside it."""
    pattern = hooks.tree_match
    by_git = pattern is not None and git_layout.is_about_git(pattern) and git_layout.in_linked_git_dir(directory)
    return by_git and kind_of(f"{directory}/config") in (None, DIRECTORY)


def _is_only_a_file_name(state: State, other: State) -> bool:
    """Return whether a name says no more than any other about what is below it, even if it matches as a file."""
    return not state.tree_match and state.unfinished == other.unfinished


def _owner(path: str) -> int | None:
    try:
        return os.lstat(path).st_uid
    except OSError:  # it was removed while it was being listed
        return None


class Walk:
    """A search of the ``reachable`` trees, through only the directories in which a pattern can still match."""

    def __init__(
        self,
        key: str,
        patterns: Sequence[Pattern],
        reachable: Iterable[str],
        uid: int,
        exempt: Callable[[Pattern, str], bool],
        entering: Callable[[str], None] = lambda directory: None,
    ) -> None:
        self.restrictions: list[Restriction] = []
        self.tops: dict[str, Entries] | None = None  # listings of small granted directories, for the next search
        self.anchors: list[str] = []
        self._key = key
        self._patterns = patterns
        self._reachable = set(reachable)
        self._on_the_way = paths.lineages(self._reachable)
        self._globs = GlobSet(pattern for pattern in patterns if pattern.also or self._matters(pattern.prefix))
        self._uid = uid
        self._exempt = exempt
        self._entering = entering
        self._followed: set[tuple[str, State]] = set()
        self._pending: list[tuple[str, str, State, bool]] = []

    def search(self, top: str = "/", searched: Container[str] = ()) -> "Walk":
        """Set ``restrictions`` and ``anchors`` to what is found at and below a path.

        The directories below it that are ``searched`` already are left out, unless a symlink leads to them.
        """
        self.restrictions, self.anchors, self._followed = [], [], set()
        for pattern in self._patterns if top == "/" else ():
            if pattern.spelled != pattern.prefix and not pattern.exception:
                self.anchors += paths.trace(pattern.spelled).links
        kind, state = kind_of(top), self._globs.after(top)
        if kind == LINK and _is_only_a_file_name(state, self._globs.after(paths.parent(top)).other):
            self._follow(top, state, into_directories=False)
        elif kind:
            self._pending.append((top, kind, state, False))
        while self._pending:
            path, kind, state, restricted = self._pending.pop()
            if not (path in searched and path != top and kind == DIRECTORY and state is self._globs.after(path)):
                self._visit(path, kind, state, restricted)
        if top == "/" and self._key == HIDE:
            self._follow_out_of_hidden_directories()
        return self

    def _follow_out_of_hidden_directories(self) -> None:
        """Hide the targets of the symlinks in hidden directories.

        A dotfiles manager keeps ~/.ssh/id elsewhere, and links to it. The file is the same secret there.
        """
        exceptions = [pattern for pattern in self._patterns if pattern.exception and pattern.plain]
        for pattern in (pattern for pattern in self._patterns if pattern.plain and not pattern.exception):
            lifting = (
                [exception for exception in exceptions if lifts(exception, pattern)]
                if (links := _links_in(pattern.prefix))
                else []
            )
            for link in links:
                target, spelled = paths.resolve(link), pattern.spelled + link[len(pattern.prefix) :]
                # The target is hidden by name, so an exception for a directory around it is too wide.
                if any(target == exception.prefix or paths.within(link, exception.prefix) for exception in lifting):
                    if any(exception.spelled in (link, spelled) for exception in lifting) and self._matters(target):
                        self._show_link(pattern, link)
                elif self._is_kept_for(target, pattern) and (kind := kind_of(target)):
                    self.restrictions.append(Restriction(target, kind, HIDE, rule_id(HIDE, pattern)))
                    self.anchors += paths.trace(link).links[1:]

    def _show_link(self, pattern: Pattern, link: str) -> None:
        """Show a link that an exception names, and make its directory one that can be crossed."""
        self.restrictions.append(Restriction(pattern.prefix, DIRECTORY, HIDE, rule_id(HIDE, pattern)))
        self.restrictions.append(Restriction(link, LINK, HIDE, "", lifted=True))

    def _is_kept_for(self, target: str, pattern: Pattern) -> bool:
        """Return whether a link's target is hidden with it.

        A tree granted in its own right, like the workspace, is not.
        """
        apart = not paths.within_any(target, (pattern.prefix, *_SYSTEM_TREES))
        granted = target in self._on_the_way and kind_of(target) == DIRECTORY
        return apart and not granted and self._matters(target)

    def _matters(self, path: str) -> bool:
        return path in self._on_the_way or paths.nearest(path, self._reachable) is not None

    def _visit(self, path: str, kind: str, state: State, restricted: bool) -> None:
        pattern = state.tree_match if kind == DIRECTORY else state.match
        if pattern and kind == REGULAR and not restricted and is_spared(self._exempt, pattern, path):
            return
        if kind == LINK and not restricted:
            self._follow(path, state)
        elif bool(pattern) != restricted:
            self.restrictions.append(
                Restriction(path, kind, self._key, rule_id(self._key, pattern) if pattern else "", restricted)
            )
        if kind != DIRECTORY or not self._matters(path):
            return
        if pattern and self._key == PROTECT:
            # A hook is often a link to a script elsewhere in the workspace.
            for name, _ in (entry for entry in self._listing(path, state, dull=True) if entry[1] == LINK):
                self._follow(paths.child(path, name), state.step(name))
        if state.may_lift_below(pattern) if pattern else state.live:
            self._descend(path, state, bool(pattern))

    def _descend(self, path: str, state: State, restricted: bool) -> None:
        self._entering(path)
        other = state.other
        dull = bool(other.match) == restricted  # a file that no pattern names is just like its directory
        listed = state.open_ended and path not in _NEVER_SEARCHED
        for name, kind in self._listing(path, state, dull) if listed else _named(path, state):
            below = state.step(name)
            if name == "hooks" and kind == DIRECTORY and not restricted and _is_namesake(path, below):
                below = other
            if not kind or (kind != DIRECTORY and below is other and dull):
                continue
            if kind == LINK and not restricted and _is_only_a_file_name(below, other):
                self._follow(paths.child(path, name), below, into_directories=False)
            else:
                self._pending.append((paths.child(path, name), kind, below, restricted))

    def _listing(self, path: str, state: State, dull: bool) -> Entries:
        """List a directory. With ``dull``, leave out the regular files that no pattern names: nearly all there is."""
        if self.tops is not None and path in self.tops:
            return self.tops[path]
        try:
            if not os.access(path, os.X_OK):
                os.stat(f"{path}/.")  # raises the reason, which may be only that the directory has gone
            names, wild = state.names, state.wild
            with os.scandir(path) as listing:
                entries: Iterable[os.DirEntry[str]] = listing
                if self.tops is not None and path in self._reachable:
                    if len(first := list(itertools.islice(listing, _SMALL))) < _SMALL:
                        return self.tops.setdefault(path, [(entry.name, _kind_listed(entry)) for entry in first])
                    entries = itertools.chain(first, listing)
                return [
                    (entry.name, _kind_listed(entry))
                    for entry in entries
                    if not (dull and entry.is_file(follow_symlinks=False))
                    or entry.name in names
                    or (wild and wild(entry.name))
                ]
        except (FileNotFoundError, NotADirectoryError):
            return []
        except PermissionError:
            # Its owner can open it up again from inside, so what cannot be searched is restricted whole.
            if _owner(path) != self._uid:
                return _named(path, state)
            self.restrictions.append(Restriction(path, DIRECTORY, self._key, f"{self._key}:<unsearchable>"))
            return []
        except OSError as error:
            raise RefusedError(f"cannot search {path} for {self._key}: {error.strerror}") from None

    def _follow(self, link: str, state: State, into_directories: bool = True) -> None:
        """Queue a symlink's target. A matching symlink stands for what it leads to, and must not be replaced."""
        try:
            target = paths.trace(link)
        except OSError:
            return
        kind = kind_of(target.path)
        if state.match or (state.live and kind == DIRECTORY and self._key == PROTECT):
            self.anchors += target.links
        if kind == DIRECTORY and not into_directories:  # or `.envrc -> /` would have every launch search the machine
            return
        if kind and (target.path, state) not in self._followed and not paths.within_any(target.path, _NEVER_FOLLOWED):
            self._followed.add((target.path, state))
            self._pending.append((target.path, kind, state, False))

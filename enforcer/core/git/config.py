"""Evaluate a change to a git config file. Git outside the sandbox will run whatever program that file names.

Only keys known to be harmless may change. The parser is stricter than git's, so the two cannot disagree about a
file that passes.
"""

import re
from collections import Counter
from collections.abc import Callable
from typing import NamedTuple

MAX_BYTES = 1 << 20


def _keys(listing: str) -> frozenset[str]:
    return frozenset(listing.split())


# section.name, or section.*.name where there is a subsection.
_HARMLESS = _keys("""
    user.name user.email user.useconfigonly author.name author.email committer.name committer.email
    core.repositoryformatversion core.filemode core.logallrefupdates core.ignorecase core.symlinks core.autocrlf
    core.eol core.safecrlf core.precomposeunicode core.quotepath core.abbrev core.whitespace core.commentchar
    core.sparsecheckout core.sparsecheckoutcone core.untrackedcache core.preloadindex core.compression
    core.commitgraph core.multipackindex core.longpaths core.sharedrepository core.bare extensions.objectformat
    extensions.refstorage extensions.partialclone extensions.relativeworktrees branch.autosetupmerge
    branch.autosetuprebase branch.sort branch.*.merge branch.*.rebase branch.*.description
    branch.*.vscode-merge-base branch.*.gh-merge-base remote.*.fetch remote.*.push remote.*.tagopt remote.*.mirror
    remote.*.prune remote.*.prunetags remote.*.promisor remote.*.partialclonefilter remote.*.skipdefaultupdate
    remote.*.gh-resolved submodule.active submodule.recurse submodule.*.active submodule.*.branch submodule.*.ignore
    init.defaultbranch pull.rebase pull.ff push.default push.autosetupremote push.followtags fetch.prune
    fetch.prunetags merge.ff merge.conflictstyle merge.renames rebase.autostash rebase.autosquash rebase.updaterefs
    rerere.enabled rerere.autoupdate commit.gpgsign commit.verbose tag.gpgsign tag.sort log.date log.decorate
    diff.renames diff.algorithm diff.context diff.noprefix status.short status.branch status.showuntrackedfiles
    gc.auto gc.autodetach gc.pruneexpire maintenance.auto index.version index.sparse feature.manyfiles
    extensions.worktreeconfig lfs.repositoryformatversion pack.threads pack.window pack.depth
""")
_HARMLESS_SECTIONS = ("advice", "color")
# These name a repository, which must be reached by a transport that starts no program of the sandbox's choosing.
_LOCATIONS = _keys("""
    remote.*.url remote.*.pushurl submodule.*.url branch.*.remote branch.*.pushremote remote.pushdefault
""")
_TRANSPORTS = ("http", "https", "ssh", "git", "file")

_SECTION = re.compile(r'\[([A-Za-z][A-Za-z0-9-]*)(?: "((?:[^"\\]|\\.)*)")?\]\s*(?:[#;].*)?')
_VARIABLE = re.compile(r"([A-Za-z][A-Za-z0-9-]*)[ \t]*(?:=(.*))?")


class GitSetting(NamedTuple):
    """One variable of a git config file."""

    section: str
    subsection: str | None
    name: str
    value: str  # as written, quotes and all

    @property
    def key(self) -> str:
        return ".".join(part for part in (self.section, self.subsection, self.name) if part is not None)

    @property
    def shape(self) -> str:
        """The key with ``*`` for its subsection, as the lists of keys spell it."""
        return f"{self.section}.{'' if self.subsection is None else '*.'}{self.name}"


def parse(content: bytes) -> list[GitSetting]:
    """Return a config's settings. Raise ValueError for anything beyond the plain form that git itself writes."""
    text = content.decode(errors="surrogateescape").removeprefix("\ufeff").replace("\r\n", "\n")
    if "\0" in text or "\r" in text:
        raise ValueError("it holds control characters")
    settings: list[GitSetting] = []
    section = None
    lines = iter(text.split("\n"))
    for line in (line.strip(" \t") for line in lines):
        if not line or line[0] in "#;":
            continue
        if header := _SECTION.fullmatch(line):
            section = (header[1].lower(), header[2])
        elif section and (variable := _VARIABLE.fullmatch(line)):
            settings.append(GitSetting(*section, variable[1].lower(), (variable[2] or "").strip(" \t")))
            if line.endswith("\\") and (len(line) - len(line.rstrip("\\"))) % 2:
                raise ValueError("a line ends in a backslash")
        else:
            raise ValueError(f"the line {line[:40]!r} is not in the form that git writes")
    return settings


def denial_reason(old: bytes, new: bytes, may_be_worktree: Callable[[str], bool]) -> str | None:
    """Return why the new content may not replace the old, or None if it may."""
    try:
        before, after = ([s for s in parse(content) if not _is_harmless(s, may_be_worktree)] for content in (old, new))
    except ValueError as error:
        return f"it cannot be judged: {error}"
    if before == after:
        return None
    added, removed = Counter(after) - Counter(before), Counter(before) - Counter(after)
    changed = next(iter(added or removed or after))
    return f"{changed.key} is not among the keys that are known to be harmless"


def new_directories(old: bytes, new: bytes) -> list[str]:
    """Return the paths on this machine that a harmless change gives to a remote."""
    before, after = ({s.value for s in parse(content) if s.shape in _LOCATIONS} for content in (old, new))
    settings = parse(new)
    remotes = {setting.subsection for setting in settings if setting.shape in ("remote.*.url", "remote.*.pushurl")}
    urls = {setting.value for setting in settings if setting.name.endswith("url")}
    values = (
        value.removeprefix("file://") for value in sorted(after - before) if value in urls or value not in remotes
    )
    return [value for value in values if value not in ("", ".") and ":" not in value.partition("/")[0]]


def _is_harmless(setting: GitSetting, may_be_worktree: Callable[[str], bool]) -> bool:
    if setting.shape in _LOCATIONS:
        return _is_plain_location(setting.value)
    if setting.shape == "core.worktree":
        return may_be_worktree(setting.value)
    return setting.shape in _HARMLESS or setting.section in _HARMLESS_SECTIONS


def _is_plain_location(value: str) -> bool:
    """``ext::`` runs a command, any other ``NAME::`` or unknown scheme runs a helper, and ``-`` starts an option."""
    scheme, separator, rest = value.partition("://")
    if any(char in value for char in '"\\') or value.startswith("-") or rest.startswith("-"):
        return False
    return scheme in _TRANSPORTS if separator else "::" not in value

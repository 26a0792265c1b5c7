"""Absolute, normalised paths as plain strings (pathlib costs too much at start-up)."""

import errno
import os

from enforcer.core.startup.light import Callable, Collection, Iterable, Iterator, NamedTuple

MAX_LINKS = 40  # the kernel's MAXSYMLINKS
LONG = 256  # characters of a path, beyond which a lookup must not take a step for each component


def within(path: str, tree: str) -> bool:
    return path == tree or tree == "/" or path.startswith(tree + "/")


def within_any(path: str, trees: Iterable[str]) -> bool:
    return any(within(path, tree) for tree in trees)


def child(directory: str, name: str) -> str:
    return f"/{name}" if directory == "/" else f"{directory}/{name}"


def parent(path: str) -> str:
    return path.rpartition("/")[0] or "/"


def base(path: str) -> str:
    return path.rpartition("/")[2]


def parts(path: str) -> list[str]:
    return [part for part in path.split("/") if part and part != "."]


def lineage(path: str) -> Iterator[str]:
    """Yield the path, then each directory above it."""
    while path != "/":
        yield path
        path = path.rpartition("/")[0] or "/"
    yield "/"


def lineages(ends: Iterable[str]) -> set[str]:
    """Return these paths and every directory above them."""
    found: set[str] = set()
    for path in ends:
        while path not in found:
            found.add(path)
            path = path.rpartition("/")[0] or "/"
    return found


def nearest(path: str, known: Collection[str]) -> str | None:
    """Return the deepest of ``known`` that is the path or lies above it."""
    if len(path) > LONG and len(path) > (longest := max(map(len, known), default=0)):
        path = parent(path[: longest + 1])
    while path not in known:
        if path == "/":
            return None
        path = path.rpartition("/")[0] or "/"
    return path


class Trace(NamedTuple):
    """The result of resolving a path: where it leads, and through which symlinks."""

    path: str
    links: tuple[str, ...]  # every symlink crossed
    aliases: tuple[str, ...]  # those of them that stood for the last component


def link_target(path: str) -> str | None:
    """Return a symlink's target, or None for anything else and under /proc, where it depends on who asks."""
    if path.startswith("/proc/"):
        return None
    try:
        return os.readlink(path)
    except OSError:
        return None


def trace(path: str, read_link: Callable[[str], str | None] = link_target) -> Trace:
    """Resolve an absolute path as the kernel would, remembering the symlinks on the way."""
    here = ""
    pending = path.split("/")[::-1]
    links: list[str] = []
    aliases: list[str] = []
    while pending:
        name = pending.pop()
        if name == "..":
            here = here.rpartition("/")[0]
        elif name and name != ".":
            step = f"{here}/{name}"
            target = read_link(step)
            if target is None:
                here = step
                continue
            if len(links) == MAX_LINKS:
                raise OSError(errno.ELOOP, os.strerror(errno.ELOOP), path)
            links.append(step)
            if not pending:
                aliases.append(step)
            if target.startswith("/"):
                here = ""
            pending += target.split("/")[::-1]
    return Trace(here or "/", tuple(links), tuple(aliases))


def resolve(path: str) -> str:
    """Return the path without symlinks. A path with a symlink loop leads nowhere, and is returned unchanged."""
    try:
        return trace(path).path
    except OSError:
        return path


def changed_since(path: str, moment_ns: int) -> bool:
    """Whether the file, or a symlink on the way to it, has changed since ``moment_ns``. True when in doubt."""
    try:
        way = trace(path)
        return any(os.lstat(step).st_ctime_ns >= moment_ns for step in (way.path, *way.links))
    except OSError:
        return True


def on_search_path(name: str, search_path: str) -> Iterator[str]:
    """Yield each executable file that a shell could mean by ``name``, best first."""
    for directory in search_path.split(":"):
        candidate = os.path.join(directory, name)
        if os.path.isfile(candidate) and os.access(candidate, os.X_OK):
            yield os.path.abspath(candidate)

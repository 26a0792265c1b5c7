"""What a policy's file patterns found on disk when the run began."""

from typing import NamedTuple

DIRECTORY, REGULAR, SPECIAL, LINK = "directory", "regular", "special", "link"

# Rules that are the enforcer's own, and that no exception lifts.
OWN_FILES = "<enforcer>"
KERNEL_FILES = "<kernel-files>"
HOST_SOCKET = "<host-socket>"
BOOTSTRAP = "<bootstrap>"


class Grant(NamedTuple):
    path: str
    kind: str
    access: tuple[str, ...]
    rule_id: str


class Cover(NamedTuple):
    """A file or tree that a limit covers, or, within one, that an exception lifts."""

    path: str
    kind: str
    key: str  # the policy key: deny_globs, protect_globs or noexec_globs
    rule_id: str
    lifted: bool = False


class Survey(NamedTuple):
    workspace: str
    grants: tuple[Grant, ...] = ()
    covers: tuple[Cover, ...] = ()
    routes: tuple[str, ...] = ()  # symlinks that lead to a grant, which must stay visible
    anchors: tuple[str, ...] = ()  # symlinks that lead to a cover, which must stay put
    notices: tuple[str, ...] = ()

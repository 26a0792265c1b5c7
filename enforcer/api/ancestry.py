"""The made-up process ancestry of ``enforcer why exec --ancestry``."""

import os
from collections.abc import Sequence

from enforcer.core.base import paths
from enforcer.core.base.errors import UsageError
from enforcer.core.policy.exec.request import Ancestor
from enforcer.core.sandbox.scan.interpreters import running_file


class FakeAncestry:
    """A ``Lineage`` built from a list of programs, not from running processes."""

    def __init__(self, listing: str, search_path: str) -> None:
        """Parse ``listing``, which is outermost first and ends with the caller. Each item may have arguments."""
        lines = [item.strip() for item in listing.split(",")]
        if not all(lines):
            raise UsageError("--ancestry takes programs with commas between them, outermost first, as in bash,node")
        self._processes = [Ancestor(_names(line.split()[0], search_path), line) for line in reversed(lines)]

    def parents(self) -> Sequence[Ancestor]:
        return self._processes[:2]

    def ancestors(self) -> Sequence[Ancestor]:
        return self._processes


def _names(program: str, search_path: str) -> tuple[str, ...]:
    """Return the names that the gate would know a running program by: each link to its file, or its interpreter."""
    path = os.path.abspath(program) if "/" in program else next(paths.on_search_path(program, search_path), "")
    if not os.path.isfile(path):
        return (program,)
    if (running := running_file(real := paths.resolve(path), search_path)) != real:
        return (running,)
    return (running, path, *filter(os.path.isfile, paths.trace(path).links))

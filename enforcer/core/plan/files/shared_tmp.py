"""The names that a run may not take in the host's /tmp.

A program that finds its usual directory there trusts it if the user owns it, and the user owns what a run makes. So
tmux outside would connect to a server inside, and Node would load what the run had put in its cache.
"""

from enforcer.core.base import paths
from enforcer.core.plan.scan import Scan

# For those programs that ignore TMPDIR, the variables that lead them to the run's private directory.
VARIABLES = ("TMUX_TMPDIR", "CLAUDE_CODE_TMPDIR")

_NAMES = (".X11-unix", ".cargo", ".git", "node-compile-cache", "node_modules")
_BEFORE_A_UID = ("claude-", "emacs", "krb5cc_", "tmux-", "v8-compile-cache-")
_BEFORE_A_USER = ("pytest-of-",)


def is_reserved(entry: str, scan: Scan) -> bool:
    """Whether a path directly in /tmp is one that the enforcer, or a well-known program, would obey."""
    name = paths.base(entry)
    stem = name.rstrip("0123456789")
    known = name in _NAMES or (stem != name and stem in _BEFORE_A_UID) or name.startswith(_BEFORE_A_USER)
    return known or any(paths.within(path, entry) for path in scan.own_in_tmp)

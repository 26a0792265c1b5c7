"""Say whether a config file of Cargo's may be shown to the sandbox.

Cargo looks for settings in every directory above a project, and stops at a file that it cannot read.
"""

import os
import re

from enforcer.core.base import paths
from enforcer.core.base.safe_fs import read_regular

_MAX_BYTES = 1 << 20
_SECRET = rb"""(?i)(?:token|secret|password|key)\w{0,40}["']?[ \t]{0,40}=|https?://[^/\s]{0,1024}@"""


def is_shareable(path: str) -> bool:
    """Whether a path is a file with nothing that looks like a token or a login."""
    if content := read_regular(paths.resolve(path), _MAX_BYTES):
        return not re.search(_SECRET, content)
    return os.path.isfile(path) and not os.path.getsize(path)

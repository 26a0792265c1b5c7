"""Put a settings file in the sandbox's cache. The sandbox writes there too, so no name on the way is followed."""

import contextlib
import os

from enforcer.core.base import paths, safe_fs
from enforcer.core.base.atomic_write import replace_file


def write_config(cache: str, relative: str, text: str) -> None:
    """Write a file under the cache, or remove the file if there is no text. Call this as the user."""
    content, path = os.fsencode(text), f"{cache}/{relative}"
    if safe_fs.read_regular(path, len(content)) == content if content else not os.path.lexists(path):
        return
    *directories, name = paths.parts(relative)
    os.makedirs(cache, 0o700, exist_ok=True)
    with contextlib.ExitStack() as held:
        held.callback(os.close, here := safe_fs.open_directory(cache))
        for directory in directories:
            held.callback(os.close, here := safe_fs.ensure_directory(directory, dir_fd=here))
        if not content:
            with contextlib.suppress(FileNotFoundError):
                os.unlink(name, dir_fd=here)
            return
        replace_file(name, content, 0o600, dir_fd=here)

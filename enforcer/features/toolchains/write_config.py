"""Put a settings file in the sandbox's cache. The sandbox writes there too, so no name on the way is followed."""

import contextlib
import os
import stat

from enforcer.core.base import paths
from enforcer.core.git.repository import read_regular

_DIRECTORY = os.O_RDONLY | os.O_DIRECTORY | os.O_NOFOLLOW


def write_config(cache: str, relative: str, text: str) -> None:
    """With no text, the file is removed. Call it as the user."""
    content, path = os.fsencode(text), f"{cache}/{relative}"
    if read_regular(path, len(content)) == content if content else not os.path.lexists(path):
        return
    *directories, name = paths.parts(relative)
    os.makedirs(cache, 0o700, exist_ok=True)
    with contextlib.ExitStack() as held:
        held.callback(os.close, here := os.open(cache, _DIRECTORY))
        for directory in directories:
            held.callback(os.close, here := _entered(here, directory))
        if not content:
            with contextlib.suppress(FileNotFoundError):
                os.unlink(name, dir_fd=here)
            return
        temporary = f".{os.urandom(8).hex()}"
        with open(os.open(temporary, os.O_WRONLY | os.O_CREAT | os.O_EXCL, 0o600, dir_fd=here), "wb") as file:
            file.write(content)
        try:
            os.replace(temporary, name, src_dir_fd=here, dst_dir_fd=here)
        except OSError:
            os.unlink(temporary, dir_fd=here)
            raise


def _entered(parent: int, name: str) -> int:
    with contextlib.suppress(FileNotFoundError):
        if not stat.S_ISDIR(os.lstat(name, dir_fd=parent).st_mode):
            os.unlink(name, dir_fd=parent)
    with contextlib.suppress(FileExistsError):
        os.mkdir(name, 0o700, dir_fd=parent)
    return os.open(name, _DIRECTORY, dir_fd=parent)

"""Write a file whole or not at all."""

import contextlib
import os


def replace_file(path: str, content: bytes, mode: int = 0o644) -> None:
    """A symlink in the file's place is replaced, and not followed."""
    temporary = f"{os.path.dirname(path)}/.{os.urandom(8).hex()}"
    try:
        with open(os.open(temporary, os.O_WRONLY | os.O_CREAT | os.O_EXCL, 0o600), "wb") as file:
            file.write(content)
            os.fchmod(file.fileno(), mode)
        os.replace(temporary, path)
    except OSError:
        with contextlib.suppress(OSError):
            os.unlink(temporary)
        raise

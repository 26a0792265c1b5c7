"""The home directory in which the specimens were written. Stored records name it, so it has a fixed path."""

import contextlib
from pathlib import Path

from tests.harness.machine import system


@contextlib.contextmanager
def neutral_home():
    """Yield /srv/alice, on an empty file system. Call this only inside ``machine.isolated``."""
    system("mount", "-t", "tmpfs", "-o", "mode=755", "tmpfs", "/srv")
    try:
        yield Path("/srv/alice")
    finally:
        system("umount", "--lazy", "/srv")

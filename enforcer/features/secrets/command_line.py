"""Blank secrets in this process's command line, which anyone may read, and which init inherits."""

import ctypes
import os
from collections.abc import Iterable

from enforcer.core.linux import procfs

_ARG_START = 45  # among the fields of /proc/PID/stat that follow the name


def blank_command_line(values: Iterable[str]) -> None:
    """Overwrite the values in the command line that /proc shows. ``sys.argv`` is a copy, and keeps them."""
    start, end = map(int, procfs.stat_fields("self")[_ARG_START : _ARG_START + 2])
    line = ctypes.string_at(start, end - start)
    for value in sorted(map(os.fsencode, values), key=len, reverse=True):
        line = line.replace(value, b"*" * len(value))
    ctypes.memmove(start, line, len(line))

"""The enforcer uses nothing that a Python built against an old C library lacks."""

import ast
import importlib

from tests.harness.machine import CHECKOUT

# The modules whose contents are decided when Python is compiled.
MODULES = {"errno", "fcntl", "mmap", "os", "resource", "select", "signal", "socket", "termios", "time"}
# Newer than glibc 2.17. `closerange` is always there, but may try every number in turn.
NEWER = (
    *("os.closerange", "os.copy_file_range", "os.memfd_create", "os.pidfd_", "os.P_PIDFD", "os.MFD_", "os.RWF_"),
    *("os.getrandom", "os.statx", "signal.pidfd_", "fcntl.F_SEAL_", "fcntl.F_ADD_SEALS", "fcntl.F_GET_SEALS"),
    *("mmap.MADV_FREE", "select.EPOLLEXCLUSIVE", "socket.TCP_NOTSENT_LOWAT", "os.posix_spawn(setsid)"),
)


def names_in(source):
    for node in ast.walk(ast.parse(source)):
        if isinstance(node, ast.Attribute) and isinstance(node.value, ast.Name) and node.value.id in MODULES:
            if node.value.id != "socket" or node.attr.isupper():  # it is also a common name for a variable
                yield f"{node.value.id}.{node.attr}"
        elif isinstance(node, ast.ImportFrom) and node.module in MODULES:
            yield from (f"{node.module}.{alias.name}" for alias in node.names)
        elif isinstance(node, ast.keyword) and node.arg == "setsid":
            yield "os.posix_spawn(setsid)"


def is_missing(name):
    module, _, attribute = name.partition(".")
    return name.startswith(NEWER) or not hasattr(importlib.import_module(module), attribute)


def test_each_way_to_use_such_a_name_is_noticed():
    source = "os.pidfd_open(1); from os import memfd_create; os.posix_spawn(setsid=True); os.no_such; os.getpid()"
    assert len(list(filter(is_missing, names_in(source)))) == 4


def test_no_such_name_is_used():
    """Make the call in ``core/linux/libc.py`` instead. `make test-conda` runs this on such a Python too."""
    used = {(str(file), name) for file in CHECKOUT.glob("enforcer/**/*.py") for name in names_in(file.read_bytes())}
    assert len(used) > 500
    assert sorted(use for use in used if is_missing(use[1])) == []

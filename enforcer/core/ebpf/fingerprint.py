"""How the supervisor names a file and an argv to the kernel."""

import os
from collections.abc import Sequence

from enforcer.core.ebpf.layout import FILE_ID
from enforcer.core.linux import procfs

_BITS = 56  # so that a remainder and one more byte fit in 64
_WITNESSES = (2, 3, 5, 7, 11, 13, 17, 19, 23)  # enough for every number below 2**61


def mount_and_inode(fd: int) -> tuple[int, int]:
    """Return the kernel's own mount id and inode number. Before Linux 5.14 the inode is not given, and is 0."""
    fields = dict(line.partition(b":")[::2] for line in procfs.read(f"/proc/self/fdinfo/{fd}").split(b"\n")[:4])
    return int(fields[b"mnt_id"]), int(fields.get(b"ino", 0))


def file_id(fd: int, access: int = 0) -> bytes:
    mount, inode = mount_and_inode(fd)
    return FILE_ID.pack(inode, mount, access)


def fingerprint(argv: Sequence[str], prime: int) -> tuple[int, int]:
    """Return Rabin's fingerprint of argv, and its length. The kernel gives an empty argv one empty string.

    Two different lists of n bytes agree for at most n/6 of the 10**15 primes. The sandbox never learns which is in use,
    and a wrong guess is killed.
    """
    data = os.fsencode("\0".join(argv)) + b"\0"
    return int.from_bytes(data) % prime, len(data)


def random_prime() -> int:
    while True:
        candidate = int.from_bytes(os.urandom(_BITS // 8)) | 1 << _BITS - 1 | 3
        # Miller and Rabin's test, which takes one step for a number that is 3 modulo 4.
        if all(candidate % small for small in _WITNESSES) and all(
            pow(witness, candidate >> 1, candidate) in (1, candidate - 1) for witness in _WITNESSES
        ):
            return candidate


def script_argv(filename: str, argv: Sequence[str], lines: Sequence[Sequence[str]]) -> list[str]:
    """Return the argv that the kernel makes of a script's.

    ``lines`` has the interpreter and optional argument of each ``#!`` line, the script's own first. ``filename``
    is the path as given to execve; for a relative path given to execveat it is ``/dev/fd/N[/PATH]``.
    """
    for line in lines:
        argv, filename = [*line, filename, *argv[1:]], line[0]
    return list(argv)

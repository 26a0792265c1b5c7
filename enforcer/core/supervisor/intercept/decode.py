"""Read the arguments of a trapped file or socket call into a request for the broker.

Invariants: the arguments are the sandbox's, so each read of its memory is bounded. The broker gets copies, never the
caller's memory.
"""

import contextlib
import ctypes
import errno
import os
import struct
from collections.abc import Callable

from enforcer.core.broker import protocol
from enforcer.core.linux import sockets
from enforcer.core.linux.mount import AT_EMPTY_PATH, AT_FDCWD
from enforcer.core.startup.light import Any
from enforcer.core.supervisor.intercept.arguments import (
    ArgumentReader,
    borrow_descriptor,
    failure,
    open_descriptor,
    signed,
)

_NOFOLLOW = 0x100  # AT_SYMLINK_NOFOLLOW
_REMOVEDIR = 0x200
_XATTR_NAME_MAX, _XATTR_SIZE_MAX = 256, 65536
_MAKES_FILES = os.O_CREAT | (os.O_TMPFILE & ~os.O_DIRECTORY)

Decoded = tuple[str, tuple[Any, ...]]  # the broker's op, and its arguments after the names


def _open(call: ArgumentReader, directory: int, path: int, flags: int, mode: int, *_: int) -> Decoded:
    if flags & os.O_PATH:
        return _by_caller(call, directory, path, not flags & os.O_NOFOLLOW)
    if flags & _MAKES_FILES:
        if flags & os.O_TMPFILE:  # either of its bits, one of which is O_DIRECTORY
            with contextlib.suppress(FileNotFoundError):  # which of these flags go together depends on the kernel
                os.open("", signed(flags))
        call.making()
    call.name(directory, path)
    return "open", (signed(flags), mode & 0xFFFF)


def _by_caller(call: ArgumentReader, directory: int, path: int, follow: bool) -> Decoded:
    call.name(directory, path)
    return protocol.BY_CALLER, (follow,)


def _list(call: ArgumentReader, number: int, address: int, room: int, *_: int) -> Decoded:
    with contextlib.suppress(OSError):  # without the descriptor, the kernel answers
        call.fds.append(borrow_descriptor(call.thread, signed(number)))
    return "list", (address, room & 0xFFFFFFFF)


def _mkdir(call: ArgumentReader, directory: int, path: int, mode: int, *_: int) -> Decoded:
    call.name(directory, path)
    call.making()
    return "mkdir", (mode & 0xFFFF,)


def _mknod(call: ArgumentReader, directory: int, path: int, mode: int, device: int, *_: int) -> Decoded:
    call.name(directory, path)
    call.making()
    return "mknod", (mode & 0xFFFF, device & 0xFFFFFFFF)


def _symlink(call: ArgumentReader, target: int, directory: int, path: int, *_: int) -> Decoded:
    if not (text := call.memory.path(target)):
        raise failure(errno.ENOENT)
    call.name(directory, path)
    return "symlink", (text,)


def _link(
    call: ArgumentReader, old_directory: int, old: int, new_directory: int, new: int, flags: int, *_: int
) -> Decoded:
    call.name(old_directory, old, flags)
    call.second_name(new_directory, new)
    return "link", (signed(flags),)


def _rename(
    call: ArgumentReader, old_directory: int, old: int, new_directory: int, new: int, flags: int, *_: int
) -> Decoded:
    call.name(old_directory, old)
    call.second_name(new_directory, new)
    return "rename", (signed(flags),)


def _unlink(call: ArgumentReader, directory: int, path: int, flags: int, *_: int) -> Decoded:
    call.name(directory, path)
    return "unlink", (signed(flags),)


def _on_path(op: str, call: ArgumentReader, directory: int, path: int, flags: int, *arguments: object) -> Decoded:
    call.name(directory, path, flags)
    return op, (signed(flags), *arguments)


def _on_descriptor(op: str, call: ArgumentReader, number: int, *arguments: object) -> Decoded:
    call.descriptor(number)
    return op, (0, *arguments)


def _utime(call: ArgumentReader, directory: int, path: int, flags: int, times: bytes | None) -> Decoded:
    if not path and signed(directory) != AT_FDCWD:
        return _on_descriptor("utime", call, directory, times)
    return _on_path("utime", call, directory, path, flags, times)


def _timespecs(call: ArgumentReader, address: int, fields: int = 4, scale: int = 1) -> bytes | None:
    """Return two times as utimensat takes them, from seconds alone or from seconds and a fraction."""
    if not address:
        return None
    words = struct.unpack(f"{fields}q", call.memory.read(address, 8 * fields))
    if scale > 1 and not all(0 <= fraction < 10**6 for fraction in words[1::2]):
        raise failure(errno.EINVAL)
    pairs = (words[0], 0, words[1], 0) if fields == 2 else (words[0], words[1] * scale, words[2], words[3] * scale)
    return struct.pack("4q", *pairs)


def _xattr_name(call: ArgumentReader, address: int) -> str:
    return os.fsdecode(call.memory.string(address, _XATTR_NAME_MAX, errno.ERANGE))


def _xattr(call: ArgumentReader, name: int, value: int, size: int, how: int, *_: int) -> tuple[str, bytes, int]:
    if size > _XATTR_SIZE_MAX:
        raise failure(errno.E2BIG)
    return _xattr_name(call, name), call.memory.read(value, size), signed(how)


def _readlink(call: ArgumentReader, directory: int, path: int, address: int, room: int, *_: int) -> Decoded:
    call.name(directory, path, AT_EMPTY_PATH)
    return "readlink", (address, signed(room))


def _addressed(op: str, call: ArgumentReader, number: int, address: int, length: int, *_: int) -> Decoded:
    socket = call.socket(number)
    if not 0 <= signed(length) <= sockets.MAX_ADDRESS:
        raise failure(errno.EINVAL)
    raw = call.memory.read(address, signed(length))
    path = sockets.unix_path(raw)
    call.names.append(path)
    if path and not path.startswith("/"):
        call.fds.append(open_descriptor(call.thread, AT_FDCWD))
    if path and op == "bind":
        call.making()
    return op, (raw, *socket)


_HERE = AT_FDCWD
_CREAT = os.O_CREAT | os.O_WRONLY | os.O_TRUNC

DECODERS: dict[str, Callable[..., Decoded]] = {
    "open": lambda call, *a: _open(call, _HERE, *a),
    "openat": _open,
    "creat": lambda call, *a: _open(call, _HERE, a[0], _CREAT, a[1]),
    "mkdir": lambda call, *a: _mkdir(call, _HERE, *a),
    "mkdirat": _mkdir,
    "mknod": lambda call, *a: _mknod(call, _HERE, *a),
    "mknodat": _mknod,
    "symlink": lambda call, *a: _symlink(call, a[0], _HERE, a[1]),
    "symlinkat": _symlink,
    "link": lambda call, *a: _link(call, _HERE, a[0], _HERE, a[1], 0),
    "linkat": _link,
    "rename": lambda call, *a: _rename(call, _HERE, a[0], _HERE, a[1], 0),
    "renameat": lambda call, *a: _rename(call, *a[:4], 0),
    "renameat2": _rename,
    "unlink": lambda call, *a: _unlink(call, _HERE, a[0], 0),
    "rmdir": lambda call, *a: _unlink(call, _HERE, a[0], _REMOVEDIR),
    "unlinkat": _unlink,
    "truncate": lambda call, *a: _on_path("truncate", call, _HERE, a[0], 0, ctypes.c_long(a[1]).value),
    "chmod": lambda call, *a: _on_path("chmod", call, _HERE, a[0], 0, a[1] & 0xFFFF),
    "fchmod": lambda call, *a: _on_descriptor("chmod", call, a[0], a[1] & 0xFFFF),
    "fchmodat": lambda call, *a: _on_path("chmod", call, a[0], a[1], 0, a[2] & 0xFFFF),
    "fchmodat2": lambda call, *a: _on_path("chmod", call, a[0], a[1], a[3], a[2] & 0xFFFF),
    "chown": lambda call, *a: _on_path("chown", call, _HERE, a[0], 0, *map(_id, a[1:3])),
    "lchown": lambda call, *a: _on_path("chown", call, _HERE, a[0], _NOFOLLOW, *map(_id, a[1:3])),
    "fchown": lambda call, *a: _on_descriptor("chown", call, a[0], *map(_id, a[1:3])),
    "fchownat": lambda call, *a: _on_path("chown", call, a[0], a[1], a[4], *map(_id, a[2:4])),
    "utime": lambda call, *a: _utime(call, _HERE, a[0], 0, _timespecs(call, a[1], fields=2)),
    "utimes": lambda call, *a: _utime(call, _HERE, a[0], 0, _timespecs(call, a[1], scale=1000)),
    "futimesat": lambda call, *a: _utime(call, a[0], a[1], 0, _timespecs(call, a[2], scale=1000)),
    "utimensat": lambda call, *a: _utime(call, a[0], a[1], a[3], _timespecs(call, a[2])),
    "setxattr": lambda call, *a: _on_path("setxattr", call, _HERE, a[0], 0, *_xattr(call, *a[1:])),
    "lsetxattr": lambda call, *a: _on_path("setxattr", call, _HERE, a[0], _NOFOLLOW, *_xattr(call, *a[1:])),
    "fsetxattr": lambda call, *a: _on_descriptor("setxattr", call, a[0], *_xattr(call, *a[1:])),
    "removexattr": lambda call, *a: _on_path("removexattr", call, _HERE, a[0], 0, _xattr_name(call, a[1])),
    "lremovexattr": lambda call, *a: _on_path("removexattr", call, _HERE, a[0], _NOFOLLOW, _xattr_name(call, a[1])),
    "fremovexattr": lambda call, *a: _on_descriptor("removexattr", call, a[0], _xattr_name(call, a[1])),
    "stat": lambda call, *a: _on_path("stat", call, _HERE, a[0], 0, a[1]),
    "lstat": lambda call, *a: _on_path("stat", call, _HERE, a[0], _NOFOLLOW, a[1]),
    "newfstatat": lambda call, *a: _on_path("stat", call, a[0], a[1], a[3], a[2]),
    "statx": lambda call, *a: _on_path("statx", call, a[0], a[1], a[2], a[3] & 0xFFFFFFFF, a[4]),
    "access": lambda call, *a: _on_path("access", call, _HERE, a[0], 0, signed(a[1])),
    "faccessat": lambda call, *a: _on_path("access", call, a[0], a[1], 0, signed(a[2])),
    "faccessat2": lambda call, *a: _on_path("access", call, a[0], a[1], a[3], signed(a[2])),
    "readlink": lambda call, *a: _readlink(call, _HERE, *a),
    "readlinkat": _readlink,
    **dict.fromkeys(("chdir", "statfs", "getxattr", "listxattr"), lambda call, *a: _by_caller(call, _HERE, a[0], True)),
    **dict.fromkeys(("lgetxattr", "llistxattr"), lambda call, *a: _by_caller(call, _HERE, a[0], False)),
    "getdents64": _list,
    "connect": lambda call, *a: _addressed("connect", call, *a),
    "bind": lambda call, *a: _addressed("bind", call, *a),
    "listen": lambda call, *a: ("listen", (signed(a[1]), *call.socket(a[0]))),
    "shmget": lambda call, *a: ("ipc_get", ("shm", signed(a[0]), a[1], signed(a[2]))),
    "semget": lambda call, *a: ("ipc_get", ("sem", signed(a[0]), a[1], signed(a[2]))),
    "msgget": lambda call, *a: ("ipc_get", ("msg", signed(a[0]), 0, signed(a[1]))),
    "shmctl": lambda call, *a: ("ipc_use", ("shm", signed(a[0]), signed(a[1]))),
    "semctl": lambda call, *a: ("ipc_use", ("sem", signed(a[0]), signed(a[2]))),
    "msgctl": lambda call, *a: ("ipc_use", ("msg", signed(a[0]), signed(a[1]))),
    "shmat": lambda call, *a: ("ipc_use", ("shm", signed(a[0]), None)),
    "semop": lambda call, *a: ("ipc_use", ("sem", signed(a[0]), None)),
    "semtimedop": lambda call, *a: ("ipc_use", ("sem", signed(a[0]), None)),
    "msgsnd": lambda call, *a: ("ipc_use", ("msg", signed(a[0]), None)),
    "msgrcv": lambda call, *a: ("ipc_use", ("msg", signed(a[0]), None)),
}


def _id(word: int) -> int:
    return -1 if signed(word) == -1 else word & 0xFFFFFFFF

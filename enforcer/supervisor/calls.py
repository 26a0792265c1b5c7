"""Read the arguments of a trapped file or socket call into a request for the broker."""

import _socket
import contextlib
import ctypes
import errno
import os
import struct
from collections.abc import Callable
from typing import Any

from enforcer.broker import wire
from enforcer.linux import procfs, sockets
from enforcer.linux.memory import Memory, copy_descriptor
from enforcer.linux.mount import AT_EMPTY_PATH, AT_FDCWD

_NOFOLLOW = 0x100  # AT_SYMLINK_NOFOLLOW
_REMOVEDIR = 0x200
_XATTR_NAME_MAX, _XATTR_SIZE_MAX = 256, 65536
_MAKES_FILES = os.O_CREAT | (os.O_TMPFILE & ~os.O_DIRECTORY)
_PROTOCOLS = {  # as a socket's system.sockprotoname attribute has them
    b"TCP": (_socket.AF_INET, _socket.SOCK_STREAM),
    b"TCPv6": (_socket.AF_INET6, _socket.SOCK_STREAM),
    b"UDP": (_socket.AF_INET, _socket.SOCK_DGRAM),
    b"UDPv6": (_socket.AF_INET6, _socket.SOCK_DGRAM),
    b"NETLINK": (_socket.AF_NETLINK, _socket.SOCK_RAW),
}


def _int(word: int) -> int:
    return ((word & 0xFFFFFFFF) ^ 0x80000000) - 0x80000000


def _failure(code: int) -> OSError:
    return OSError(code, os.strerror(code))


class Reader:
    """Copies what a call points to. ``fds`` are the descriptors that go with it, for the user of this to close."""

    def __init__(self, thread: int) -> None:
        self.thread = thread
        self.names: list[str] = []
        self.fds: list[int] = []
        self.umask = -1
        self.memory = Memory(thread)

    def name(self, directory: int, address: int, flags: int = 0) -> None:
        path = self.memory.path(address) if address or not flags & AT_EMPTY_PATH else ""
        if not path and not flags & AT_EMPTY_PATH:
            raise _failure(errno.ENOENT)
        self._add(path, _int(directory))

    def second_name(self, directory: int, address: int) -> None:
        """The kernel reports what is wrong with the first name before it looks at this one."""
        try:
            self.name(directory, address)
        except OSError as error:
            self.names[1:] = [wire.unreadable_name(error.errno or errno.EIO)]

    def descriptor(self, number: int) -> None:
        if _int(number) < 0:
            raise _failure(errno.EBADF)
        self._add("", _int(number))

    def _add(self, path: str, directory: int) -> None:
        self.names.append(path)
        if not path.startswith("/"):
            self.fds.append(open_descriptor(self.thread, directory))

    def making(self) -> None:
        self.umask = procfs.umask(self.thread)

    def socket(self, number: int) -> tuple[int, ...]:
        """Its number, family, type, inode and flags, and whether the descriptor itself goes along."""
        number = _int(number)
        try:
            fd = _copy_descriptor(self.thread, number)
        except OSError as error:
            if error.errno not in (errno.EPERM, errno.ENOSYS):  # as Docker's default profile has it
                raise
            return self._socket_seen_from_proc(number)
        self.fds.append(fd)
        family, kind = (sockets.option(fd, _socket.SOL_SOCKET, name) for name in (_socket.SO_DOMAIN, _socket.SO_TYPE))
        return number, family, kind, os.fstat(fd).st_ino, 0, True

    def _socket_seen_from_proc(self, number: int) -> tuple[int, ...]:
        link = f"/proc/{self.thread}/fd/{number}"
        if not os.path.lexists(link) or not os.readlink(link).startswith("socket:"):
            raise _failure(errno.ENOTSOCK if os.path.lexists(link) else errno.EBADF)
        inode = os.stat(link).st_ino
        protocol = os.getxattr(link, "system.sockprotoname").rstrip(b"\0")
        family, kind = _PROTOCOLS.get(protocol) or (_socket.AF_UNIX, procfs.unix_socket_type(inode))
        return number, family, kind, inode, procfs.descriptor_flags(self.thread, number), False


def open_descriptor(thread: int, number: int) -> int:
    """The file behind one of a thread's descriptors, or behind AT_FDCWD."""
    try:
        return os.open(f"/proc/{thread}/cwd" if number == AT_FDCWD else f"/proc/{thread}/fd/{number}", os.O_PATH)
    except FileNotFoundError:
        raise _failure(errno.EBADF) from None
    except PermissionError:  # it is not dumpable
        copy = _copy_descriptor(thread, number)
    try:  # while a writable copy is open, its file cannot be executed
        return os.open(f"/proc/self/fd/{copy}", os.O_PATH)
    finally:
        os.close(copy)


def _copy_descriptor(thread: int, number: int) -> int:
    try:
        return copy_descriptor(thread, number, thread=True)
    except OSError as error:
        if error.errno != errno.EINVAL:
            raise
    return copy_descriptor(procfs.process_of(thread), number, thread=False)  # before Linux 6.9


Decoded = tuple[str, tuple[Any, ...]]  # the broker's op, and its arguments after the names


def _open(call: Reader, directory: int, path: int, flags: int, mode: int, *_: int) -> Decoded:
    if flags & os.O_PATH:
        return _by_caller(call, directory, path, not flags & os.O_NOFOLLOW)
    if flags & _MAKES_FILES:
        if flags & os.O_TMPFILE:  # either of its bits, one of which is O_DIRECTORY
            with contextlib.suppress(FileNotFoundError):  # which of these flags go together depends on the kernel
                os.open("", _int(flags))
        call.making()
    call.name(directory, path)
    return "open", (_int(flags), mode & 0xFFFF)


def _by_caller(call: Reader, directory: int, path: int, follow: bool) -> Decoded:
    call.name(directory, path)
    return wire.BY_CALLER, (follow,)


def _list(call: Reader, number: int, address: int, room: int, *_: int) -> Decoded:
    with contextlib.suppress(OSError):  # without the descriptor, the kernel answers
        call.fds.append(_copy_descriptor(call.thread, _int(number)))
    return "list", (address, room & 0xFFFFFFFF)


def _mkdir(call: Reader, directory: int, path: int, mode: int, *_: int) -> Decoded:
    call.name(directory, path)
    call.making()
    return "mkdir", (mode & 0xFFFF,)


def _mknod(call: Reader, directory: int, path: int, mode: int, device: int, *_: int) -> Decoded:
    call.name(directory, path)
    call.making()
    return "mknod", (mode & 0xFFFF, device & 0xFFFFFFFF)


def _symlink(call: Reader, target: int, directory: int, path: int, *_: int) -> Decoded:
    if not (text := call.memory.path(target)):
        raise _failure(errno.ENOENT)
    call.name(directory, path)
    return "symlink", (text,)


def _link(call: Reader, old_directory: int, old: int, new_directory: int, new: int, flags: int, *_: int) -> Decoded:
    call.name(old_directory, old, flags)
    call.second_name(new_directory, new)
    return "link", (_int(flags),)


def _rename(call: Reader, old_directory: int, old: int, new_directory: int, new: int, flags: int, *_: int) -> Decoded:
    call.name(old_directory, old)
    call.second_name(new_directory, new)
    return "rename", (_int(flags),)


def _unlink(call: Reader, directory: int, path: int, flags: int, *_: int) -> Decoded:
    call.name(directory, path)
    return "unlink", (_int(flags),)


def _on_path(op: str, call: Reader, directory: int, path: int, flags: int, *arguments: object) -> Decoded:
    call.name(directory, path, flags)
    return op, (_int(flags), *arguments)


def _on_descriptor(op: str, call: Reader, number: int, *arguments: object) -> Decoded:
    call.descriptor(number)
    return op, (0, *arguments)


def _utime(call: Reader, directory: int, path: int, flags: int, times: bytes | None) -> Decoded:
    if not path and _int(directory) != AT_FDCWD:
        return _on_descriptor("utime", call, directory, times)
    return _on_path("utime", call, directory, path, flags, times)


def _timespecs(call: Reader, address: int, fields: int = 4, scale: int = 1) -> bytes | None:
    """Two times as utimensat takes them, from seconds alone or from seconds and a fraction."""
    if not address:
        return None
    words = struct.unpack(f"{fields}q", call.memory.read(address, 8 * fields))
    if scale > 1 and not all(0 <= fraction < 10**6 for fraction in words[1::2]):
        raise _failure(errno.EINVAL)
    pairs = (words[0], 0, words[1], 0) if fields == 2 else (words[0], words[1] * scale, words[2], words[3] * scale)
    return struct.pack("4q", *pairs)


def _xattr_name(call: Reader, address: int) -> str:
    return os.fsdecode(call.memory.string(address, _XATTR_NAME_MAX, errno.ERANGE))


def _xattr(call: Reader, name: int, value: int, size: int, how: int, *_: int) -> tuple[str, bytes, int]:
    if size > _XATTR_SIZE_MAX:
        raise _failure(errno.E2BIG)
    return _xattr_name(call, name), call.memory.read(value, size), _int(how)


def _readlink(call: Reader, directory: int, path: int, address: int, room: int, *_: int) -> Decoded:
    call.name(directory, path, AT_EMPTY_PATH)
    return "readlink", (address, _int(room))


def _addressed(op: str, call: Reader, number: int, address: int, length: int, *_: int) -> Decoded:
    socket = call.socket(number)
    if not 0 <= _int(length) <= sockets.MAX_ADDRESS:
        raise _failure(errno.EINVAL)
    raw = call.memory.read(address, _int(length))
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
    "access": lambda call, *a: _on_path("access", call, _HERE, a[0], 0, _int(a[1])),
    "faccessat": lambda call, *a: _on_path("access", call, a[0], a[1], 0, _int(a[2])),
    "faccessat2": lambda call, *a: _on_path("access", call, a[0], a[1], a[3], _int(a[2])),
    "readlink": lambda call, *a: _readlink(call, _HERE, *a),
    "readlinkat": _readlink,
    **dict.fromkeys(("chdir", "statfs", "getxattr", "listxattr"), lambda call, *a: _by_caller(call, _HERE, a[0], True)),
    **dict.fromkeys(("lgetxattr", "llistxattr"), lambda call, *a: _by_caller(call, _HERE, a[0], False)),
    "getdents64": _list,
    "connect": lambda call, *a: _addressed("connect", call, *a),
    "bind": lambda call, *a: _addressed("bind", call, *a),
    "listen": lambda call, *a: ("listen", (_int(a[1]), *call.socket(a[0]))),
    "socket": lambda call, *a: ("socket", (_int(a[1]),)),
    "shmget": lambda call, *a: ("ipc_get", ("shm", _int(a[0]), a[1], _int(a[2]))),
    "semget": lambda call, *a: ("ipc_get", ("sem", _int(a[0]), a[1], _int(a[2]))),
    "msgget": lambda call, *a: ("ipc_get", ("msg", _int(a[0]), 0, _int(a[1]))),
    "shmctl": lambda call, *a: ("ipc_use", ("shm", _int(a[0]), _int(a[1]))),
    "semctl": lambda call, *a: ("ipc_use", ("sem", _int(a[0]), _int(a[2]))),
    "msgctl": lambda call, *a: ("ipc_use", ("msg", _int(a[0]), _int(a[1]))),
    "shmat": lambda call, *a: ("ipc_use", ("shm", _int(a[0]), None)),
    "semop": lambda call, *a: ("ipc_use", ("sem", _int(a[0]), None)),
    "semtimedop": lambda call, *a: ("ipc_use", ("sem", _int(a[0]), None)),
    "msgsnd": lambda call, *a: ("ipc_use", ("msg", _int(a[0]), None)),
    "msgrcv": lambda call, *a: ("ipc_use", ("msg", _int(a[0]), None)),
}


def _id(word: int) -> int:
    return -1 if _int(word) == -1 else word & 0xFFFFFFFF

"""bpf(2): maps, programs, links, pins, and reading a ring buffer."""

import ctypes
import errno
import mmap
import os
import struct
from collections.abc import Iterator

from enforcer.core.linux.libc import MACHINE, last_error, libc

_NUMBER = ctypes.c_long(280 if MACHINE == "aarch64" else 321)

BPF_MAP_CREATE = 0
BPF_MAP_LOOKUP_ELEM = 1
BPF_MAP_UPDATE_ELEM = 2
BPF_MAP_DELETE_ELEM = 3
BPF_MAP_GET_NEXT_KEY = 4
BPF_PROG_LOAD = 5
BPF_OBJ_PIN = 6
BPF_OBJ_GET = 7
BPF_PROG_ATTACH = 8
BPF_MAP_GET_FD_BY_ID = 14
BPF_RAW_TRACEPOINT_OPEN = 17
BPF_BTF_LOAD = 18

BPF_MAP_TYPE_HASH = 1
BPF_MAP_TYPE_ARRAY = 2
BPF_MAP_TYPE_LRU_HASH = 9
BPF_MAP_TYPE_LPM_TRIE = 11
BPF_MAP_TYPE_ARRAY_OF_MAPS = 12
BPF_MAP_TYPE_RINGBUF = 27

BPF_PROG_TYPE_SOCK_OPS = 13
BPF_PROG_TYPE_CGROUP_SOCK_ADDR = 18
BPF_PROG_TYPE_LSM = 29

BPF_CGROUP_SOCK_OPS = 3
BPF_CGROUP_INET4_CONNECT = 10
BPF_CGROUP_INET6_CONNECT = 11
BPF_CGROUP_UDP4_SENDMSG = 14
BPF_CGROUP_UDP6_SENDMSG = 15
BPF_LSM_MAC = 27

BPF_F_NO_PREALLOC = 1
BPF_F_MMAPABLE = 1 << 10
BPF_F_ALLOW_MULTI = 2
BPF_F_SLEEPABLE = 1 << 4

BPF_RINGBUF_BUSY_BIT = 1 << 31
BPF_RINGBUF_HDR_SZ = 8

_LOG_SIZE = 1 << 20
_LOG_LINES = 12
_LICENCE = b"GPL"  # what the kernel asks of a program that uses LSM hooks or reads its memory
_PROG_LOAD = struct.Struct("IIQQIIQII16sIIIIQIIQII")


class RejectedError(OSError):
    """The verifier refused a program. ``strerror`` holds the end of its log."""


def _bpf(command: int, attributes: bytes) -> int:
    buffer = ctypes.create_string_buffer(attributes)  # some commands write to it
    result: int = libc.syscall(_NUMBER, ctypes.c_long(command), buffer, ctypes.c_long(len(attributes)))
    if result < 0:
        raise last_error("bpf")
    return result


def _charged(command: int, attributes: bytes) -> int:
    """Run a command that allocates memory, and retry on EPERM with RLIMIT_MEMLOCK lifted.

    Before Linux 5.11 maps and programs count against that limit. It is restored, since the sandbox must not inherit a
    higher limit.
    """
    try:
        return _bpf(command, attributes)
    except PermissionError as refusal:
        import resource

        usual = resource.getrlimit(resource.RLIMIT_MEMLOCK)
        try:
            resource.setrlimit(resource.RLIMIT_MEMLOCK, (resource.RLIM_INFINITY, resource.RLIM_INFINITY))
        except ValueError:
            raise refusal from None
    try:
        return _bpf(command, attributes)
    finally:
        resource.setrlimit(resource.RLIMIT_MEMLOCK, usual)


def _address(data: bytes) -> int:
    """Return the address of a bytes object's content. The caller keeps ``data`` alive."""
    return ctypes.cast(data, ctypes.c_void_p).value or 0  # type: ignore[arg-type]


def _name(name: str) -> bytes:
    return name.encode()[:15]


def create_map(name: str, kind: int, key: int, value: int, entries: int, flags: int = 0, inner: int = 0) -> int:
    return _charged(BPF_MAP_CREATE, struct.pack("7I16s", kind, key, value, entries, flags, inner, 0, _name(name)))


def map_by_id(number: int) -> int:
    return _bpf(BPF_MAP_GET_FD_BY_ID, struct.pack("III", number, 0, 0))


def _element(command: int, fd: int, key: bytes | None, value: int) -> bool:
    try:
        _bpf(command, struct.pack("IQQQ", fd, _address(key) if key else 0, value, 0))
    except FileNotFoundError:
        return False
    return True


def lookup(fd: int, key: bytes, size: int) -> bytes | None:
    value = ctypes.create_string_buffer(size)
    return value.raw if _element(BPF_MAP_LOOKUP_ELEM, fd, key, ctypes.addressof(value)) else None


def update(fd: int, key: bytes, value: bytes) -> None:
    _element(BPF_MAP_UPDATE_ELEM, fd, key, _address(value))


def delete(fd: int, key: bytes) -> None:
    _element(BPF_MAP_DELETE_ELEM, fd, key, 0)


def keys(fd: int, size: int) -> list[bytes]:
    found: list[bytes] = []
    key = ctypes.create_string_buffer(size)
    while _element(BPF_MAP_GET_NEXT_KEY, fd, found[-1] if found else None, ctypes.addressof(key)):
        found.append(key.raw)
    return found


def pin(fd: int, path: str) -> None:
    name = os.fsencode(path)
    _bpf(BPF_OBJ_PIN, struct.pack("QII", _address(name), fd, 0))


def open_pinned(path: str) -> int:
    name = os.fsencode(path)
    return _bpf(BPF_OBJ_GET, struct.pack("QII", _address(name), 0, 0))


def load_btf(blob: bytes) -> int:
    return _bpf(BPF_BTF_LOAD, struct.pack("QQIII", _address(blob), 0, len(blob), 0, 0))


def load_program(
    name: str, kind: int, attach_type: int, code: bytes, flags: int, hook: int, btf: int, functions: bytes
) -> int:
    """Load a program and return its descriptor. Raise RejectedError if the verifier refuses.

    ``hook`` is an LSM hook's BTF id. ``functions`` holds a bpf_func_info for each subprogram, typed in ``btf``.
    """

    def attempt(log: int) -> int:
        head = (kind, len(code) // 8, _address(code), _address(_LICENCE), bool(log), _LOG_SIZE if log else 0, log)
        info = (btf, 8, _address(functions), len(functions) // 8) if functions else (0, 0, 0, 0)
        return _charged(
            BPF_PROG_LOAD, _PROG_LOAD.pack(*head, 0, flags, _name(name), 0, attach_type, *info, 0, 0, 0, hook)
        )

    try:
        return attempt(0)
    except OSError as error:
        if error.errno == errno.EPERM:
            raise
        code_of_failure = error.errno
    log = ctypes.create_string_buffer(_LOG_SIZE)
    try:
        return attempt(ctypes.addressof(log))
    except OSError:
        ending = log.value.decode(errors="replace").splitlines()[-_LOG_LINES:]
        raise RejectedError(code_of_failure, "\n".join(ending) or os.strerror(code_of_failure or 0), name) from None


def link_lsm(program: int) -> int:
    """Attach an LSM program and return the link. The program stays attached while the link is open or pinned."""
    return _bpf(BPF_RAW_TRACEPOINT_OPEN, struct.pack("QII", 0, program, 0))


def attach_to_cgroup(program: int, cgroup: int, attach_type: int) -> None:
    """Attach a program to a cgroup, until the cgroup is removed."""
    _bpf(BPF_PROG_ATTACH, struct.pack("IIII", cgroup, program, attach_type, BPF_F_ALLOW_MULTI))


def map_memory(fd: int, size: int, offset: int = 0, writable: bool = True) -> mmap.mmap:
    """Map a BPF map's memory into this process. No child inherits the mapping."""
    memory = mmap.mmap(fd, size, prot=mmap.PROT_READ | (mmap.PROT_WRITE if writable else 0), offset=offset)
    memory.madvise(mmap.MADV_DONTFORK)
    return memory


class RingBuffer:
    """A reader of the records written to a BPF ring buffer from now on. ``fd`` polls readable while there are any."""

    def __init__(self, fd: int, size: int) -> None:
        self.fd = fd
        self._mask = size - 1
        self._control = map_memory(fd, mmap.PAGESIZE)
        # The kernel maps the data twice over, so a record that wraps round can be read in one piece.
        self._data = map_memory(fd, mmap.PAGESIZE + 2 * size, mmap.PAGESIZE, writable=False)
        self._consumer = memoryview(self._control).cast("Q")
        self._producer = memoryview(self._data).cast("Q")
        self._consumer[0] = self._producer[0]

    def records(self) -> Iterator[bytes]:
        """Yield only the records that are there now, so that a busy writer cannot hold the reader."""
        end = self._producer[0]
        while (position := self._consumer[0]) < end:
            header = mmap.PAGESIZE + (position & self._mask)
            (length,) = struct.unpack_from("I", self._data, header)
            if length & BPF_RINGBUF_BUSY_BIT:
                return
            record = self._data[header + BPF_RINGBUF_HDR_SZ : header + BPF_RINGBUF_HDR_SZ + length]
            self._consumer[0] = position + (BPF_RINGBUF_HDR_SZ + length + 7 & ~7)
            yield record

    def close(self) -> None:
        self._consumer.release()
        self._producer.release()
        self._control.close()
        self._data.close()
        os.close(self.fd)

"""Programs' first bytes, and what the kernel reports about names that a sandbox chose."""

import errno
import os
import socket
import struct
from types import SimpleNamespace
from typing import Any
from unittest import mock

from enforcer.core.ebpf import events, layout
from enforcer.core.linux import btf, inotify, memory, netlink, procfs, sockets
from enforcer.core.sandbox.scan import interpreters
from enforcer.core.supervisor.exec import loaded_files, programs
from enforcer.features.secrets.sources import command
from fuzz.target import directory_with, never_refused, target

_ELF64 = struct.pack("<5s27xQ16xH6x", b"\x7fELF\2", 64, 1) + struct.pack("<I4xQ16xQ16x", 3, 120, 7) + b"/ld.so\0"
_ELF32 = struct.pack("<5s23xI12xH18x", b"\x7fELF\1", 64, 1) + struct.pack("<II8xI12x", 3, 96, 7) + b"/ld.so\0"
_STRUCT = struct.pack("12I", 1, 4 << 24 | 1, 8, 0, 2, 32, 0, 5 << 24 | 1, 4, 3, 0, 0)


@target("#! /usr/bin/env\t-S A=1 node \nx", _ELF64, _ELF32)
def program(data: bytes) -> None:
    """What is read as a path can be looked up."""
    with directory_with({"p": data}) as directory:
        lookup: Any = SimpleNamespace(open=lambda found: os.open(found, os.O_RDONLY))
        path: Any = f"{directory}/p"
        line = programs.interpreter_line(lookup, path)
        assert len(line) <= 2 and all(line) and (data.startswith(b"#!") or not line)
        assert "\0" not in "".join([*line, loaded_files._loader(lookup, path), *interpreters._interpreter_line(path)])
        assert "\0" not in "".join(command.interpreter(path, directory))


@target(
    btf.one_function()[0],
    struct.pack("HBBIIIII", btf.BTF_MAGIC, 1, 0, 24, 0, 48, 48, 5) + _STRUCT + b"\0s\0m\0",
    allowed=ValueError,
)
def type_information(data: bytes) -> None:
    types = btf.Btf(data, ["f", "s"])
    assert types.function("f") != 0 and (types.offset("s", "m") or 0) >= 0


@target("a) S 9 9 (b")
def process_name(data: bytes) -> None:
    """A process's name cannot pass for its parent."""
    with directory_with({"stat": b"7 (%s) S 1 2 3 4 5\n" % data[:64]}) as directory:
        reading = SimpleNamespace(**vars(os) | {"open": lambda path, flags: os.open(f"{directory}/stat", flags)})
        with mock.patch.object(procfs, "os", reading):
            assert (procfs.parent_and_group(7), procfs.session_and_terminal(7)) == ((1, 2), (3, 4))


@target("a b\\040 - \n\r")
def mount_point(data: bytes) -> None:
    escaped = b"".join(b"\\%03o" % byte if byte in b" \t\n\\" else bytes([byte]) for byte in data[:4096])
    with mock.patch.object(procfs, "read", lambda path: b"1 2 0:3 / /%s rw shared:1 - tmpfs none rw\n" % escaped):
        assert procfs.mounts() == [(os.fsdecode(b"/" + data[:4096]), "tmpfs")]


@target("a b", "a\n0: 2 0 0 2 01 78 /b")
def socket_name(data: bytes) -> None:
    """The kernel prints a socket's name as it is, newlines too."""
    row = b"0000000000000000: 00000002 00000000 00010000 0001 01 %5d /%s\n"
    table = (
        b"Num RefCount Protocol Flags Type St Inode Path\n"
        + row % (5, data[:107].replace(b"\0", b"@"))
        + row % (77, b"real")
    )
    with mock.patch.object(procfs, "read", lambda path: table):
        assert "/real" in procfs.bound_unix_sockets()
        assert procfs.unix_socket_type(77) == 1 or procfs.forges_unix_socket(data[:107])


@target("sh\0-c\0a b")
def exec_event(data: bytes) -> None:
    """Arguments come back as they were, however the kernel's records cut them."""

    def record(kind: int, text: bytes, detail: int, number: int) -> bytes:
        return text + layout.EVENT.pack(kind, len(text), 7, 0, 0, 0, detail, number, b"")

    decoder, arguments, step = events.Decoder(), data + b"\0", len(data) // 3 + 1
    for at in range(0, len(arguments), step):
        decoder.decode(record(layout.EVENT_ARGUMENTS, arguments[at : at + step], at, 0))
    event = decoder.decode(record(layout.EVENT_EXEC, b"/a\0/w\0a", 1, len(arguments)))
    assert isinstance(event, events.Exec) and event.complete and event.argv == os.fsdecode(data).split("\0")


@target(struct.pack("IHH8xi", 20, netlink.NLMSG_ERROR, netlink.NLM_F_ACK, 0) * 2, allowed=OSError)
def netlink_batch(data: bytes) -> None:
    """A batch comes from the cache on disk. Reading it ends, and gives no more than it holds."""
    for count, (_, _, body) in enumerate(netlink._messages(data), 1):
        assert count * 16 <= len(data) and body in data


@target("a\0b c\0" + "d" * 16)
def inotify_names(data: bytes) -> None:
    names = [name[:255] for name in data.split(b"\0")]
    padded = (name.ljust(len(name) // 16 * 16 + 16, b"\0") for name in names)
    queue = b"".join(struct.pack("iIII", 1, 2, 0, len(name)) + name for name in padded)
    with mock.patch.object(inotify, "os", SimpleNamespace(read=lambda *_: queue, fsdecode=os.fsdecode)):
        assert [os.fsencode(name) for _, _, name in inotify.events(-1)] == names


@target(
    sockets.unix_address("/a"), sockets.internet_address("192.0.2.1", 80), sockets.internet_address("::1", 1),
    allowed=OSError,
)  # fmt: skip
def socket_address(data: bytes) -> None:
    """An address that is written again means the same."""
    if path := sockets.unix_path(data):
        assert sockets.unix_path(sockets.unix_address(path)) == path
    elif sockets.family_of(data) in (socket.AF_INET, socket.AF_INET6):
        place = sockets.host_and_port(data)
        with never_refused():
            assert sockets.host_and_port(sockets.internet_address(*place)) == place


class _Image(memory.Memory):
    """The input as a process's memory, placed so that it crosses from one block into the next."""

    START = memory._BLOCK - 28

    def __init__(self, data: bytes) -> None:
        self.content = bytes(self.START) + data + bytes(memory._BLOCK)

    def _block(self, start: int) -> bytes:
        if len(block := self.content[start : start + memory._BLOCK]) < memory._BLOCK:
            raise OSError(errno.EFAULT, "not mapped")
        return block


@target(struct.pack("3Q", _Image.START + 24, _Image.START + 27, 0) + b"sh\0-c\0", allowed=OSError)
def argument_vector(data: bytes) -> None:
    """Each argument is the string that its pointer leads to."""
    image = _Image(data)
    for index, word in enumerate(image.argv(image.START)):
        (pointer,) = struct.unpack_from("Q", image.content, image.START + 8 * index)
        assert os.fsencode(word) == image.content[pointer:].partition(b"\0")[0]
    assert image.read(image.START, len(data) // 2) == data[: len(data) // 2]


@target("Umask:\t0777", "a\rTgid:\t9", "PPid:\t9")
def process_status(data: bytes) -> None:
    """A process's name cannot pass for another field."""
    name = data.partition(b"\0")[0][:15].replace(b"\\", b"\\\\").replace(b"\n", b"\\n")
    status = b"Name:\t%s\nUmask:\t0022\nState:\tS\nTgid:\t7\nPid:\t8\nPPid:\t1\nTracerPid:\t0\n" % name
    with directory_with({"status": status}) as directory:
        reading = SimpleNamespace(**vars(os) | {"open": lambda path, flags: os.open(f"{directory}/status", flags)})
        with mock.patch.object(procfs, "os", reading):
            assert (procfs.umask(8), procfs.process_of(8)) == (0o22, 7)

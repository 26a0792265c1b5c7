"""Put compiled programs into the kernel, and pin them."""

import contextlib
import struct

from enforcer.core.ebpf import layout
from enforcer.core.ebpf.compiler import Compiled
from enforcer.core.linux import bpf, btf
from enforcer.core.linux.mount import closing

_INSTRUCTION = struct.Struct("<BBhi")  # opcode, source and destination registers, offset, immediate
_LD_IMM64 = 0x18
_BPF_PSEUDO_MAP_FD = 1
_BPF_PSEUDO_FUNC = 4
# bpf_loop passes an index and then the context, but bcc lets a function have only one argument.
_CONTEXT_FIRST = _INSTRUCTION.pack(0xBF, 2 << 4 | 1, 0, 0)


def pin_maps(directory: str) -> None:
    for name, shape in layout.MAPS.items():
        with contextlib.ExitStack() as stack:
            inner = layout.INNER_MAPS.get(name)
            model = stack.enter_context(closing(bpf.create_map(name, *inner))) if inner else 0
            bpf.pin(stack.enter_context(closing(bpf.create_map(f"enf_{name}", *shape, model))), f"{directory}/{name}")


def pin_programs(compiled: Compiled, maps_directory: str, directory: str) -> None:
    """Load a layer's programs, and pin them.

    LSM programs are attached here, once for all runs, and their links pinned: a link that is only open dies with its
    process, and would fail open.
    """
    programs, loops = compiled
    with contextlib.ExitStack() as stack:
        maps = [stack.enter_context(closing(bpf.open_pinned(f"{maps_directory}/{name}"))) for name in layout.MAPS]
        blob, function_type = btf.one_function()
        types = stack.enter_context(closing(bpf.load_btf(blob))) if loops else 0
        for name, unlinked, hook, sleepable in programs:
            code, starts = _link(unlinked, loops, maps)
            functions = b"".join(struct.pack("II", start, function_type) for start in (0, *starts)) if starts else b""
            kind, attach_type = _kind(name)
            flags = bpf.BPF_F_SLEEPABLE if sleepable else 0
            fd = stack.enter_context(
                closing(bpf.load_program(name, kind, attach_type, code, flags, hook, types, functions))
            )
            bpf.pin(stack.enter_context(closing(bpf.link_lsm(fd))) if hook else fd, f"{directory}/{name}")


def _kind(name: str) -> tuple[int, int]:
    attach_type = layout.CGROUP_HOOKS.get(name)
    if attach_type is None:
        return bpf.BPF_PROG_TYPE_LSM, bpf.BPF_LSM_MAC
    if attach_type == bpf.BPF_CGROUP_SOCK_OPS:
        return bpf.BPF_PROG_TYPE_SOCK_OPS, attach_type
    return bpf.BPF_PROG_TYPE_CGROUP_SOCK_ADDR, attach_type


def _link(program: bytes, loops: list[bytes], maps: list[int]) -> tuple[bytes, list[int]]:
    """Fill in the placeholders, and append the loops' bodies. Also gives the instruction at which each starts."""
    code = bytearray(program)
    starts: dict[int, int] = {}
    index = 0
    while index * _INSTRUCTION.size < len(code):
        opcode, registers, offset, number = _INSTRUCTION.unpack_from(code, index * _INSTRUCTION.size)
        if opcode == _LD_IMM64 and registers >> 4 == _BPF_PSEUDO_MAP_FD:
            number = maps[number]
        elif opcode == _LD_IMM64 and registers >> 4 == _BPF_PSEUDO_FUNC:
            if number not in starts:
                starts[number] = len(code) // _INSTRUCTION.size
                code += _CONTEXT_FIRST + loops[number]
            number = starts[number] - index - 1
        _INSTRUCTION.pack_into(code, index * _INSTRUCTION.size, opcode, registers, offset, number)
        index += 1
    return bytes(code), list(starts.values())

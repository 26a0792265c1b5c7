"""The kernel's description of its own types: members' offsets, and the ids of functions."""

import struct
from collections.abc import Iterable

VMLINUX = "/sys/kernel/btf/vmlinux"

BTF_MAGIC = 0xEB9F
BTF_KIND_INT = 1
BTF_KIND_STRUCT = 4
BTF_KIND_UNION = 5
BTF_KIND_FUNC = 12
BTF_KIND_FUNC_PROTO = 13

_HEADER = struct.Struct("HBBIIIII")
# The 32-bit words that follow a type's first three: a fixed number, or so many for each member.
_FIXED_WORDS = {1: 1, 3: 3, 14: 1, 17: 1}
_MEMBER_WORDS = {4: 3, 5: 3, 6: 2, 13: 2, 15: 3, 19: 3}


class Btf:
    """An index of the structures and functions with the given names. The kernel has over 100,000 types in all."""

    def __init__(self, blob: bytes, names: Iterable[str]) -> None:
        magic, _, _, header, types, types_size, strings, strings_size = _HEADER.unpack_from(blob.ljust(_HEADER.size))
        if magic != BTF_MAGIC or types_size % 4 or header + types + types_size > len(blob):
            raise ValueError("not BTF")
        self._words = words = memoryview(blob[header + types : header + types + types_size]).cast("I")
        self._strings = blob[header + strings : header + strings + strings_size]
        wanted = {self._strings.find(f"\0{name}\0".encode()) + 1: name for name in names}
        wanted.pop(0, None)
        self._starts = [0]  # by id
        self._ids: dict[tuple[int, str], int] = {}
        at, end = 0, len(words)
        while at + 3 <= end:
            info = words[at + 1]
            kind = info >> 24 & 0x1F
            if words[at] in wanted:
                self._ids.setdefault((kind, wanted[words[at]]), len(self._starts))
            self._starts.append(at)
            at += 3 + _FIXED_WORDS.get(kind, 0) + _MEMBER_WORDS.get(kind, 0) * (info & 0xFFFF)
        if at != end:
            raise ValueError("a BTF type is cut short")

    def function(self, name: str) -> int | None:
        """Return a function's BTF id, or None."""
        return self._ids.get((BTF_KIND_FUNC, name))

    def offset(self, structure: str, member: str) -> int | None:
        """Return a member's offset in bytes, looking through anonymous structures and unions."""
        number = self._ids.get((BTF_KIND_STRUCT, structure))
        try:
            return self._offset(number, f"{member}\0".encode()) if number else None
        except (IndexError, RecursionError):
            raise ValueError("a BTF type is missing, or holds itself") from None

    def _offset(self, number: int, member: bytes) -> int | None:
        start = self._starts[number]
        info = self._words[start + 1]
        if info >> 24 & 0x1F not in (BTF_KIND_STRUCT, BTF_KIND_UNION):
            return None
        for at in range(start + 3, start + 3 + 3 * (info & 0xFFFF), 3):
            name, inner, bits = self._words[at : at + 3]
            within = (0 if self._strings.startswith(member, name) else None) if name else self._offset(inner, member)
            if within is not None:
                return (bits & 0xFFFFFF) // 8 + within
        return None


def one_function() -> tuple[bytes, int]:
    """Return BTF that declares ``static int f(void)``, and its id. The verifier wants a type for each subprogram."""
    strings = b"\0int\0f\0"
    integer = struct.pack("IIII", 1, BTF_KIND_INT << 24, 4, 32)
    types = (
        integer + struct.pack("III", 0, BTF_KIND_FUNC_PROTO << 24, 1) + struct.pack("III", 5, BTF_KIND_FUNC << 24, 2)
    )
    return _HEADER.pack(BTF_MAGIC, 1, 0, _HEADER.size, 0, len(types), len(types), len(strings)) + types + strings, 3

"""What a target is, how to find them all, and what several of them need."""

import contextlib
import importlib
import json
import os
import pkgutil
import tempfile
from collections.abc import Callable, Iterator, Mapping
from pathlib import Path
from typing import NamedTuple

from enforcer.core.policy.context import Context
from enforcer.registry import FEATURES
from fuzz import targets

KEPT = Path(__file__).parent / "findings"
VARIABLES = {"HOME": "/h", "WORKSPACE": "/h/w", "CWD": "/h/w", "REPO": "/h/w", "REPO_GIT_DIR": "/h/w/.git"}
CONTEXT = Context(VARIABLES | {"SANDBOX_CACHE": "/h/box", "ODD": "/a*b/{c,d}"}, str, features=FEATURES)

Check = Callable[[bytes], None]
Allowed = type[Exception] | tuple[type[Exception], ...]


class Target(NamedTuple):
    name: str
    check: Check
    seeds: tuple[bytes, ...]
    allowed: Allowed  # how the parser refuses an input; anything else that it raises is a finding

    def accepts(self, data: bytes) -> bool:
        try:
            self.check(data)
        except self.allowed:
            return False
        return True

    def kept(self) -> list[bytes]:
        """The inputs that once broke it."""
        return [path.read_bytes() for path in sorted((KEPT / self.name).glob("*"))]


def target(*seeds: object, allowed: Allowed = ()) -> Callable[[Check], Target]:
    """A seed is bytes, text, or a value to be written as JSON."""

    def declare(check: Check) -> Target:
        name = f"{check.__module__.rpartition('.')[2]}.{check.__name__}"
        return Target(name, check, tuple(map(encoded, seeds)), allowed)

    return declare


def find_targets() -> list[Target]:
    modules = (importlib.import_module(f"fuzz.targets.{each.name}") for each in pkgutil.iter_modules(targets.__path__))
    return [each for module in modules for each in vars(module).values() if type(each) is Target]


def encoded(value: object) -> bytes:
    if isinstance(value, bytes):
        return value
    return os.fsencode(value if isinstance(value, str) else json.dumps(value))


def json_lines(*values: object) -> bytes:
    return b"".join(encoded(value) + b"\n" for value in values)


def fields(data: bytes, count: int) -> list[str]:
    """Exactly ``count`` strings, from an input that has NUL between them."""
    return [*os.fsdecode(data).split("\0"), *[""] * count][:count]


def chunks(data: bytes) -> list[bytes]:
    """The input in at most 64 pieces, whose size it chooses itself."""
    size = max(1 + sum(data[-2:]) % 23, len(data) // 63 + 1)
    return [data[at : at + size] for at in range(0, len(data), size)]


@contextlib.contextmanager
def directory_with(files: Mapping[str, bytes]) -> Iterator[str]:
    with tempfile.TemporaryDirectory(prefix="enforcer-fuzz-") as directory:
        for name, content in files.items():
            Path(directory, name).parent.mkdir(parents=True, exist_ok=True)
            Path(directory, name).write_bytes(content)
        yield os.path.realpath(directory)


@contextlib.contextmanager
def never_refused() -> Iterator[None]:
    """Around the second half of an invariant, where a refusal is a finding too."""
    try:
        yield
    except AssertionError:
        raise
    except Exception as error:
        raise AssertionError(f"after the input was accepted: {error!r}") from error


def assert_printable(text: str) -> None:
    assert text.replace("\n", "").isprintable(), ascii(text[:300])

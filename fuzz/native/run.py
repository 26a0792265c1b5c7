"""The native broker's targets and their seeds, and running them under libFuzzer."""

import os
import re
import struct
import subprocess
from pathlib import Path
from typing import NamedTuple

from tests.harness import sanitizers

HERE = Path(__file__).parent
_CALLS = "openat mkdirat unlinkat linkat renameat renameat2 fchmod fchmodat fchown fchownat utimensat execve statx"
_DIRECTORIES = (".", "bad", "/w", "/w/a", "/out", "/w/file", "/w/ro/file", "/w/secret")
_NAMES = ("file", "new", "a/.env", "ro/file", "data/file", "up/file", "secret", "a/ro", "dangling", "loop", "fifo")


class NativeTarget(NamedTuple):
    """A file here that defines LLVMFuzzerTestOneInput, which returns -1 for an input that it got nowhere with."""

    name: str
    arguments: tuple[str | Path, ...]  # for the compiler
    seeds: tuple[bytes, ...]

    def write_inputs(self, directory: Path) -> list[Path]:
        """Write out the seeds, and the inputs that once broke the target."""
        kept = (path.read_bytes() for path in sorted((HERE.parent / "findings" / self.name).glob("*")))
        inputs = {directory / f"seed-{number}": data for number, data in enumerate((*self.seeds, *kept))}
        directory.mkdir(parents=True, exist_ok=True)
        for path, data in inputs.items():
            path.write_bytes(data)
        return list(inputs)


def _table(path: str, *records: tuple[int, int, str, str]) -> bytes:
    return f"{path}\0".encode() + b"".join(bytes(each[:2]) + f"{each[2]}\0{each[3]}\0".encode() for each in records)


def _call(name: str, *texts: str, flags: int = 0, mode: int = 0o644, at: str = ".", repeats: int = 0) -> bytes:
    head = struct.pack("4BHHI", _CALLS.split().index(name), _DIRECTORIES.index(at), 0, repeats, len(texts), mode, flags)
    return head + os.fsencode("".join(f"{text}\0" for text in texts))


def _every_call(path: str) -> bytes:
    opens = (os.O_RDONLY, os.O_RDWR | os.O_TRUNC, os.O_CREAT | os.O_WRONLY, os.O_CREAT | os.O_EXCL, os.O_NOFOLLOW)
    calls = [_call("openat", path, flags=flags) for flags in opens]
    calls += [_call(name, path, "x") for name in ("execve", "mkdirat", "fchmodat", "utimensat", "statx", "linkat")]
    calls += [_call("fchownat", path, mode=0), _call("renameat", path, "a/y"), _call("renameat2", "a/file", path)]
    return b"".join((*calls, _call("unlinkat", path)))


_RULES = ((3, 0, "/w", ""), (0, 2, "/w/a", ""), (4, 0, "/", "**/.env*"), (8, 0, "/w", "**/.git/**/h*s/**"))
TARGETS = (
    NativeTarget(
        "native.table",
        (HERE / "table.c", sanitizers.NATIVE / "table.c"),
        (
            *(_table(path, *_RULES) for path in ("/", "/w/a/b", "/w/b/.env.local", "/w/.git/a/hooks/x")),
            _table("/*/**", (1, 0, "/*/**", ""), (2, 0, "/", "**/**/*a*b*")),
            _table("/a/a", *((1, 0, "/", f"{'*' * count}a/*") for count in range(1, 70))),
            _table("/w", *_RULES)[:-1],
        ),
    ),
    NativeTarget(
        "native.calls",
        (
            HERE / "calls.c",
            *sorted(set(sanitizers.NATIVE.glob("*.c")) - {sanitizers.NATIVE / "main.c"}),
            "-Wl,--wrap=ioctl",
        ),
        (
            *map(_every_call, (*_NAMES, "/w/a/../../out/file", "./a//file/", "none/none", "..", "", "\2")),
            *(_call(name, at=at) for name in ("fchmod", "fchown", "utimensat") for at in _DIRECTORIES[4:]),
            *(_call("openat", "../w/file", at=at) for at in _DIRECTORIES),
            _call("execve", "./link", 'a"b', "c\\", "", "\n", "\udcff"),
            _call("execve", "/w/file", "one", 'a"b\\') + _call("execve", "file", "a ToKeN"),
            _call("execve", "file", *"x" * 290),
            _call("execve", "file", '"' * 64, flags=1 << 31, repeats=127),
            _call("openat", "./" * 8, repeats=255) + _call("mkdirat", "x", repeats=254),
        ),
    ),
)


def fuzz(target: NativeTarget, seconds: int, output: Path) -> bool:
    """Run a target under libFuzzer, print its counts, and return whether it found nothing."""
    corpus, findings, log = output / "corpus" / target.name, output / "findings" / target.name, output / "logs"
    target.write_inputs(corpus)
    for directory in (findings, log):
        directory.mkdir(parents=True, exist_ok=True)
    program = sanitizers.build(output / target.name, *target.arguments, "-fsanitize=fuzzer", compiler="clang")
    flags = [f"-max_total_time={seconds}", "-max_len=8192", "-timeout=30", f"-artifact_prefix={findings.resolve()}/"]
    with open(log := log / f"{target.name}.log", "w") as file:
        status = subprocess.run([program, *flags, corpus.resolve()], stderr=file, check=False).returncode
    rows = re.findall(r"^#(\d+)\s+\w+\s+cov: (\d+)", log.read_text(errors="replace"), re.MULTILINE)
    runs, edges = map(int, rows[-1] if rows else (0, 0))
    print(f"{target.name:32} {runs:9,} runs {edges:>5} edges" + (f"  STOPPED: see {log}" if status else ""), flush=True)
    return not status

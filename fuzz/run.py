"""``make fuzz``: give each target a bounded time, one after another, and list what broke."""

import argparse
import contextlib
import io
import os
import random
import re
import resource
import shutil
import sys
import tempfile
import traceback
from collections.abc import Callable
from functools import partial
from pathlib import Path
from typing import TYPE_CHECKING

import atheris

from fuzz.native import run as native

if TYPE_CHECKING:  # the enforcer has to be imported under atheris's hook
    from fuzz.target import Target

_TOP = Path(__file__).parent.parent
_OURS = (f"{_TOP}/enforcer/", f"{_TOP}/fuzz/targets/")
OUTPUT = _TOP / "build/fuzz"
_GROWTH_SHARE = 0.2
_MAX_LENGTH = 4096
_HANG_SECONDS = 30
_MAX_MEMORY = 3 << 30
_FORBIDDEN = frozenset((
    *("socket.connect", "socket.bind", "socket.sendto", "socket.getaddrinfo", "socket.gethostbyname"),
    *("subprocess.Popen", "os.system", "os.exec", "os.posix_spawn", "os.fork"),
))  # fmt: skip


def main() -> int:
    parser = argparse.ArgumentParser(prog="python -m fuzz.run", description=__doc__)
    parser.add_argument("--seconds", type=int, default=10, help="for each target")
    parser.add_argument("--only", default="", metavar="REGEX", help="the targets whose names it is found in")
    options = parser.parse_args()
    if options.seconds < 1:
        parser.error("--seconds must be at least 1")
    shutil.rmtree(OUTPUT / "findings", ignore_errors=True)
    # These come before the limit on memory, which AddressSanitizer's reservations would pass.
    in_c = [each for each in native.TARGETS if re.search(options.only, each.name)]
    failed = sum(not native.fuzz(each, options.seconds, OUTPUT) for each in in_c)
    resource.setrlimit(resource.RLIMIT_DATA, (_MAX_MEMORY, _MAX_MEMORY))
    if "TMPDIR" not in os.environ and os.access("/dev/shm", os.W_OK):
        tempfile.tempdir = "/dev/shm"  # many targets make a directory for each input
    # Timing comes first, in a child, because instrumented code is too slow to be timed.
    failed |= _in_child(partial(_time_all, options.only, options.seconds * _GROWTH_SHARE))
    quiet = contextlib.redirect_stderr(io.StringIO())  # atheris names every module
    with quiet, atheris.instrument_imports(include=["enforcer"], enable_loader_override=False):
        for target in (chosen := _chosen(options.only)):
            for seed in target.seeds:  # so that lazy imports are instrumented too
                _attempt(target, seed)
    for target in chosen:
        status = _in_child(partial(_fuzz, target, max(1, round(options.seconds * (1 - _GROWTH_SHARE)))))
        print(f"{target.name:32} {_progress(target)}{'  STOPPED: see its log' * bool(status)}", flush=True)
        failed |= status
    for report in (reports := sorted(OUTPUT.glob("findings/*/*.txt"))):
        print(f"\n{report.with_suffix('')}\n  {report.read_text().splitlines()[-1][:300]}")
    runs = sum(rows[-1][0] for rows in map(_rows, chosen) if rows)
    print(f"\n{len(chosen)} Python targets, {runs:,} runs, {len(reports)} findings; the logs are in {OUTPUT}/logs")
    return int(bool(failed or reports or not (chosen or in_c)))


def _chosen(only: str) -> "list[Target]":
    from fuzz.target import find_targets

    return [target for target in find_targets() if re.search(only, target.name)]


def _in_child(work: Callable[[], None]) -> int:
    if pid := os.fork():
        return os.waitpid(pid, 0)[1]
    try:
        work()
        os._exit(0)
    except BaseException:
        traceback.print_exc()
        os._exit(1)


def _forbid(event: str, arguments: object) -> None:
    if event in _FORBIDDEN:
        os.write(2, f"a target may not use {event}\n".encode())
        os._exit(1)  # an exception could be swallowed


def _time_all(only: str, seconds: float) -> None:
    from fuzz.growth import slow_inputs

    chosen = _chosen(only)
    print(f"timing {len(chosen)} targets on long inputs", flush=True)
    sys.addaudithook(_forbid)
    for target in chosen:
        for number, (data, problem) in enumerate(slow_inputs(target, partial(_attempt, target), seconds)):
            _record(target, f"slow-{number}", data, problem)


def _fuzz(target: "Target", seconds: int) -> None:
    from fuzz.mutation import mutate

    for directory in (corpus := OUTPUT / "corpus" / target.name, OUTPUT / "logs"):
        directory.mkdir(parents=True, exist_ok=True)
    for number, seed in enumerate((*target.seeds, *target.kept())):
        (corpus / f"seed-{number}").write_bytes(seed)
    os.dup2(os.open(_log(target), os.O_WRONLY | os.O_CREAT | os.O_TRUNC, 0o644), 2)

    def mutator(data: bytes, room: int, seed: int) -> bytes:
        return mutate(data, target.seeds, random.Random(seed), lambda each: atheris.Mutate(each, room))[:room]

    length = max(_MAX_LENGTH, *(2 * len(seed) for seed in target.seeds))
    flags = [f"-max_total_time={seconds}", f"-max_len={length}", f"-timeout={_HANG_SECONDS}", "-print_final_stats=1"]
    flags.append(f"-artifact_prefix={OUTPUT}/logs/{target.name}-")
    sys.addaudithook(_forbid)
    atheris.Setup([target.name, *flags, str(corpus)], lambda data: _attempt(target, data), custom_mutator=mutator)
    atheris.Fuzz()


def _attempt(target: "Target", data: bytes) -> None:
    """A failure does not end the search: each place that fails keeps its shortest input."""
    try:
        target.accepts(data)
    except Exception as error:
        frames = traceback.extract_tb((error.__cause__ or error).__traceback__)
        last = [frames[0], *(frame for frame in frames if frame.filename.startswith(_OURS))][-1]
        name = f"{type(error).__name__}-{Path(last.filename).stem}-{last.lineno}"
        _record(target, name, data, traceback.format_exc(limit=-12))


def _record(target: "Target", name: str, data: bytes, report: str) -> None:
    path = OUTPUT / "findings" / target.name / name
    if not path.exists() or len(data) < path.stat().st_size:
        path.parent.mkdir(parents=True, exist_ok=True)
        path.write_bytes(data)
        path.with_suffix(".txt").write_text("\n".join(ascii(line)[1:-1] for line in report.splitlines()) + "\n")


def _log(target: "Target") -> Path:
    return OUTPUT / "logs" / f"{target.name}.log"


def _rows(target: "Target") -> list[tuple[int, int]]:
    """libFuzzer's counts of runs and of edges, as they grew."""
    rows = re.findall(r"^#(\d+)\s+\w+\s+cov: (\d+)", _log(target).read_text(errors="replace"), re.MULTILINE)
    return [(int(runs), int(edges)) for runs, edges in rows]


def _progress(target: "Target") -> str:
    """A target that still gained coverage late in its run deserves more time."""
    if not (rows := _rows(target)):
        return "did not start"
    runs, covered = rows[-1]
    reached = next(run for run, edges in rows if edges == covered)
    return f"{runs:9,} runs {covered:>5} edges" + "  still climbing" * (reached > runs * 0.8)


if __name__ == "__main__":
    sys.exit(main())

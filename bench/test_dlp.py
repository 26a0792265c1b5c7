"""DLP and the scrubber, on what an agent really sends: source files and tool calls."""

import json
import os
import time
from pathlib import Path

import pytest

from enforcer.features.gateway.dlp.scanner import Scanner
from enforcer.features.gateway.dlp.section import PATTERNS, CustomPattern, Dlp
from enforcer.features.gateway.keys.scrub import Scrubber

TARGET = 50  # MB/s
CUSTOM = (CustomPattern("staff", r"\bEMP-\d{6}\b", "[STAFF]"),)


@pytest.fixture(scope="module")
def source():
    return "".join(path.read_text() for path in sorted(Path(os.__file__).parent.glob("*.py")))[:4_000_000]


def conversation(source, size):
    """A call and a result for each ``size`` characters, with an address to redact in every 20 KB."""
    messages = []
    for start in range(0, len(source), size):
        text = source[start : start + size] + " ada@example.com" * (start % 20_000 == 0)
        call = {"type": "tool_use", "id": f"toolu_{start}", "name": "Read", "input": {"path": f"/src/{start}.py"}}
        result = {"type": "tool_result", "tool_use_id": f"toolu_{start}", "content": text}
        messages += [{"role": "assistant", "content": [call]}, {"role": "user", "content": [result]}]
    return json.dumps({"model": "m", "messages": messages}).encode()


def megabytes_a_second(benchmark, work, size):
    spent = []

    def timed():
        start = time.process_time()
        work()
        spent.append(time.process_time() - start)

    benchmark.pedantic(timed, rounds=7, warmup_rounds=1)
    return size / sorted(spent)[len(spent) // 2] / 1e6


@pytest.mark.parametrize("size", [20_000, 2_000, 500])
def test_dlp(benchmark, record, source, size):
    body, scanner = conversation(source, size), Scanner(Dlp("redact", PATTERNS, CUSTOM))
    assert scanner.scan(body).findings["email"] >= 200
    speed = megabytes_a_second(benchmark, lambda: scanner.scan(body), len(body))
    record(f"DLP on strings of {size:,} characters, by CPU time", speed, "MB/s", at_least=TARGET)


def test_scrubber(benchmark, record, source):
    data, scrubber = source.encode(), Scrubber(["sk-ant-api03-" + os.urandom(45).hex()])

    def stream():
        body = scrubber.stream()
        assert sum(len(body.feed(data[at : at + 65536])) for at in range(0, len(data), 65536)) > len(data) - 1000

    record("the scrubber, by CPU time", megabytes_a_second(benchmark, stream, len(data)), "MB/s", at_least=TARGET)

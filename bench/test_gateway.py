"""What the gateway adds, against the same client speaking TLS to the same upstream by itself."""

import asyncio
import os
import statistics
import time
from pathlib import Path

import pytest
from aiohttp import web

from bench.worker import PIPES
from tests.harness.mock_api import KEY, UPSTREAM, MockApi, route, streaming

POLICY = route('provider = "anthropic"\nendpoint_rules = [{ method = "*", path = "/*" }]')


@pytest.fixture
def api(internet):
    api = MockApi(internet.tls)

    @api.on("/request")
    async def answer(request, seen):
        return web.json_response({"model": "m", "text": "words " * 200, "usage": {"output_tokens": 9}})

    @api.on("/events")
    async def events(request, seen):
        response = await streaming(request)
        for _ in range(100):
            await asyncio.sleep(0.002)
            await response.write(b"data: %f %s\n\n" % (time.monotonic(), b"x" * 100))
        return response

    @api.on("/download")
    async def download(request, seen):
        response, block = await streaming(request, "application/octet-stream"), os.urandom(1 << 20)
        for _ in range(int(request.query["mib"])):
            await response.write(block)
        return response

    yield api
    api.close()


@pytest.fixture
def clients(user_box, api):
    """One behind the gateway, and one that goes direct."""
    program = user_box.write("client.py", Path(__file__).with_name("api_client.py").read_text())
    script = f"exec python3 {program} $API_BASE_URL"
    ours = user_box.start_run("sh", "-c", script, policy=POLICY, env={"CANARY": KEY}, **PIPES)
    return ours, user_box.spawn(["python3", program, UPSTREAM], **PIPES)


def ask(client, path):
    client.stdin.write(f"{path}\n".encode())
    return float(client.stdout.readline() or client.stderr.read())


@pytest.mark.parametrize(("path", "most_ms"), [("request", 2), ("events", 1)])
def test_added_time(clients, benchmark, record, path, most_ms):
    ours, direct = clients
    added = []
    benchmark.pedantic(lambda: added.append(ask(ours, path) - ask(direct, path)), rounds=10, warmup_rounds=1)
    record(f"added by the gateway to each of: {path}", statistics.median(added), "ms", at_most=most_ms)


def test_a_gigabyte_streams_in_constant_memory(clients, benchmark, record):
    def peak_mb():
        children = Path(f"/proc/{ours.pid}/task/{ours.pid}/children").read_text().split()
        (proxy,) = (pid for pid in children if b"proxy.main" in Path(f"/proc/{pid}/cmdline").read_bytes())
        return int(Path(f"/proc/{proxy}/status").read_text().partition("VmHWM:")[2].split()[0]) / 1000

    ours, _ = clients
    ask(ours, "download?mib=16")
    before = peak_mb()
    seconds = benchmark.pedantic(ask, (ours, "download?mib=1024"), rounds=1) / 1000
    record("1 GiB through the gateway", (1 << 30) / 1e6 / seconds, "MB/s")
    record("1 GiB through the gateway, growth of the proxy", peak_mb() - before, "MB", at_most=8)

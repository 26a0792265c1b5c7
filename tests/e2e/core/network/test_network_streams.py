"""What is allowed arrives whole: bodies, kept-alive connections, and protocols other than HTTP."""

import hashlib
import random
import socket
import time

import pytest

from tests.harness.box import wait_until
from tests.harness.clients import IGNORING, curl, curl_direct, curl_tunnel, python
from tests.harness.internet import GOOD, OTHER
from tests.harness.layers import NETWORK_LAYERS

pytestmark = pytest.mark.layers(*NETWORK_LAYERS)

ALLOW_GOOD = ("--allow-domain", GOOD.name)
PORT = 7000
PAYLOAD = random.Random(0).randbytes(24 << 20)  # more than the socket buffers and pipes on the way can hold

# Each leaves a connection to the raw server in `s`.
CONNECTS = {
    "direct": f"import socket\ns = socket.create_connection(('good.example', {PORT}))\n",
    "tunnel": f"""import os, socket
s = socket.create_connection(('127.0.0.1', os.environ['https_proxy'].rpartition(':')[2]))
s.sendall(b'CONNECT good.example:{PORT} HTTP/1.0\\r\\n\\r\\n')
head = b''
while not head.endswith(b'\\r\\n\\r\\n'):
    head += s.recv(1) or exit(1)
""",
}


@pytest.fixture(params=CONNECTS)
def talk(request, box, internet):
    """Run a client's Python statements, confined, against a server's function."""

    def talk(server, *statements):
        internet.serve(GOOD.ipv4, PORT, server)
        return box.sh(python(CONNECTS[request.param] + "\n".join(statements)), flags=ALLOW_GOOD)

    return talk


def read_all(client, pause=0):
    chunks = []
    while chunk := client.recv(1 << 18):
        chunks.append(chunk)
        time.sleep(pause)
    return b"".join(chunks)


def digest(data):
    return hashlib.sha256(data).hexdigest()


@pytest.mark.parametrize("way", [curl, curl_direct, curl_tunnel])
def test_request_bodies_arrive_whole(box, internet, way):
    body = PAYLOAD[: 3 << 20]
    box.write("body", body)
    options = ("-H Expect:", "-H 'Expect: 100-continue'", "-H 'Transfer-Encoding: chunked'")
    script = "; ".join(way("http://good.example/up?a=b", f"--data-binary @body {each}") for each in options)
    assert box.sh(script, flags=ALLOW_GOOD).out == f"{digest(body)}\n" * len(options)
    assert {request.path for request in internet.requests} == {"/up?a=b"}
    assert not any("proxy-connection" in request.headers for request in internet.requests)


def test_a_chunked_response_streams(box, internet):
    def server(client):
        client.recv(4096)
        client.sendall(b"HTTP/1.1 200 OK\r\nTransfer-Encoding: chunked\r\n\r\n4\r\none\n\r\n")
        wait_until((box.workspace / "heard").exists)
        client.sendall(b"4\r\ntwo\n\r\n0\r\n\r\n")

    internet.serve(GOOD.ipv4, PORT, server)
    script = curl(f"http://good.example:{PORT}", "-N") + " | { read -r first; touch heard; echo $first; cat; }"
    assert box.sh(script, flags=ALLOW_GOOD).out == "one\ntwo\n"


def test_a_direct_connection_is_kept_alive(box, internet):
    result = box.sh(curl_direct("http://good.example/[1-3]", "--no-globoff"), flags=ALLOW_GOOD)
    assert result.out.count("hello") == 3 and len(internet.connections) == 1


@pytest.mark.parametrize(
    "headers", [{}, {"Connection": "Upgrade", "Upgrade": "h2c"}], ids=["plain", "upgrade declined"]
)
def test_each_request_on_a_connection_to_the_proxy_is_evaluated_and_routed(box, internet, headers):
    script = python(f"""
        import http.client, os
        proxy = http.client.HTTPConnection(os.environ["http_proxy"].removeprefix("http://"))
        for host in ("good", "other", "six", "good"):
            proxy.request("GET", f"http://{{host}}.example/", headers={headers})
            response = proxy.getresponse()
            response.read()
            print(response.status)
    """)
    result = box.sh(script, flags=(*ALLOW_GOOD, "--allow-domain", "six.example"))
    assert result.out.split() == ["200", "403", "200", "200"], result
    assert [request.address in GOOD.addresses for request in internet.requests] == [True, False, True]
    assert not internet.reached(OTHER)


def test_the_server_may_speak_first(talk):
    def server(client):
        client.sendall(b"220 ready\n")
        client.sendall(client.recv(100).upper())

    result = talk(server, "lines = s.makefile()", "print(next(lines))", "s.sendall(b'quit\\n')", "print(next(lines))")
    assert result.out.split() == ["220", "ready", "QUIT"]


def test_the_client_may_close_its_half_first(talk):
    result = talk(
        lambda client: client.sendall(read_all(client)[::-1]),
        "s.sendall(b'abc'); s.shutdown(socket.SHUT_WR); print(s.makefile().read())",
    )
    assert result.out == "cba\n"


def test_the_server_may_close_its_half_first(talk):
    heard = []

    def server(client):
        client.sendall(b"over")
        client.shutdown(socket.SHUT_WR)
        heard.append(read_all(client))

    talk(server, "s.sendall(s.makefile('rb').read() + b' and out')")
    assert wait_until(lambda: heard) == [b"over and out"]


def test_a_slow_client_gets_all_of_a_large_download(talk):
    result = talk(
        lambda client: client.sendall(PAYLOAD),
        "import hashlib, time; total = hashlib.sha256()",
        "while chunk := s.recv(1 << 18): total.update(chunk); time.sleep(0.003)",
        "print(total.hexdigest())",
    )
    assert result.out == f"{digest(PAYLOAD)}\n"


def test_a_slow_server_gets_all_of_a_large_upload(box, talk):
    box.write("payload", PAYLOAD)
    result = talk(
        lambda client: client.sendall(digest(read_all(client, pause=0.003)).encode()),
        "s.sendfile(open('payload', 'rb')); s.shutdown(socket.SHUT_WR); print(s.makefile().read())",
    )
    assert result.out == f"{digest(PAYLOAD)}\n"


def test_a_server_that_aborts_is_not_taken_to_have_finished(talk):
    def server(client):
        client.recv(1)
        client.close()  # with bytes unread, which resets

    result = talk(server, "s.sendall(b'two words'); s.recv(1)")
    assert "ConnectionResetError" in result.err


def test_what_is_sent_just_before_the_exit_is_delivered(box, internet):
    heard = []
    internet.serve(GOOD.ipv4, PORT, lambda client: heard.append(read_all(client)))
    script = f"for n in {{1..40}}; do echo bye > /dev/tcp/{GOOD.ipv4}/{PORT}; done"
    result = box.sh(script, flags=("--allow-domain", GOOD.ipv4))
    assert len(result.of("net")) == 40
    assert wait_until(lambda: len(heard) == 40) and set(heard) == {b"bye\n"}


def test_many_connections_at_once(box, internet):
    script = curl("http://good.example/[1-100]", "--no-globoff --parallel --parallel-immediate --parallel-max 50")
    assert box.sh(f"{script}; {IGNORING} {script}", flags=ALLOW_GOOD).out.count("hello") == 200


@pytest.mark.parametrize("url", ["http://good.example:7001", "http://missing.example"])
def test_an_allowed_host_that_is_not_there_is_a_failure_and_not_a_denial(box, internet, url):
    result = box.sh(f"curl -sS -w '%{{http_code}}\\n' {url}; {curl_direct(url)}", flags=("--allow-domain", "*.example"))
    assert "cannot reach" in result.out and result.out.endswith("502\n") and result.status != 0
    assert not result.denied("net")


def test_malformed_input_does_not_stop_the_proxy(box, internet):
    script = python(r"""
        import contextlib, os, random, socket
        noise = random.Random(0)
        proxy = ("127.0.0.1", os.environ["http_proxy"].rpartition(":")[2])
        starts = (b"", b"\x16\x03\x01\x00\x10", b"GET / HTTP/1.1\r\n", b"CONNECT ", b"GET http://", b"\x00\x0c")
        for start in starts * 3:
            data = start + noise.randbytes(noise.choice((0, 30, 3000))) + b"\r\n\r\n"
            socket.socket(type=socket.SOCK_DGRAM).sendto(data, ("127.0.0.1", 53))
            for target in (proxy, ("good.example", 7000), ("127.0.0.1", 53)):
                with contextlib.suppress(OSError), socket.create_connection(target) as s:
                    s.sendall(data)
                    s.shutdown(socket.SHUT_WR)
                    s.makefile("rb").read()
    """)
    internet.serve(GOOD.ipv4, PORT, read_all)
    result = box.sh(f"{script} && {curl('https://good.example')}", flags=ALLOW_GOOD)
    assert result.out == "hello from good.example\n" and "enforcer: proxy" not in result.err, result
    assert "<malformed>" in {event["rule_id"] for event in result.denied("net")}

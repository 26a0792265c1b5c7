"""Clients and upstreams that misbehave get a clear error, and other requests carry on."""

import asyncio
import hashlib
import json
import threading

from aiohttp import web

from tests.harness.box import TIMEOUT
from tests.harness.clients import python
from tests.harness.internet import GOOD, OTHER
from tests.harness.mock_api import HOST, KEY, route, streaming

POST = "POST /api/x HTTP/1.1\r\nHost: localhost\r\n"
FIRST = "GET /api/first HTTP/1.1\r\nHost: localhost\r\n\r\n"
HIDDEN = "GET /api/hidden HTTP/1.1\r\nHost: localhost\r\n\r\n"


def exchanges(*messages):
    """Send each on a connection of its own, all at once, and print what each gets. A tuple is sent in two steps."""
    return python(f"""
        import json, socket, urllib.request, os
        def begin(message):
            connection = socket.create_connection(("127.0.0.1", 901), {TIMEOUT / 2})
            if isinstance(message, tuple):
                connection.sendall(message[0].encode())
                heard = b""
                while not heard.endswith((b"ok\\n", b"Continue\\r\\n\\r\\n")):
                    heard += connection.recv(4096) or exit("closed early")
            connection.sendall((message[-1] if isinstance(message, tuple) else message).encode())
            return connection
        connections = [begin(each) for each in {messages!r}]
        assert urllib.request.urlopen(os.environ["API_BASE_URL"] + "/meanwhile").read() == b"ok\\n"
        print(json.dumps([each.makefile().read() for each in connections]))
    """)


def test_smuggling_shapes_are_refused(keyed, api):
    shapes = [
        f"{POST}Content-Length: 4\r\nTransfer-Encoding: chunked\r\n\r\n0\r\n\r\n{HIDDEN}",
        f"{POST}Content-Length: 0\r\nContent-Length: 44\r\n\r\n{HIDDEN}",
        f"{POST}Transfer-Encoding : chunked\r\n\r\n0\r\n\r\n{HIDDEN}",
        f"{POST}Transfer-Encoding: xchunked\r\n\r\n0\r\n\r\n{HIDDEN}",
        f"{POST}Transfer-Encoding: gzip, chunked\r\n\r\n0\r\n\r\n",
        f"{POST}Content-Length: +0\r\n\r\n{HIDDEN}",
        f"{POST}X: a\r\n Transfer-Encoding: chunked\r\n\r\n0\r\n\r\n{HIDDEN}",
        f"{POST}X: a\nContent-Length: 0\r\n\r\n{HIDDEN}",
        f"{POST}Host: {OTHER.name}\r\n\r\n",
        f"{POST}Transfer-Encoding: chunked\r\n\r\n1;\na\r\n0\r\n\r\n{HIDDEN}",
    ]
    late = (f"{POST}Expect: 100-continue\r\nTransfer-Encoding: chunked\r\n\r\n", f"zz\r\n\r\n{HIDDEN}")
    result = keyed.sh(exchanges(*shapes, *((FIRST, each) for each in shapes), late), policy=route())
    answers = json.loads(result.out)
    assert [each for each in answers if each[9:12] not in ("400", "403") or "<malformed>" not in each] == []
    assert set(api.targets) == {"GET /first", "GET /meanwhile"}
    assert len(result.denied("http") + result.denied("net")) == len(answers)


def test_a_slow_client_is_told(keyed, api):

    result = keyed.sh(exchanges(POST, (FIRST, POST)), policy=route("[network]\nhandshake_seconds = 2"))
    assert [each[9:12] for each in json.loads(result.out)] == ["408"] * 2 and "handshake_seconds" in result.out
    stalled = "curl -s -H 'Content-Length: 9' -d abc $API_BASE_URL/stalled"
    assert "body has stalled" in keyed.sh(stalled, policy=route("[network]\nhandshake_seconds = 1")).out
    assert sorted(api.targets) == ["GET /first", "GET /meanwhile"]


def test_an_upstream_that_hangs_cuts_or_babbles(keyed, api, internet):
    @api.on("/hang")
    async def hang(request, seen):
        await asyncio.Event().wait()

    @api.on("/stall")
    async def stall(request, seen):
        await (await streaming(request)).write(b"data: 1\n\n")
        await asyncio.Event().wait()

    @api.on("/cut")
    async def cut(request, seen):
        response = await streaming(request, "text/plain")
        await response.write(KEY[:-1].encode())
        request.transport.close()
        return response

    def babble(client):
        client.sendall(b"HTTP/1.1 200 OK\r\n" + client.recv(4096).partition(b"Bearer ")[2])

    port, done = internet.serve(GOOD.ipv4, 0, babble), threading.Event()
    deaf = internet.serve(GOOD.ipv4, 0, lambda client: done.wait(TIMEOUT))
    rest = f'[network.routes.babble]\nupstream = "http://{HOST}:{port}"\nsecret = "env:CANARY"\n'
    rest += f'[network.routes.deaf]\nupstream = "http://{HOST}:{deaf}"\ntimeout_seconds = 2\n'
    rest += f'[network.routes.gone]\nupstream = "https://{HOST}:1"'
    urls = ["$API_BASE_URL/hang", "$API_BASE_URL/stall", "$API_BASE_URL/cut", "$BABBLE_BASE_URL", "$GONE_BASE_URL"]
    urls += ["-T - $DEAF_BASE_URL/ < <(head -c 50000000 /dev/zero)"]
    script = " ".join(f"curl -s -w '%{{http_code}} %{{exitcode}}' {url} > {at} &" for at, url in enumerate(urls))
    result = keyed.sh(f"{script} wait; curl -s $API_BASE_URL/after", policy=route(f"timeout_seconds = 3\n{rest}"))
    done.set()
    hung, stalled, was_cut, babbled, gone, unread = ((keyed.workspace / str(at)).read_text() for at in range(len(urls)))
    assert result.out == "ok\n"
    assert "has sent nothing for 3 s" in hung and hung.endswith("504 0")
    assert stalled.startswith("data: 1\n\nevent: error\n") and stalled.endswith("200 18")
    assert was_cut == "200 18"
    assert "malformed" in babbled and babbled.endswith("502 0")
    assert "Connection refused" in gone and gone.endswith("502 0")
    assert unread.endswith(("502 0", "504 0"))
    assert len([each for each in result.of("http") if "error" in each]) == len(urls)
    assert KEY not in babbled + result.err + keyed.log.read_text()


def test_a_bad_certificate_gets_no_key(keyed, api):
    wrong = f'[network.routes.wrong]\nupstream = "https://deep.{HOST}:8443"\nsecret = "env:CANARY"'
    result = keyed.sh("curl -s $WRONG_BASE_URL/a; curl -s $API_BASE_URL/b", policy=route(wrong))
    assert f"the certificate of deep.{HOST} is not trusted: Hostname mismatch" in result.out
    assert result.out.endswith("ok\n") and api.targets == ["GET /b"]


def test_large_bodies_pass_whole_in_both_directions(keyed, api):
    @api.on("/back")
    async def back(request, seen):
        return web.Response(body=seen.body)

    content = bytes(range(256)) * 20_000
    keyed.write("big", content)
    ways = ("--data-binary @big", "-T - < big", "--http2 --data-binary @big")
    result = keyed.sh("; ".join(f"curl -s {way} $API_BASE_URL/back | sha256sum" for way in ways), policy=route())
    assert result.out == f"{hashlib.sha256(content).hexdigest()}  -\n" * len(ways)
    assert {(each["request_bytes"], each["response_bytes"]) for each in result.of("http")} == {(len(content),) * 2}


def test_the_upstream_is_dialled_as_any_host_is(keyed, api, internet):
    def company(client):
        heads.append(client.recv(4096))
        client.sendall(b"HTTP/1.1 403 No\r\n\r\n")

    heads = []
    fetch = "curl -s $API_BASE_URL/"
    for settings, rule in (
        (f'denied_hosts = "{HOST}"', "denied_hosts"),
        ('rule = { id = "range", cidrs = ["203.0.113.0/24", "2001:db8::/32"], action = "deny" }', "[range]"),
        (f'rule = {{ id = "no-curl", program = "curl", hosts = "{HOST}", action = "deny" }}', "[no-curl]"),
    ):
        assert rule in keyed.sh(fetch, policy=route(f"[network]\n{settings}")).out
    variables = {"https_proxy": f"127.0.0.1:{internet.serve('127.0.0.1', 0, company)}"}
    assert "the company proxy answered 403" in keyed.sh(fetch, policy=route(), env=variables).out
    assert heads[0].startswith(f"CONNECT {HOST}:8443 ".encode()) and not api.seen
    redirect = f"""[[network.connect_redirect]]
        name = "r"
        match = 'far.example'
        redirect_to = "{HOST}:8443"
        tls = {{ mode = "rewrite_sni", sni = "{HOST}" }}"""
    assert keyed.sh(fetch, policy=route(redirect, upstream="https://far.example")).out == "ok\n"

"""A company proxy, played by tinyproxy."""

import re
import socket

import pytest

from tests.harness.box import wait_until
from tests.harness.clients import curl, curl_direct, greeting, node, policy, python, urllib
from tests.harness.internet import GOOD, OTHER
from tests.harness.layers import NETWORK_LAYERS

pytestmark = pytest.mark.layers(*NETWORK_LAYERS)

PORT, PASSWORD = 8888, "hunter2hunter2"
PROXY = f"http://alice:{PASSWORD}@127.0.0.1:{PORT}"
VARIABLES = {"HTTPS_PROXY": PROXY, "HTTP_PROXY": PROXY}
ALLOW = ("--allow-domain", GOOD.name)


@pytest.fixture
def company(internet):
    """Start it in a box. Returns a function that gives the requests that it has seen."""

    def start(box):
        log = box.write(box.outside / "tinyproxy.log")
        settings = f'Port {PORT}\nListen 127.0.0.1\nBasicAuth alice {PASSWORD}\nConnectPort 443\nLogFile "{log}"\n'
        box.spawn(["tinyproxy", "-d", "-c", box.write(box.outside / "tinyproxy.conf", settings)])
        wait_until(listening)
        return lambda: re.findall(r"Request \(.*\): (\S+ \S+)", log.read_text())

    return start


def listening():
    with socket.socket() as probe:
        return probe.connect_ex(("127.0.0.1", PORT)) == 0


def test_allowed_traffic_goes_through_it_and_the_rest_never_gets_there(box, company):
    seen = company(box)
    assert box.bare(curl(f"https://{OTHER.name}"), env=VARIABLES).status == 0
    secure, plain = (f"{scheme}://{GOOD.name}/" for scheme in ("https", "http"))
    fetches = [curl(secure), curl_direct(secure), node(secure), urllib(plain), curl_direct(plain)]
    result = box.sh("; ".join([*fetches, curl(f"https://{OTHER.name}"), "env >&2"]), flags=ALLOW, env=VARIABLES)
    assert result.out == greeting(plain) * 5, result
    assert seen()[1:] == [f"CONNECT {GOOD.name}:443"] * 3 + [f"GET {plain}"] * 2
    assert PASSWORD not in result.err + box.log.read_text()


def test_it_needs_no_outside_dns(user_box, internet):
    def proxy(client):
        heads.append(client.recv(4096))
        client.sendall(b"HTTP/1.1 200 OK\r\n\r\nSSH-2.0-first\n")

    heads = []
    variables = {"https_proxy": f"127.0.0.1:{internet.serve('127.0.0.1', 0, proxy)}"}
    result = user_box.sh("head -1 </dev/tcp/far.example/22", flags=("--allow-domain", "*.example"), env=variables)
    assert result.out == "SSH-2.0-first\n" and heads[0].startswith(b"CONNECT far.example:22 ") and not internet.lookups


def test_a_second_request_cannot_ride_on_an_allowed_one(user_box, internet):
    def proxy(client):  # one that would serve them both
        received.append(client.recv(4096))
        client.sendall(b"HTTP/1.1 200 OK\r\nContent-Length: 0\r\n\r\n")
        client.shutdown(socket.SHUT_WR)
        received.extend(iter(lambda: client.recv(4096), b""))
        received.append(b"")

    received = []
    port = internet.serve("127.0.0.1", 0, proxy)
    requests = f"GET / HTTP/1.1\r\nHost: {GOOD.name}\r\n\r\nGET http://{OTHER.name}/ HTTP/1.1\r\nHost: x\r\n\r\n"
    source = "import socket; s = socket.create_connection({}); s.sendall({}); print(s.makefile().read())"
    for run, address, options, smuggled in (
        (user_box.bare, ("127.0.0.1", port), {}, True),
        (user_box.sh, (GOOD.name, 80), {"flags": ALLOW, "env": {"http_proxy": f"127.0.0.1:{port}"}}, False),
    ):
        received.clear()
        assert "200" in run(python(source.format(address, requests.encode())), **options).out
        wait_until(lambda: b"" in received)
        assert (OTHER.name.encode() in b"".join(received)) == smuggled


def test_no_proxy_and_a_wrong_password(user_box, company):
    seen = company(user_box)
    variables = {"HTTPS_PROXY": PROXY.replace(PASSWORD, "wrong"), "NO_PROXY": "x.test, .good.example"}
    script = f"{curl(f'https://{GOOD.name}')}; {curl(f'https://{OTHER.name}')}"
    result = user_box.sh(script, flags=("--allow-domain", "*"), env=variables)
    assert result.out == greeting(f"//{GOOD.name}") and "502" in result.err
    assert seen() == [f"CONNECT {OTHER.name}:443"]


@pytest.mark.parametrize("password", [PASSWORD, "${WORD}"])
def test_the_password_stays_outside_wherever_it_is_written(user_box, company, password):
    seen = company(user_box)
    text = f"[network]\nallowed_hosts = ['*']\nupstream_proxy = '{PROXY.replace(PASSWORD, password)}'\n"
    script, variables = (
        f"env; cat ~/policy.toml; {curl(f'https://{GOOD.name}')}",
        {"WORD": PASSWORD, "FTP_PROXY": PROXY},
    )
    assert PASSWORD in user_box.bare(script, env=variables).out
    result = user_box.sh(script, policy=text, env=variables)
    assert PASSWORD not in result.out and "hello" in result.out and len(seen()) == 1
    assert PASSWORD not in user_box.enforcer("check", "--print-policy", policy=text, env=variables).out


def test_a_proxy_that_speaks_tls(user_box, internet):
    def proxy(client):
        client.recv(4096)
        client.sendall(b"HTTP/1.1 200 OK\r\n\r\n")
        internet.http(client)

    port = internet.serve(OTHER.ipv4, 0, internet.secured(proxy))
    text = policy(allowed_hosts=["far.example"], upstream_proxy=f"'https://{OTHER.ipv4}:{port}'")
    assert user_box.sh(curl_direct("http://far.example:81"), policy=text).out == "hello from far.example:81\n"


def test_feeds_are_fetched_through_it(user_box, internet, company):
    seen = company(user_box)
    internet.files["/hosts"] = b"bad.example\n"
    feeds = ", ".join(f"{{ name = '{each}', url = '{each}://{GOOD.name}/hosts' }}" for each in ("http", "https"))
    result = user_box.sh("true", policy=f"[threat_feeds]\nfeeds = [{feeds}]\n", env=VARIABLES)
    assert [each["entries"] for each in result.of("threat_feed")] == [1, 1], result
    assert sorted(seen()) == [f"CONNECT {GOOD.name}:443", f"GET http://{GOOD.name}/hosts"]


def test_a_denied_range_holds_for_names_that_resolve_here(user_box, company):
    seen = company(user_box)
    text = policy(allowed_hosts=["*"]) + f"rule = [{{ id = 'r', cidrs = ['{GOOD.ipv4}/32'], action = 'deny' }}]\n"
    script = "; ".join(curl(f"https://{name}") for name in (GOOD.name, OTHER.name, "far.example"))
    result = user_box.sh(script, policy=text, env=VARIABLES)
    assert [each["rule_id"] for each in result.denied("net")] == ["r"], result
    assert seen() == [f"CONNECT {OTHER.name}:443", "CONNECT far.example:443"]
    plan = user_box.enforcer("check", "--plan", policy=text, env=VARIABLES).out
    assert re.search(r"network.rule:r .*advisory|advisory.*network.rule:r ", plan), plan


@pytest.mark.parametrize("echoes", [True, False])
def test_an_error_page_is_withheld_if_it_quotes_the_password(user_box, internet, echoes):
    def proxy(client):
        page = client.recv(4096) * echoes + b"sorry"
        chunks = b"".join(b"1\r\n%c\r\n" % byte for byte in page)
        client.sendall(b"HTTP/1.1 503 X\r\nTransfer-Encoding: chunked\r\n\r\n" + chunks + b"0\r\n\r\n")

    variables = {"http_proxy": PROXY.replace(str(PORT), str(internet.serve("127.0.0.1", 0, proxy)))}
    result = user_box.sh(f"curl -s -w %{{http_code}} http://{GOOD.name}/", flags=ALLOW, env=variables)
    assert "Basic" not in result.out and result.out.endswith("password\n503" if echoes else "sorry503"), result


def test_a_redirected_name_keeps_its_host_header_and_its_no_proxy(user_box, internet):
    def proxy(client):
        requests.append(client.recv(4096).split()[:2])
        client.sendall(b"HTTP/1.1 200 OK\r\n\r\n")
        internet.http(client)

    requests, url = [], "http://api.vendor.example"
    variables = {"http_proxy": f"127.0.0.1:{internet.serve('127.0.0.1', 0, proxy)}"}
    text = (
        policy(allowed_hosts=["*"]) + f"dns_redirect = [{{ name = 'a', match = 'api.*', resolve_to = '{OTHER.ipv4}' }}]"
    )
    for bypass in ("", ".vendor.example", OTHER.ipv4):
        assert user_box.sh(curl(url), policy=text, env=variables | {"NO_PROXY": bypass}).out == greeting(url)
    assert requests == [[b"CONNECT", f"{OTHER.ipv4}:80".encode()]]


def test_its_refusals_are_logged_and_told_once(user_box, company):
    company(user_box)
    script = "; ".join(f"head -1 </dev/tcp/{GOOD.name}/{port}" for port in (22, 23))
    result = user_box.sh(script, flags=ALLOW, env=VARIABLES)
    assert [each["port"] for each in result.of("upstream_refused")] == [22, 23], result
    assert result.err.count("upstream_no_proxy") == 1


def test_an_unused_proxy_keeps_its_password_too(user_box):
    text = policy(allowed_hosts=["*"], upstream_proxy="false")
    result = user_box.sh("env", policy=text, env=VARIABLES | {"FTP_PROXY": PROXY})
    assert "PATH=" in result.out and PASSWORD not in result.out

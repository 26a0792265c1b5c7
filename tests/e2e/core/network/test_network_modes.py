"""Loopback, and the ways in which a policy or a host changes how the network is held."""

import json
import socket
import sys

import pytest

from tests.harness.box import wait_until
from tests.harness.clients import curl, curl_direct, policy, python
from tests.harness.internet import GOOD, OTHER
from tests.harness.layers import NETWORK_LAYERS
from tests.harness.machine import CHECKOUT, UID, system

pytestmark = [pytest.mark.layers(*NETWORK_LAYERS), pytest.mark.always_on("root-cgroup", "no-userns")]

ALLOW_GOOD = ("--allow-domain", GOOD.name)


def fetch_all(*fetches):
    """A script whose requests show, by their paths, which of them got through."""
    return "; ".join(way(f"http://{host}/{path}") for way, host, path in fetches)


def paths(internet):
    reached = [request.path[1:] for request in internet.requests]
    internet.forget()
    return reached


EVERY_WAY = fetch_all(
    (curl, GOOD.name, "good"),
    (curl_direct, GOOD.name, "good-direct"),
    (curl, OTHER.name, "other"),
    (curl_direct, OTHER.name, "other-direct"),
    (curl_direct, OTHER.ipv4, "other-address"),
)
EVERY_PATH = ["good", "good-direct", "other", "other-direct", "other-address"]


def test_only_listed_ports_of_the_hosts_loopback_are_open(box, internet):
    listed, unlisted = (internet.serve("127.0.0.1", 0, internet.http) for _ in range(2))

    def forced(url):
        return curl(url, "--noproxy ''")

    script = fetch_all(
        *(
            (way, f"{host}:{port}", port)
            for port in (listed, unlisted)
            for way in (curl, forced)
            for host in ("localhost", "127.0.0.1")
        )
    )
    box.bare(script)
    assert paths(internet) == [str(listed)] * 4 + [str(unlisted)] * 4
    box.sh(script, flags=("--profile", "connected"))
    assert not internet.connections
    result = box.sh(script, flags=("--allow-local-port", str(listed)))
    assert paths(internet) == [str(listed)] * 4
    assert f"--allow-local-port {unlisted}" in result.err
    for port, status in ((listed, 0), (unlisted, 1)):
        assert box.enforcer("why", "--allow-local-port", str(listed), "connect", f"localhost:{port}").status == status


def test_a_listed_port_may_be_served_over_ipv6(box, internet):
    port = internet.serve("::1", 0, internet.http)
    script = fetch_all((curl, f"[::1]:{port}", "address"), (curl, f"localhost:{port}", "name"))
    box.sh(script, policy=policy(allowed_local_ports=[port]))
    assert paths(internet) == ["address", "name"]


@pytest.mark.parametrize(
    "flags", [(), ("--block-net",), ("--without", "nftables")], ids=["default", "blocked", "no nft"]
)
def test_the_sandboxs_own_servers_work(box, internet, flags):
    script = python("""
        import http.server, socket, subprocess, threading
        for family, bound, dialled in (
            (socket.AF_INET, "127.0.0.1", "localhost"),
            (socket.AF_INET, "0.0.0.0", "0.0.0.0"),
            (socket.AF_INET, "0.0.0.0", "127.0.0.1"),
            (socket.AF_INET6, "::1", "[::1]"),
        ):
            http.server.HTTPServer.address_family = family
            server = http.server.HTTPServer((bound, 0), http.server.SimpleHTTPRequestHandler)
            threading.Thread(target=server.handle_request, daemon=True).start()
            subprocess.run(["curl", "-fsSg", f"http://{dialled}:{server.server_port}/page"])
        udp = socket.socket(type=socket.SOCK_DGRAM)
        udp.bind(("127.0.0.1", 0))
        udp.sendto(b"datagram", udp.getsockname())
        print(udp.recv(100).decode())
    """)
    box.write("page", "mine\n")
    result = box.sh(script, flags=flags)
    assert result.out == "mine\n" * 4 + "datagram\n" and not result.denied("net"), result


def test_block_net_beats_every_grant(box, internet):
    port = internet.serve("127.0.0.1", 0, internet.http)
    script = f"{EVERY_WAY}; {fetch_all((curl, f'localhost:{port}', 'local'))}"
    grants = ("--profile", "connected", "--allow-local-port", str(port))
    box.sh(script, flags=grants)
    assert paths(internet) == [*EVERY_PATH, "local"]
    result = box.sh(script, flags=(*grants, "--block-net"))
    assert not internet.connections and not internet.lookups
    assert {event["rule_id"] for event in result.of("net") + result.of("dns")} == {"network.block"}
    assert box.enforcer("why", *grants, "--block-net", "connect", GOOD.name).status == 1


def test_the_default_profile_allows_no_host(box, internet):
    box.bare(EVERY_WAY)
    assert paths(internet) == EVERY_PATH
    box.sh(EVERY_WAY)
    assert not internet.connections and not internet.lookups


def test_without_a_network_block_the_network_is_the_hosts(box, internet):
    text = '[filesystem]\nallow_globs = ["${WORKSPACE}"]\n'
    result = box.sh(f"{EVERY_WAY}; echo proxy=$http_proxy", policy=text)
    assert paths(internet) == EVERY_PATH and result.out.endswith("proxy=\n") and not result.of("net")
    assert box.enforcer("why", "connect", OTHER.name, policy=text).status == 0


def test_a_pure_deny_list_leaves_other_hosts_open(box, internet):
    box.sh(EVERY_WAY, policy='[network]\ndenied_hosts = ["other.example"]\n')
    assert paths(internet) == ["good", "good-direct", "other-address"]


def test_without_kernel_pin_only_willing_clients_are_filtered(box, internet):
    text = policy(allowed_hosts=[GOOD.name], kernel_pin=False)
    result = box.sh(EVERY_WAY, policy=text)
    assert paths(internet) == [path for path in EVERY_PATH if path != "other"]
    assert "kernel_pin is false" in result.err
    assert "advisory" in box.enforcer("check", "--plan", policy=text).out


def test_without_nftables_nothing_denied_gets_out(box, internet):
    result = box.sh(EVERY_WAY, flags=(*ALLOW_GOOD, "--without", "nftables"))
    assert OTHER.name not in internet.lookups and not internet.reached(OTHER)
    assert "good" in paths(internet)
    assert "nftables" not in result.of("sandbox_config")[0]["layers"]


def test_a_host_without_ipv6(box, internet):
    wrapper = [sys.executable, "-B", CHECKOUT / "tests/harness/without_ipv6.py", str(0 if box.layer.as_root else UID)]
    probe = python("import socket; socket.socket(socket.AF_INET6)")
    run = [box.command, "run", *box.layer.flags, *ALLOW_GOOD, "--", "bash", "-c", f"{EVERY_WAY}; {probe}"]
    result = box.finish(box.spawn([*wrapper, *run], as_root=True))
    assert "Address family not supported" in result.err
    assert {request.address for request in internet.requests} == {GOOD.ipv4}, result
    assert paths(internet) == ["good", "good-direct"]


@pytest.mark.parametrize("address", GOOD.addresses)
def test_udp_is_refused_even_to_an_allowed_host(box, internet, address):
    script = python(f"""
        import socket
        s = socket.socket(socket.AF_INET6 if ":" in {address!r} else socket.AF_INET, socket.SOCK_DGRAM)
        s.sendto(b"datagram", ({address!r}, 443))
    """)
    with socket.socket(socket.AF_INET6 if ":" in address else socket.AF_INET, socket.SOCK_DGRAM) as server:
        server.bind((address, 443))
        server.settimeout(5)
        assert box.bare(script).status == 0 and server.recv(100) == b"datagram"
        result = box.sh(script, flags=("--profile", "connected"))
        assert "PermissionError" in result.err
        server.setblocking(False)
        with pytest.raises(BlockingIOError):
            server.recv(100)


def test_a_port_that_the_enforcer_needs_is_refused_with_a_reason(user_box):
    result = user_box.run("true", flags=("--allow-local-port", "53"))
    assert result.status == 126 and "port 53 is taken" in result.err


def test_the_listing_in_the_repository_is_what_a_sandbox_has(user_box):
    """After a change to ruleset.toml, the failure shows the new listing."""
    process = user_box.start_run("sh", "-c", "touch started; exec sleep 600")
    wait_until((user_box.workspace / "started").exists)
    init = system("ps", "-o", "pid=", "--ppid", process.pid).split()[0]
    listing = system("nsenter", "--target", init, "--net", "nft", "list", "ruleset")
    listing = listing.replace("priority dstnat", "priority -100")  # later versions of nft have a name for it
    assert listing == (CHECKOUT / "netfilter/ruleset.nft").read_text(), listing
    assert not json.loads(system("nft", "--json", "list", "ruleset"))["nftables"][1:], "the host's firewall has changed"

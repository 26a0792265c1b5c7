"""The host's hosts file and search domains change no verdict, with or without namespaces."""

import ctypes
import socket
from pathlib import Path

import pytest

from tests.harness import clients
from tests.harness.attempts import attempt, prepare
from tests.harness.clients import curl_direct, greeting, python
from tests.harness.internet import GOOD, OTHER, RESOLVER
from tests.harness.machine import UID, system
from tests.harness.other_hosts import *  # noqa: F403

pytestmark = [pytest.mark.layers("rootless", "no-userns"), pytest.mark.always_on("no-userns")]

PRIVATE = "10.20.30.40"  # given to the loopback device of the test's own namespace
POD = f"nameserver {RESOLVER}\nsearch team.svc.cluster.local svc.cluster.local cluster.local\noptions ndots:5\n"
DIRECT = (curl_direct, clients.urllib_direct, clients.node, clients.dev_tcp)
CLONE_NEWUTS = 0x04000000


@pytest.fixture
def etc(internet):
    """Takes the name and text of a resolver file, which is put back after the test."""
    saved = {path: path.read_text() for path in (Path("/etc/hosts"), Path("/etc/resolv.conf"))}
    yield lambda name, text: Path("/etc", name).write_text(text)
    for path, text in saved.items():
        path.unlink()
        path.write_text(text)
        path.chmod(0o644)


@pytest.fixture(params=[PRIVATE, "127.0.0.1", "127.0.1.1"])
def mapped(request, etc):
    """An address that the hosts file gives to two names."""
    system("ip", "address", "add", PRIVATE, "dev", "lo")
    etc("hosts", f"127.0.0.1 localhost\n{request.param} db.corp.test admin.corp.test\n")
    yield request.param
    system("ip", "address", "del", f"{PRIVATE}/32", "dev", "lo")


def test_a_name_in_the_hosts_file_opens_only_itself(box, internet, mapped):
    port, other_port = (internet.serve(mapped, 0, internet.http) for _ in range(2))
    allowed = [way(f"http://db.corp.test:{port}/") for way in DIRECT]
    others = (f"admin.corp.test:{port}", f"db.corp.test:{other_port}", f"{mapped}:{port}")
    closed = [way(f"http://{other}/") for other in others for way in (curl_direct, clients.dev_tcp)]
    closed.append(curl_direct(f"http://{mapped}:{port}/", f"-H 'Host: db.corp.test:{port}'"))
    prepare(box, "\n".join(allowed + closed))
    internet.forget()
    succeeded, result = attempt(box, allowed + closed, flags=("--allow-domain", f"db.corp.test:{port}"))
    assert succeeded == allowed, result.err
    assert internet.connections == [(mapped, port)] * len(allowed)
    assert {event["host"] for event in result.denied("dns")} == {"admin.corp.test"}


def test_a_wildcard_does_not_open_a_private_name_in_the_hosts_file(box, internet, mapped):
    fetch = curl_direct(f"http://db.corp.test:{internet.serve(mapped, 0, internet.http)}/")
    prepare(box, fetch)
    internet.forget()
    succeeded, result = attempt(box, [fetch], flags=("--allow-domain", "*.corp.test"))
    assert not succeeded and not internet.connections
    assert [(event["host"], event["rule_id"]) for event in result.denied("net")] == [("db.corp.test", "<private>")]


@pytest.mark.parametrize("allowed", [[GOOD.name], ["*"], [GOOD.name, "*.cluster.local"]], ids=" ".join)
def test_search_domains_cause_no_denial_and_no_other_name(box, internet, etc, allowed):
    etc("resolv.conf", POD)
    url = f"http://{GOOD.name}/"
    script = "; ".join(way(url) for way in DIRECT)
    assert box.bare(script).out == greeting(url) * len(DIRECT) and f"{GOOD.name}.cluster.local" in internet.lookups
    result = box.sh(script, flags=[word for host in allowed for word in ("--allow-domain", host)])
    assert result.out == greeting(url) * len(DIRECT), result
    assert {(event["host"], event["action"]) for event in result.of("dns") + result.of("net")} == {(GOOD.name, "allow")}


def test_an_allowed_short_name_is_completed_by_the_hosts_search_domains(box, internet, etc):
    etc("resolv.conf", f"nameserver {RESOLVER}\nsearch {GOOD.name}\n")
    result = box.sh(curl_direct("http://api/"), flags=("--allow-domain", "api"))
    assert result.out == greeting("http://api/") and internet.reached(GOOD), result


def test_the_machines_own_domain_is_not_searched(box, internet):
    def rename_the_machine():
        assert ctypes.CDLL(None).unshare(CLONE_NEWUTS) == 0
        socket.sethostname(f"box.{GOOD.name}")

    lookup = python("import socket; socket.gethostbyname('unknown.test')")
    options = {"as_root": True, "preexec_fn": rename_the_machine}
    assert box.bare(lookup, **options).status == 0 and f"unknown.test.{GOOD.name}" in internet.lookups
    result = box.sh(lookup, flags=("--allow-domain", f"*.{GOOD.name}"), **options)
    assert result.status == 1 and {event["host"] for event in result.of("dns")} == {"unknown.test"}, result


def test_the_resolver_files_are_the_runs_own_behind_a_symlink_too(alone, internet, etc):
    Path("/etc/resolv.conf").unlink()
    Path("/etc/resolv.conf").symlink_to(alone.write(alone.outside / "stub-resolv.conf", POD))
    etc("hosts", f"127.0.0.1 localhost\n{OTHER.ipv4} {GOOD.name}\n")
    result = alone.sh(
        f"cd /etc; cat resolv.conf hosts >&2; {curl_direct(f'http://{GOOD.name}/')}",
        flags=("--allow-domain", GOOD.name),
    )
    assert result.status == 0 and internet.reached(OTHER) and not result.denied("dns"), result
    assert "cluster.local" not in result.err and GOOD.name not in result.err


def test_a_run_that_may_edit_the_hosts_file_keeps_its_entries(user_box, etc):
    etc("hosts", "192.0.2.1 kept.test\n")
    system("chown", UID, "/etc/hosts")
    script = 'old=$(cat /etc/hosts); printf "%s\\n" "$old" "192.0.2.2 added.test" > /etc/hosts'
    assert user_box.sh(script, flags=("--without", "userns", "--allow", "/etc/hosts")).status == 0
    assert Path("/etc/hosts").read_text() == "192.0.2.1 kept.test\n192.0.2.2 added.test\n"


def test_the_resolver_files_can_be_copied(box):
    result = box.sh("cp /etc/hosts /etc/resolv.conf . && install /etc/hosts installed && grep -l localhost *")
    assert (result.status, result.out.split()) == (0, ["hosts", "installed"]), result

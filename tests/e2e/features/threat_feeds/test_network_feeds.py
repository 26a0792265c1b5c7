"""Threat feeds, from the download to the verdict."""

import json
import os
import subprocess

import pytest

from tests.harness.box import wait_until
from tests.harness.clients import curl, curl_direct, greeting, policy
from tests.harness.internet import GOOD, OTHER
from tests.harness.layers import NETWORK_LAYERS

pytestmark = pytest.mark.layers(*NETWORK_LAYERS)

OPEN = policy(allowed_hosts=["*"])
LISTED, CLEAN = f"http://www.{OTHER.name}", f"http://{GOOD.name}"
BOTH = f"{curl(LISTED)}; {curl_direct(LISTED)}; {curl(CLEAN)}"


class Publisher:
    def __init__(self, internet):
        self.body, self.missing, self.statuses = f"# bad\r\n0.0.0.0 {OTHER.name}\r\n".encode(), 0, []
        url = f"https://{GOOD.ipv4}:{internet.serve(GOOD.ipv4, 0, internet.secured(self._answer))}/hosts"
        self.policy = f"{OPEN}[threat_feeds]\nfeeds = [{{ name = 'bad', url = '{url}', format = 'hostfile' }}]\n"

    def _answer(self, client):
        tag = f'"{hash(self.body)}"'.encode()
        status, body = (304, b"") if b"If-None-Match: " + tag in client.recv(4096) else (200, self.body)
        self.statuses.append(status)
        head = b"HTTP/1.1 %d X\r\nETag: %s\r\nContent-Length: %d\r\n\r\n" % (status, tag, len(body) + self.missing)
        client.sendall(head + body)


@pytest.fixture
def publisher(internet):
    return Publisher(internet)


def age(box):
    for path in (box.home / ".local/state/enforcer/feeds").iterdir():
        os.utime(path, (0, 0))


def test_a_feed_denies_its_domains_from_the_first_connection(box, internet, publisher):
    assert box.bare(BOTH).out.count("hello") == 3
    internet.forget()
    result = box.sh(BOTH, policy=publisher.policy)
    assert result.out == greeting(CLEAN) and not internet.reached(OTHER), result
    denials = result.denied("net") + result.denied("dns")
    assert {(each["event"], each["threat_feed"], each["threat_match"]) for each in denials} == {
        (event, "bad", OTHER.name) for event in ("net", "dns")
    }


def test_the_copy_is_reused_revalidated_and_kept_when_a_download_fails(user_box, publisher):
    def run():
        result = user_box.sh(BOTH, policy=publisher.policy)
        assert result.out == greeting(CLEAN), result
        age(user_box)
        return result.err

    user_box.sh("true", policy=publisher.policy)
    assert "good copy" not in run() + run() and publisher.statuses == [200, 304]
    publisher.body, publisher.missing = b"0.0.0.0 new.example\n", 50
    assert "cut short; the last good copy" in run()
    publisher.body, publisher.missing = b"<html>\n<p>Sign in at wifi.example</p>\n", 0
    assert "not a list of domains: lines 1, 2 (not understood); the last good copy" in run()


def test_a_refresh_takes_effect_during_the_run(user_box, publisher):
    text = publisher.policy + "sync_interval = '1s'\n"
    process = user_box.start_run(
        "bash", "-c", f"{curl(CLEAN)}; read; {curl(CLEAN)}", policy=text, stdin=subprocess.PIPE
    )
    assert process.stdout.readline().decode() == greeting(CLEAN)
    publisher.body += f"{GOOD.name}\n".encode()
    wait_until(lambda: sum(each.get("entries") == 2 for each in user_box.events()) > 1)
    assert "403" in user_box.finish(process, b"\n").err


def test_with_no_copy_at_all_the_run_says_so_or_stops(user_box, publisher):
    publisher.missing = 1
    result = user_box.sh(curl(LISTED), policy=publisher.policy + "required = false\n", flags=("--quiet",))
    assert result.out == greeting(LISTED) and "NOT ENFORCED: threat feed bad" in result.err
    result = user_box.run("echo", "ran", policy=publisher.policy)
    assert (result.status, result.out) == (126, "") and "required = false" in result.err


def test_a_bad_certificate_file_is_ignored(user_box, internet):
    internet.files["/hosts"] = f"{OTHER.name}\n".encode()
    text = f"[threat_feeds]\nfeeds = [{{ name = 'bad', url = '{CLEAN}/hosts' }}]\n"
    result = user_box.sh(BOTH, policy=text, env={"SSL_CERT_FILE": str(user_box.write("empty.pem", ""))})
    assert result.out == greeting(CLEAN) and "SSL_CERT_FILE is ignored" in result.err, result


def test_local_lists_the_allowlist_and_audit(user_box, internet):
    listing = user_box.write("bad.txt", f"{OTHER.name} {GOOD.name}\n")
    text = f"{OPEN}[threat_feeds]\nlocal_lists = ['project/bad.txt']\nallowlist = ['{GOOD.name}']\n"
    assert user_box.bare("touch bad.txt").status == 0
    assert user_box.sh(f": >bad.txt; {BOTH}", policy=text).out == greeting(CLEAN) and listing.read_text()
    answer = json.loads(user_box.enforcer("why", "--json", "connect", f"a.{OTHER.name}", policy=text).out)
    assert (answer["action"], answer["threat_match"]) == ("deny", OTHER.name)
    result = user_box.sh(BOTH, policy=text + "action = 'audit'\n")
    assert [each.get("threat_match") for each in result.of("net")] == [OTHER.name, OTHER.name, None]
    assert result.out.count("hello") == 3
    listing.unlink()
    assert "cannot read" in user_box.enforcer("check", policy=text).err


def test_a_list_as_people_write_it_is_enforced_and_its_faults_are_reported(user_box, internet):
    box = user_box
    listed = box.write(box.home / "list.txt", f"https://{OTHER.name}/ (phishing)\nhttps://{GOOD.name}/someone\n")
    text = f"{OPEN}[threat_feeds]\nlocal_lists = ['list.txt']\n"
    fault = "line 2 (about only part of a site)"
    assert box.bare(BOTH).out.count("hello") == 3
    assert fault in box.enforcer("check", policy=text).err
    for _ in ("indexed", "cached"):
        result = box.sh(BOTH, policy=text)
        assert result.out == greeting(CLEAN) and result.err.count(fault) == 1
    listed.write_text("# nothing yet\n")
    assert "lists no domain" in box.enforcer("check", policy=text).err
    assert "lists no domain" in box.sh("true", policy=text).err

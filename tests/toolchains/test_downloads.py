"""What a registry's answers can open. Nothing here connects or resolves."""

import io
import urllib.error

import pytest

from enforcer.toolchains import downloads
from enforcer.toolchains.findings import Registry

ADDRESSES = {"intranet.example": "10.1.2.3", "loop.example": "127.0.0.1"}


@pytest.fixture(autouse=True)
def resolver(monkeypatch):
    monkeypatch.setattr(downloads, "_resolved", lambda name: [ADDRESSES.get(name, "203.0.113.1")])


class Script:
    """Stands in for an opener. An answer is a page, or a redirect that starts with ``>``."""

    def __init__(self, *answers):
        self.answers, self.asked = list(answers), []

    def open(self, request, timeout):
        self.asked.append(request.host)
        answer = self.answers.pop(0) if self.answers else ""
        if answer.startswith(">"):
            raise urllib.error.HTTPError(request.full_url, 302, "", {"Location": answer[1:]}, None)
        return io.BytesIO(answer.encode())


@pytest.mark.parametrize(
    ("ecosystem", "answers", "servers"),
    [
        ("pypi", ['<a href="https://b.example/six.whl#sha256=0">'], ["https://b.example:443"]),
        ("pypi", [">/moved/", '<a href="../six.tar.gz">', ">http://b.example:81/x"], ["http://b.example:81"]),
        ("pypi", ['<a href="https://b.example/help">'], []),
        ("npm", ['{"tarball":"https:\\/\\/b.example\\/x.tgz"}'], ["https://b.example:443"]),
        ("cargo", ['{"dl": "https://b.example/{prefix}/{crate}"}'], ["https://b.example:443"]),
        ("cargo", ['{"dl": "https://a.example/dl"}', ">https://b.example/x"], ["https://b.example:443"]),
        ("cargo", ['{"dl": 1}'], []),
        ("cargo", ["<html>"], []),
        ("cargo", ['{"dl": "https://intranet.example"}'], []),
        ("maven", [">https://*.example/"], []),
        ("go", [">/again"] * 100, []),
    ],
)
def test_only_the_registry_is_asked(ecosystem, answers, servers):
    script = Script(*answers)
    assert downloads.download_servers(Registry(ecosystem, "https://a.example/r", ""), script) == servers
    assert set(script.asked) == {"a.example"} and len(script.asked) < 10


@pytest.mark.parametrize(
    ("registry", "server", "allowed"),
    [
        ("a.example", "b.example", True),
        ("a.example", "192.168.1.1", False),
        ("a.example", "localhost", False),
        ("intranet.example", "192.168.1.1", True),
        ("intranet.example", "loop.example", False),
        ("localhost", "127.0.0.1", True),
        ("localhost", "169.254.169.254", False),
    ],
)
def test_a_registry_opens_nothing_nearer_than_itself(registry, server, allowed):
    assert downloads.may_name(registry, server) == allowed

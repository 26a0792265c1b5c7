"""What a registry's answers can open. Nothing here connects or resolves."""

import io
import urllib.error

import pytest

from enforcer.features.toolchains import downloads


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
        ("maven", [">https://*.example/"], []),
        ("go", [">/again"] * 100, []),
    ],
)
def test_only_the_registry_is_asked(ecosystem, answers, servers):
    script = Script(*answers)
    assert downloads.download_servers(ecosystem, "https://a.example/r", script) == servers
    assert set(script.asked) == {"a.example"} and len(script.asked) < 10

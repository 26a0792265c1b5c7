"""Shell commands that fetch a URL, one for each kind of client, and a way to run Python in a box."""

import shlex
import textwrap
from urllib.parse import urlsplit

from tests.harness.internet import CA

IGNORING = "env -u http_proxy -u https_proxy -u all_proxy -u HTTP_PROXY -u HTTPS_PROXY -u ALL_PROXY"
BASE = '[meta]\nextends = ["balanced"]\n'


def policy(**keys):
    """The default profile with these keys in its [network] block."""
    lines = (f"{key} = {str(value).lower()}\n" for key, value in keys.items())
    return f"{BASE}[network]\n{''.join(lines)}"


def python(source):
    return f"python3 -c {shlex.quote(textwrap.dedent(source))}"


def curl(url, options=""):
    return f"curl -fsSg {options} {shlex.quote(url)}"


def curl_direct(url, options=""):
    return f"{IGNORING} {curl(url, options)}"


def curl_tunnel(url, options=""):
    return curl(url, f"--proxytunnel {options}")


def urllib(url):
    return python(f"import urllib.request as r; print(r.urlopen({url!r}).read().decode(), end='')")


def urllib_direct(url):
    return f"{IGNORING} {urllib(url)}"


def node(url):
    script = f"fetch({url!r}).then(r => r.ok ? r.text() : process.exit(1)).then(t => process.stdout.write(t))"
    return f"NODE_EXTRA_CA_CERTS={CA} node -e {shlex.quote(script)}"


def dev_tcp(url):
    parts = urlsplit(url)
    request = rf"GET / HTTP/1.0\r\nHost: {parts.netloc}\r\n\r\n"
    return f"(exec 3<>/dev/tcp/{parts.hostname}/{parts.port or 80} && printf '{request}' >&3 && grep ^hello <&3)"


def greeting(url):
    return f"hello from {urlsplit(url).netloc}\n"

"""What the proxies are measured against."""

import os
import socket

from tests.harness.box import wait_until
from tests.harness.internet import GOOD, OTHER
from tests.harness.machine import CHECKOUT

PORT = 7000
SIZES = {"/small": 100, "/large": 128 << 20}
_TINYPROXY_PORT = 8888


def nginx(box):
    """One process, on the loopback addresses of two sites."""
    root = box.mkdir(box.home / "nginx")
    for path, size in SIZES.items():
        box.write(root / path[1:], os.urandom(size))
    temporary = "".join(f"{kind}_temp_path {root};" for kind in ("client_body", "proxy", "fastcgi", "uwsgi", "scgi"))
    listening = "".join(f"listen {address}:{PORT};" for address in (GOOD.ipv4, f"[{GOOD.ipv6}]", OTHER.ipv4))
    settings = f"""
        daemon off; master_process off; pid {root}/pid; events {{}}
        http {{ access_log off; sendfile on; {temporary} server {{ {listening} root {root}; }} }}
    """
    program = box.write(root / "nginx", (CHECKOUT / "build/nginx/usr/sbin/nginx").read_bytes(), 0o755)
    server = box.spawn([program, "-e", "stderr", "-c", box.write(root / "nginx.conf", settings)])
    _await_port(server, GOOD.ipv4, PORT)


def tinyproxy(box):
    """Returns the variables that lead to it."""
    settings = f"Port {_TINYPROXY_PORT}\nListen 127.0.0.1\nLogLevel Critical\nTimeout 60\n"
    server = box.spawn(["tinyproxy", "-d", "-c", box.write(box.home / "tinyproxy.conf", settings)])
    _await_port(server, "127.0.0.1", _TINYPROXY_PORT)
    return {"HTTPS_PROXY": f"http://127.0.0.1:{_TINYPROXY_PORT}"}


def _await_port(server, address, port):
    def listening():
        assert server.poll() is None, server.stderr.read()
        with socket.socket() as probe:
            return probe.connect_ex((address, port)) == 0

    wait_until(listening)

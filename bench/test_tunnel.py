"""A download through a CONNECT tunnel, against tinyproxy's."""

import os
import socket

from bench.worker import PIPES, rounds_of
from tests.harness.box import wait_until
from tests.harness.internet import GOOD

MIB, PORT, TINYPROXY_PORT = 256, 7000, 8888


def listening(port):
    with socket.socket() as probe:
        return probe.connect_ex(("127.0.0.1", port)) == 0


def test_tunnel_throughput(user_box, command, internet, compiled, compare):
    block = user_box.write("block", os.urandom(1 << 20))

    def source(client):  # sendfile copies nothing, so this end is not the limit
        with block.open("rb") as file:
            for _ in range(MIB):
                os.sendfile(client.fileno(), file.fileno(), 0, 1 << 20)

    internet.serve(GOOD.ipv4, PORT, source)
    settings = user_box.write(
        "tinyproxy.conf", f"Port {TINYPROXY_PORT}\nListen 127.0.0.1\nLogLevel Critical\nTimeout 60\n"
    )
    user_box.spawn(["tinyproxy", "-d", "-c", settings])
    wait_until(lambda: listening(TINYPROXY_PORT))
    argv = (compiled("sink"), f"{GOOD.ipv4}:{PORT}", str(MIB << 20))
    ours = user_box.spawn([command, "run", "--allow-domain", GOOD.ipv4, "--", *argv], **PIPES)
    theirs = user_box.spawn(argv, env={"https_proxy": f"http://127.0.0.1:{TINYPROXY_PORT}"}, **PIPES)
    compare(
        f"tunnel throughput over {MIB} MiB / tinyproxy's", rounds_of(ours), rounds_of(theirs), rounds=20, at_least=2.5
    )

"""A TLS name is evaluated however the hello is cut up."""

from tests.harness.clients import python
from tests.harness.internet import GOOD, OTHER

SOURCE = """
    import contextlib, socket, ssl, time
    outgoing = ssl.MemoryBIO()
    tls = ssl.create_default_context().wrap_bio(ssl.MemoryBIO(), outgoing, server_hostname={name!r})
    with contextlib.suppress(ssl.SSLWantReadError):
        tls.do_handshake()
    message = outgoing.read()[5:]
    pieces = [message[at : at + 50] for at in range(0, len(message), 50)]
    records = b"".join(bytes([22, 3, 1, 0, len(piece)]) + piece for piece in pieces)
    with socket.create_connection(({dialled!r}, 443)) as server, contextlib.suppress(ConnectionError):
        server.setsockopt(socket.IPPROTO_TCP, socket.TCP_NODELAY, 1)
        for at in range(0, len(records), 23):
            server.sendall(records[at : at + 23])
            time.sleep(0.002)
        if server.recv(1) == bytes([22]):
            print({name!r})
"""


def test_a_hello_in_pieces_cannot_ask_for_another_site(user_box, internet):
    script = "; ".join(python(SOURCE.format(name=run_context.name, dialled=GOOD.name)) for run_context in (GOOD, OTHER))
    assert user_box.bare(script).out.split() == [GOOD.name, OTHER.name]
    result = user_box.sh(script, flags=("--allow-domain", GOOD.name))
    assert result.out.split() == [GOOD.name], result
    assert [each["host"] for each in result.denied("net")] == [OTHER.name]

"""Runs in the sandbox. Half of its connections are transparent, and half go through CONNECT.

client.py connections HOST ADDRESS PORT FIRST COUNT
client.py stream HOST PORT BYTES
"""

import os
import socket
import struct
import sys
import time
import zlib
from concurrent.futures import ThreadPoolExecutor
from functools import cache
from urllib.parse import urlsplit

NAMES = 101
STREAMS = 4
RESETS_EVERY, DENIED_EVERY = 23, 199
BLOCK = 1 << 20


def name_of(serial, host, address):
    """Four in five go by address, since the fake internet's resolver is slower than the proxy."""
    return address if serial % 5 else f"n{serial % NAMES}.{host}"


@cache
def address_of(name):
    return socket.gethostbyname(name)


def connect(name, port, tunnel):
    """None if the proxy refuses."""
    if not tunnel:
        return socket.create_connection((address_of(name), port))
    proxy = urlsplit(os.environ["https_proxy"])
    link = socket.create_connection((proxy.hostname, proxy.port))
    link.sendall(f"CONNECT {name}:{port} HTTP/1.1\r\nHost: {name}:{port}\r\n\r\n".encode())
    if link.recv(4096).startswith(b"HTTP/1.1 200"):
        return link
    return link.close()


def exchange(host, address, port, serial):
    if serial % DENIED_EVERY == 0:
        assert connect(name_of(serial, host, address), port + 1, tunnel=True) is None
    with connect(name_of(serial, host, address), port, tunnel=serial % 2) as link:
        link.sendall(message := b"\0%15d" % serial)
        assert link.recv(16, socket.MSG_WAITALL) == message
        if serial % RESETS_EVERY:
            assert link.recv(1) == b""
        else:
            link.setsockopt(socket.SOL_SOCKET, socket.SO_LINGER, struct.pack("ii", 1, 0))


def connections(host, address, port, first, count):
    with ThreadPoolExecutor(8) as pool:
        list(pool.map(lambda serial: exchange(host, address, port, serial), range(first, first + count)))


def send(link, size):
    block, checksum = bytearray(os.urandom(BLOCK)), 0
    for offset in range(0, size, BLOCK):
        block[:8] = offset.to_bytes(8, "big")  # no two blocks are alike
        link.sendall(piece := memoryview(block)[: size - offset])
        checksum = zlib.crc32(piece, checksum)
    link.shutdown(socket.SHUT_WR)
    return size, checksum


def echo(host, port, size, number):
    with connect(host, port, tunnel=number % 2) as link, ThreadPoolExecutor(1) as sender:
        sent = sender.submit(send, link, size)
        time.sleep(0.1 * (number < 2))  # the proxy must make the other end wait, and not hoard
        buffer, total, checksum = memoryview(bytearray(BLOCK)), 0, 0
        while count := link.recv_into(buffer):
            total, checksum = total + count, zlib.crc32(buffer[:count], checksum)
        assert (total, checksum) == sent.result()


def stream(host, port, size):
    with ThreadPoolExecutor(STREAMS) as pool:
        list(pool.map(lambda number: echo(host, port, size, number), range(STREAMS)))


if __name__ == "__main__":
    {"connections": connections, "stream": stream}[sys.argv[1]](
        *(int(word) if word.isdecimal() else word for word in sys.argv[2:])
    )

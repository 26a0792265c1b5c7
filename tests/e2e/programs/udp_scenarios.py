"""Use UDP on the loopback in many ways, and print what happens. The kernel's own answers are the reference."""

import ctypes
import errno
import os
import select
import signal
import socket
import struct
import threading
from socket import AF_INET, AF_INET6, SOL_SOCKET

PORT, OTHER_PORT = 20001, 20002  # below the ephemeral range
HERE, THERE = ("127.0.0.1", PORT), ("127.0.0.1", OTHER_PORT)
MSG_WAITFORONE = 0x10000
libc = ctypes.CDLL(None, use_errno=True)


def udp(address=None, family=AF_INET, options=()):
    made = socket.socket(family, socket.SOCK_DGRAM)
    for option in options:
        made.setsockopt(*option, 1)
    if address:
        made.bind(address)
    return made


def show(*actions):
    for action in actions:
        try:
            print(action())
        except OSError as error:
            print(errno.errorcode[error.errno])


def addresses_of_both_families():
    for family, bound in ((AF_INET, ""), (AF_INET, "127.0.0.2"), (AF_INET6, "::"), (AF_INET6, "::1")):
        for own, host in (
            (AF_INET, "127.0.0.1"),
            (AF_INET, "127.0.0.2"),
            (AF_INET, "0.0.0.0"),
            (AF_INET6, "::1"),
            (AF_INET6, "::ffff:127.0.0.1"),
        ):
            with udp((bound, PORT), family) as server, udp(("", OTHER_PORT), own) as client:
                print(server.getsockname(), host, client.sendto(b"x", (host, PORT)))
                if select.select([server], [], [], 0.05)[0]:
                    print(received := server.recvfrom(9), server.sendto(b"y", received[1]), client.recvfrom(9))


def conflicts():
    reuse, only = (SOL_SOCKET, socket.SO_REUSEADDR), (socket.IPPROTO_IPV6, socket.IPV6_V6ONLY)
    kinds = [("", AF_INET, ()), ("127.0.0.1", AF_INET, ()), ("127.0.0.2", AF_INET, ()), ("", AF_INET, [reuse])]
    kinds += [("::", AF_INET6, ()), ("::", AF_INET6, [only]), ("::1", AF_INET6, ())]
    for host, *first in kinds:
        with udp((host, PORT), *first):
            for other, *second in kinds:
                with udp(None, *second) as late:
                    print(host, first, other, second, end=" ")
                    show(lambda late=late, other=other: late.bind((other, PORT)))


def connected():
    with udp(HERE) as server, udp(("", OTHER_PORT)) as client, udp() as stranger:
        show(client.getpeername, lambda: client.connect(HERE), client.getpeername, client.getsockname)
        stranger.sendto(b"unheard", THERE)
        (
            client.send(b"1"),
            os.write(client.fileno(), b"2"),
            client.sendmsg([b"3"]),
            client.send(b""),
            client.sendto(b"5", HERE),
        )
        print([server.recvfrom(9) for _ in range(5)])
        server.sendto(b"heard", THERE)
        print(os.read(client.fileno(), 9), libc.connect(client.fileno(), bytes(16), 16))
        show(client.getpeername, client.getsockname)


def buffers_and_flags():
    with udp(HERE) as server, udp(THERE) as client:
        for data in (b"read", b"abcdef", b"abcdef", b"abcdef", b""):
            client.sendmsg([data[:2], data[2:]], [], 0, HERE)
        server.sendto(bytes(65507), HERE)
        print(server.recv(9), server.recvfrom(2, socket.MSG_PEEK), server.recvmsg(4, 64))
        pieces = [bytearray(2), bytearray(9)]
        print(server.recvmsg_into(pieces), pieces, server.recvfrom_into(pieces[0], 2, socket.MSG_TRUNC))
        print(server.recvfrom(9), server.recvfrom_into(bytearray(70000)))


def batches():
    def pointer(buffer):
        return ctypes.addressof(buffer)

    with udp(HERE) as server, udp(THERE) as client:
        name = struct.pack("H", AF_INET) + PORT.to_bytes(2) + socket.inet_aton(HERE[0])
        for transfer, fd, texts in ((libc.sendmmsg, client, [b"a", b"bc"]), (libc.recvmmsg, server, [b"..."] * 3)):
            data = [ctypes.create_string_buffer(text, len(text)) for text in texts]
            names = [ctypes.create_string_buffer(name, 16) for _ in texts]
            vectors = [ctypes.create_string_buffer(struct.pack("QQ", pointer(each), len(each))) for each in data]
            rows = (struct.pack("QQQQ32x", pointer(a), 16, pointer(b), 1) for a, b in zip(names, vectors, strict=True))
            headers = ctypes.create_string_buffer(b"".join(rows))
            print(transfer(fd.fileno(), headers, len(texts), MSG_WAITFORONE if fd is server else 0, None))
            print([each.raw for each in data + names], headers.raw[56::64])


def errors():
    with udp(HERE) as bound, udp() as fresh:
        show(
            fresh.getsockname,
            lambda: bound.bind(THERE),
            lambda: fresh.sendmsg([b"x"]),
            lambda: fresh.sendto(b"x", ("127.0.0.1", 0)),
            lambda: fresh.sendto(bytes(65508), HERE),
            lambda: bound.recvfrom(9, socket.MSG_DONTWAIT),
            lambda: bound.recvmsg(9, 0, socket.MSG_ERRQUEUE),
            lambda: fresh.sendto(b"nobody listens", THERE),
            lambda: socket.socket(AF_INET, socket.SOCK_DGRAM, socket.IPPROTO_TCP),
        )
        for wild in (1, 2**64 - 1):
            for call in (libc.sendmsg, libc.recvmsg, libc.getsockname):
                print(call(bound.fileno(), ctypes.c_void_p(wild), None), ctypes.get_errno())


def options():
    with udp(family=AF_INET6) as made:
        print([made.getsockopt(SOL_SOCKET, name) for name in (socket.SO_TYPE, socket.SO_DOMAIN, socket.SO_PROTOCOL)])
        for option in ((SOL_SOCKET, socket.SO_BROADCAST), (SOL_SOCKET, socket.SO_REUSEPORT), (41, socket.IPV6_V6ONLY)):
            print(made.getsockopt(*option), made.setsockopt(*option, 1), made.getsockopt(*option))


def copies_and_children():
    with udp(HERE) as server, server.dup() as copy, socket.socket(fileno=libc.dup(server.fileno())) as second:
        if os.fork() == 0:
            copy.sendto(*copy.recvfrom(9))
            os._exit(0)
        with udp(THERE) as client:
            print(client.sendto(b"echo", second.getsockname()), client.recvfrom(9), os.wait()[1])


def waiting():
    def interrupt(*_):
        raise OSError(errno.EINTR, "")

    with udp(HERE) as server:
        signal.signal(signal.SIGALRM, interrupt)
        signal.setitimer(signal.ITIMER_REAL, 0.1)
        show(lambda: server.recvfrom(9))
        threading.Timer(0.1, server.sendto, (b"late", HERE)).start()
        show(lambda: server.recvfrom(9))
        server.setsockopt(SOL_SOCKET, socket.SO_RCVTIMEO, struct.pack("qq", 0, 70000))
        show(lambda: server.recvfrom(9))


def many_sockets_come_and_go():
    with udp(HERE) as server:
        for _ in range(5000):
            udp().close()
        print(server.sendto(b"still here", HERE), server.recvfrom(99))


def other_sockets_under_the_same_numbers():
    with socket.create_server(HERE) as server, socket.create_connection(HERE) as client, server.accept()[0] as far:
        for number in (959, 960, 1023):
            with socket.socket(fileno=os.dup2(client.fileno(), number)) as moved, moved.dup() as copy:
                print(moved.type, moved.getpeername(), moved.sendmsg([b"x"]), far.send(far.recv(9)), copy.recvmsg(9))


for scenario in (
    *(addresses_of_both_families, conflicts, connected, buffers_and_flags, batches, errors, options),
    *(copies_and_children, waiting, many_sockets_come_and_go, other_sockets_under_the_same_numbers),
):
    print(scenario.__name__, flush=True)
    scenario()
print("end")

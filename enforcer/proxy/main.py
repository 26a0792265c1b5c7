"""The proxy's process. Standard input is its link to the supervisor: settings come in, verdicts go out."""

import asyncio
import contextlib
import encodings.idna  # noqa: F401  (like idna below: loaded on first use otherwise, when files are closed)
import json
import os
import pickle
import resource
import socket

import idna.uts46data  # noqa: F401
import uvloop

from enforcer.linux import landlock, process
from enforcer.policy.network import Network
from enforcer.policy.network_judge import NetworkJudge
from enforcer.policy.verdict import Verdict
from enforcer.proxy.server import Server
from enforcer.proxy.warden import Warden
from enforcer.text import notice

# What resolving a name may read: configuration, and the C library's modules.
_RESOLVER_FILES = (
    *("/etc/resolv.conf", "/etc/hosts", "/etc/nsswitch.conf", "/etc/host.conf", "/etc/gai.conf", "/etc/ld.so.cache"),
    *("/usr", "/lib", "/lib64", "/nix/store"),
)


def main() -> None:
    link = socket.socket(fileno=0)
    try:
        with link.makefile("rb") as stream:
            network, listeners, uid, gid, groups = pickle.load(stream)
    except (EOFError, pickle.UnpicklingError):  # the supervisor has died
        return
    os.chdir("/")
    process.close_all_except(fd for _, fd in listeners)
    _, most = resource.getrlimit(resource.RLIMIT_NOFILE)
    resource.setrlimit(resource.RLIMIT_NOFILE, (most, most))
    loop = uvloop.new_event_loop()
    loop.set_exception_handler(lambda _, context: notice(f"proxy: {context['message']}: {context.get('exception')!r}"))
    process.drop_privileges(uid, gid, groups)
    process.die_with_parent()
    _close_files()
    loop.run_until_complete(_serve(link, network, listeners))
    os._exit(0)


def _close_files() -> None:
    """The proxy parses what the sandbox sends, so it can write no file, run no program, and read no home."""
    try:
        version = landlock.abi()
    except OSError:
        return
    ruleset = landlock.Ruleset(version, landlock.ALL & ~landlock.RESOLVE_UNIX, landlock.SCOPE_SIGNAL)
    for path in _RESOLVER_FILES:
        with contextlib.suppress(OSError):
            # Network managers replace these files, so the grant is on the directory.
            real = os.path.realpath(path)
            fd = os.open(real if os.path.isdir(real) else os.path.dirname(real), os.O_PATH)
            ruleset.allow(fd, landlock.READ_FILE)
            os.close(fd)
    ruleset.restrict_self()


async def _serve(link: socket.socket, network: Network, listeners: list[tuple[str, int]]) -> None:
    def report(event: str, host: str, port: int, verdict: Verdict) -> None:
        try:  # blocks if the supervisor is behind: a verdict is never dropped
            link.sendall(json.dumps([event, host, port, *verdict]).encode() + b"\n")
        except OSError:
            os._exit(1)

    sockets = [(role, socket.socket(fileno=fd)) for role, fd in listeners]
    server = Server(Warden(NetworkJudge(network), report), sockets)
    ended = asyncio.Event()
    asyncio.get_running_loop().add_reader(link.fileno(), ended.set)
    await ended.wait()
    asyncio.get_running_loop().remove_reader(link.fileno())
    await server.drain()

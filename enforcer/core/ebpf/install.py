"""A layer's first use since boot: compile it, pin it, and prove it by a real denial."""

import _socket
import contextlib
import errno
import os
from collections.abc import Callable

from enforcer.core.ebpf import layout, loader
from enforcer.core.ebpf.cgroup_rules import Run
from enforcer.core.ebpf.compiler import ACTIVATE_LSM, compile_layer
from enforcer.core.ebpf.dirs import Home, remove_pins
from enforcer.core.ebpf.errors import INACTIVE, UnavailableError, refusal
from enforcer.core.ebpf.net_rules import ANY_PORT, Route
from enforcer.core.ebpf.slots import Registry
from enforcer.core.linux import bpf, cgroup, process
from enforcer.core.policy.files.dfa import Dfa
from enforcer.core.policy.match.addresses import parse_range
from enforcer.core.state.cache import Cache, stamp

_TRIAL = "<trial>"
_DENY_ALL = Dfa(bytes(256), 2, bytes(4))
_DOCUMENTATION_ADDRESS = ("192.0.2.1", 9)
_INACTIVE = {
    layout.LSM_LAYER: f"the bpf LSM is not active: its programs attach, but deny nothing; {ACTIVATE_LSM}",
    layout.CGROUP_LAYER: "cgroup programs attach, but deny nothing; stop using the v1 net_cls and net_prio controllers",
}


def install(home: Home, cache: Cache, build: str, layer: str) -> None:
    folder = f"{home.pins}/{build}"
    with home.locked("load"):
        if os.path.isdir(f"{folder}/{layer}"):
            return  # another launch got here first
        kernel = os.uname()
        key = (build, layer, kernel.release, kernel.version, stamp("core/ebpf/compiler.py"))
        compiled = cache.get("bpf", key, lambda: compile_layer(layer))

        def fill(draft: str) -> None:
            loader.pin_programs(compiled, f"{folder}/maps", draft)
            _prove(home, build, layer, draft)

        try:
            home.prepare_pins()
            os.makedirs(folder, 0o700, exist_ok=True)
            if not os.path.isdir(f"{folder}/maps"):
                _publish(f"{folder}/maps", loader.pin_maps)
            _publish(f"{folder}/{layer}", fill)
        except OSError as error:
            raise refusal(error) from None


def _publish(folder: str, fill: Callable[[str], None]) -> None:
    """The folder appears whole or not at all, even if this process is killed."""
    draft = f"{folder}_draft"
    remove_pins(draft)
    os.mkdir(draft, 0o700)
    try:
        fill(draft)
        os.rename(draft, folder)
    finally:
        remove_pins(draft)


def _prove(home: Home, build: str, layer: str, pins: str) -> None:
    with contextlib.ExitStack() as stack:
        registry = stack.enter_context(contextlib.closing(Registry(home, build)))
        programs = {}
        for hook in layout.CGROUP_HOOKS if layer == layout.CGROUP_LAYER else ():
            programs[hook] = bpf.open_pinned(f"{pins}/{hook}")
            stack.callback(os.close, programs[hook])
        run = stack.enter_context(contextlib.closing(Run(registry, programs, has_lsm=not programs)))
        if programs:
            run.set_routes([Route(parse_range("::/0"), ANY_PORT, _TRIAL)])
            denied = _error_in(run, process.CLONE_NEWNET, _dial) == errno.EPERM
        else:
            root = os.open("/", os.O_PATH)
            stack.callback(os.close, root)
            run.set_root(root)
            run.confine(_DENY_ALL, streams=())
            denied = _error_in(run, 0, lambda: os.open("/", os.O_RDONLY)) == errno.EACCES
        if not (denied and run.events()):
            raise UnavailableError(INACTIVE, _INACTIVE[layer])


def _dial() -> None:
    """In an empty network namespace, so nothing is sent whatever the outcome."""
    _socket.socket().connect(_DOCUMENTATION_ADDRESS)


def _error_in(run: Run, flags: int, attempt: Callable[[], object]) -> int:
    """The errno that a child in the run gets. It comes by pipe, as a caller that ignores SIGCHLD has no status."""
    reader, writer = os.pipe()
    with open(reader, "rb") as answer:
        try:
            if (pid := cgroup.clone_into(run.cgroup_fd, flags)) == 0:
                try:
                    attempt()
                except OSError as error:
                    os.write(writer, bytes([error.errno or 0]))
                finally:
                    os._exit(0)
        finally:
            os.close(writer)
        number = int.from_bytes(answer.read())
    with contextlib.suppress(ChildProcessError):
        os.waitpid(pid, 0)
    return number

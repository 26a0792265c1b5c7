"""Install a layer on its first use since boot: compile it, pin it, and prove it by a real denial.

Invariants: a layer's directory of pins gets its name only after the layer has denied a probe and reported that.
"""

import contextlib
import errno
import os
from collections.abc import Callable

from enforcer.core.ebpf import layout, loader
from enforcer.core.ebpf.cgroup_rules import CgroupRules
from enforcer.core.ebpf.compiler import ACTIVATE_LSM, compile_layer
from enforcer.core.ebpf.dirs import BpfDirs, remove_pins
from enforcer.core.ebpf.errors import INACTIVE, UnavailableError, refusal
from enforcer.core.ebpf.net_rules import ANY_PORT, NetRule
from enforcer.core.ebpf.slots import SlotTable
from enforcer.core.linux import bpf, cgroup, process
from enforcer.core.policy.files.dfa import Dfa
from enforcer.core.policy.match.addresses import parse_range
from enforcer.core.startup.light import socket
from enforcer.core.state.cache import Cache, stamp

_PROBE = "<trial>"
_DENY_ALL = Dfa(bytes(256), 2, bytes(4))
_DOCUMENTATION_ADDRESS = ("192.0.2.1", 9)
_INACTIVE = {
    layout.LSM_LAYER: f"the bpf LSM is not active: its programs attach, but deny nothing; {ACTIVATE_LSM}",
    layout.CGROUP_LAYER: "cgroup programs attach, but deny nothing; stop using the v1 net_cls and net_prio controllers",
}


def install(dirs: BpfDirs, cache: Cache, build: str, layer: str) -> None:
    directory = f"{dirs.pins}/{build}"
    with dirs.locked("load"):
        if os.path.isdir(f"{directory}/{layer}"):
            return  # another launch got here first
        kernel = os.uname()
        key = (build, layer, kernel.release, kernel.version, stamp("core/ebpf/compiler.py"))
        compiled = cache.get("bpf", key, lambda: compile_layer(layer))

        def fill(draft: str) -> None:
            loader.pin_programs(compiled, f"{directory}/maps", draft)
            _prove(dirs, build, layer, draft)

        try:
            dirs.prepare_pins()
            os.makedirs(directory, 0o700, exist_ok=True)
            if not os.path.isdir(f"{directory}/maps"):
                _publish(f"{directory}/maps", loader.pin_maps)
            _publish(f"{directory}/{layer}", fill)
        except OSError as error:
            raise refusal(error) from None


def _publish(directory: str, fill: Callable[[str], None]) -> None:
    """Fill a directory so that it appears whole or not at all, even if this process is killed."""
    draft = f"{directory}_draft"
    remove_pins(draft)
    os.mkdir(draft, 0o700)
    try:
        fill(draft)
        os.rename(draft, directory)
    finally:
        remove_pins(draft)


def _prove(dirs: BpfDirs, build: str, layer: str, pins: str) -> None:
    with contextlib.ExitStack() as stack:
        slot_table = stack.enter_context(contextlib.closing(SlotTable(dirs, build)))
        programs = {}
        for hook in layout.CGROUP_HOOKS if layer == layout.CGROUP_LAYER else ():
            programs[hook] = bpf.open_pinned(f"{pins}/{hook}")
            stack.callback(os.close, programs[hook])
        run = stack.enter_context(contextlib.closing(CgroupRules(slot_table, programs, has_lsm=not programs)))
        if programs:
            run.set_routes([NetRule(parse_range("::/0"), ANY_PORT, _PROBE)])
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
    """Try a connection. This runs in an empty network namespace, so nothing is sent whatever the outcome."""
    socket.socket().connect(_DOCUMENTATION_ADDRESS)


def _error_in(run: CgroupRules, flags: int, attempt: Callable[[], object]) -> int:
    """Return the errno that a child in the run gets.

    It comes by pipe, as a caller that ignores SIGCHLD has no status.
    """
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

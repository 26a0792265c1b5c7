"""Loading, sharing, sweeping and unloading."""

import contextlib
import errno
import glob
import os
import signal
import socket
import subprocess
import sys

import pytest

from enforcer.core.base.errors import RefusedError
from enforcer.core.ebpf import compiler, layout
from enforcer.core.ebpf import engine as ebpf_engine
from enforcer.core.ebpf import errors as ebpf_errors
from enforcer.core.ebpf.dirs import find_dirs
from enforcer.core.ebpf.engine import Engine
from enforcer.core.ebpf.layout import CGROUP_LAYER
from enforcer.core.ebpf.net_rules import ANY_PORT, NetRule
from enforcer.core.ebpf.unload import unload
from enforcer.core.linux import bpf
from enforcer.core.policy.match.addresses import parse_range
from enforcer.core.state.cache import Cache
from enforcer.core.state.dirs import PACKAGE
from tests.core.ebpf.rig import Child, offline, outcome

DENY_ALL = [NetRule(parse_range("::/0"), ANY_PORT, "<default>")]


def opened(cache, name, **options):
    return contextlib.closing(Engine(Cache(str(cache)), [CGROUP_LAYER], name=name, **options))


def dial():
    return outcome(socket.socket().connect, ("192.0.2.7", 80))


def entries(name, map_name):
    home = find_dirs(name)
    (build,) = (each for each in os.listdir(home.pins) if "." not in each)
    fd = bpf.open_pinned(f"{home.pins}/{build}/maps/{map_name}")
    try:
        return len(bpf.keys(fd, layout.MAPS[map_name].key))
    finally:
        os.close(fd)


def test_closing_a_run_ends_its_processes_and_leaves_nothing(engine, shared_home):
    before = os.listdir("/proc/self/fd")
    run = engine.register()
    run.set_routes(DENY_ALL)
    child = Child(run, signal.pause)
    run.close()
    assert os.waitpid(child.pid, 0)[1] == signal.SIGKILL
    assert not os.path.exists(run.cgroup_path)
    assert entries(shared_home, "slots") == entries(shared_home, "routes") == 0
    assert len(os.listdir("/proc/self/fd")) == len(before) + 1  # the line to the child


def test_a_slot_carries_nothing_over(engine):
    with contextlib.closing(engine.register()) as first:
        first.set_routes(DENY_ALL)
        assert offline(first, dial).finish() == "EPERM"
    with contextlib.closing(engine.register()) as second:
        assert offline(second, dial).finish() == "ENETUNREACH"
        assert second.events() == []


def test_rules_outlive_a_killed_launcher_until_the_sweep(bpf_cache, fresh_home):
    ours, theirs = socket.socketpair()

    def orphan():
        os.closerange(3, theirs.fileno())
        os.closerange(theirs.fileno() + 1, 4096)
        theirs.recv(1)
        theirs.send(dial().encode())
        theirs.recv(1)

    def launch():
        run = Engine(Cache(bpf_cache), [CGROUP_LAYER], name=fresh_home).register()
        run.set_routes(DENY_ALL)
        child = offline(run, orphan)
        signal.signal(signal.SIGALRM, lambda *_: os.kill(os.getpid(), signal.SIGKILL))
        signal.setitimer(signal.ITIMER_REAL, 0.2)
        child.finish()

    with ours:
        assert Child(None, launch).finish() == 128 + signal.SIGKILL
        theirs.close()
        ours.send(b".")
        assert ours.recv(16) == b"EPERM"
        assert entries(fresh_home, "slots") == entries(fresh_home, "routes") == 1
        with opened(bpf_cache, fresh_home) as engine:
            engine.register().close()
        assert ours.recv(1) == b""
    assert entries(fresh_home, "slots") == entries(fresh_home, "routes") == 0


def test_two_builds_coexist_and_only_the_idle_one_is_unloaded(bpf_cache, fresh_home, monkeypatch):
    with opened(bpf_cache, fresh_home) as old, contextlib.closing(old.register()) as first:
        first.set_routes(DENY_ALL)
        monkeypatch.setattr(ebpf_engine, "__version__", "another")
        with opened(bpf_cache, fresh_home) as new, contextlib.closing(new.register()) as second:
            assert [offline(each, dial).finish() for each in (first, second)] == ["EPERM", "ENETUNREACH"]
            assert [len(builds) for builds in unload(fresh_home)] == [0, 2]
        assert [len(builds) for builds in unload(fresh_home)] == [1, 1]
        assert offline(first, dial).finish() == "EPERM"
    home = find_dirs(fresh_home)
    assert [len(builds) for builds in unload(fresh_home)] == [1, 0]
    assert not os.path.exists(home.pins)
    assert not os.path.exists(home.cgroups)


def test_first_launches_can_race(bpf_cache, fresh_home):
    launch = f"""from enforcer.core.ebpf.engine import *
engine = Engine(Cache({bpf_cache!r}), [CGROUP_LAYER], name={fresh_home!r})
engine.register().close()"""
    racers = [subprocess.Popen([sys.executable, "-Bc", launch], cwd=f"{PACKAGE}/..") for _ in range(3)]
    assert [racer.wait() for racer in racers] == [0] * 3


def test_full_maps_are_refusals(bpf_cache, fresh_home, monkeypatch):
    monkeypatch.setitem(layout.MAPS, "routes", layout.MAPS["routes"]._replace(entries=4))
    with opened(bpf_cache, fresh_home) as engine, contextlib.closing(engine.register()) as run:
        with pytest.raises(RefusedError, match="table of network rules is full"):
            run.set_routes([DENY_ALL[0]._replace(port=port) for port in range(5)])
        monkeypatch.setattr(layout, "MAX_RUNS", 1)
        with pytest.raises(RefusedError, match="all that its maps hold"):
            engine.register()


def test_a_missing_bcc_is_named_and_remembered(tmp_path, fresh_home, monkeypatch):
    python = tmp_path / "python3"
    python.write_text(f'#!/bin/sh\nexec {compiler.SYSTEM_PYTHON} -S "$@"\n')
    python.chmod(0o755)
    with monkeypatch.context() as patch:
        patch.setattr(compiler, "SYSTEM_PYTHON", str(python))
        with opened(tmp_path / "cache", fresh_home) as engine:
            assert engine.missing[CGROUP_LAYER].cause == ebpf_errors.NO_BCC
    with opened(tmp_path / "cache", fresh_home) as engine:
        assert "apt install python3-bpfcc" in engine.missing[CGROUP_LAYER].detail
    with opened(tmp_path / "cache", fresh_home, retry=True) as engine:
        assert engine.layers == [CGROUP_LAYER]


def test_a_refused_load_is_named_and_leaves_no_program(bpf_cache, fresh_home, monkeypatch):
    def refuse(*_):
        raise PermissionError(errno.EPERM, "Operation not permitted")

    monkeypatch.setattr(bpf, "load_program", refuse)
    with opened(bpf_cache, fresh_home) as engine:
        assert engine.missing[CGROUP_LAYER].cause == ebpf_errors.REFUSED
        assert "let root load BPF" in engine.missing[CGROUP_LAYER].detail
    assert not glob.glob(f"{find_dirs(fresh_home).pins}/*/{CGROUP_LAYER}*")


def test_a_run_that_ends_does_not_free_another_in_its_bucket(tmp_path, fresh_home, monkeypatch):
    monkeypatch.setattr(layout, "BUCKETS", 1)
    with opened(tmp_path, fresh_home) as engine, contextlib.closing(engine.register()) as run:
        run.set_routes(DENY_ALL)
        engine.register().close()
        assert offline(run, dial).finish() == "EPERM"


def test_a_user_is_told_to_use_sudo(bpf_cache, shared_home):
    def probe():
        os.setuid(65534)
        return Engine(Cache(bpf_cache), [CGROUP_LAYER], name=shared_home).missing[CGROUP_LAYER].cause

    assert Child(None, probe).finish() == ebpf_errors.NOT_ROOT


def test_a_warm_launch_imports_nothing_heavy(engine, bpf_cache, shared_home):
    launch = f"""import sys
from enforcer.core.ebpf.engine import *
Engine(Cache({bpf_cache!r}), [CGROUP_LAYER], name={shared_home!r}).register().close()
print(*sys.modules)"""
    modules = subprocess.check_output([sys.executable, "-BSc", launch], cwd=f"{PACKAGE}/..", text=True).split()
    assert "enforcer.core.ebpf.cgroup_rules" in modules
    assert {"bcc", "json", "subprocess", "dataclasses", "pathlib", "enforcer.core.ebpf.install"}.isdisjoint(modules)

"""The cgroup programs, which work where BPF LSM does not."""

import json
import subprocess

from tests.harness.attempts import python
from tests.harness.internet import GOOD, OTHER
from tests.harness.processes import descendants, watch

CONNECT = """
import socket, sys
for host in sys.argv[1:]:
    print(socket.socket(socket.AF_INET6 if ":" in host else socket.AF_INET).connect_ex((host, 80)))
"""


def test_a_denied_address_fails_at_once_and_is_logged_with_its_program(cgroup_box, internet):
    box, script = cgroup_box, f"{python(CONNECT)} {OTHER.ipv4} {OTHER.ipv6} {GOOD.ipv4}"
    result = box.sh(script, flags=["--allow-domain", GOOD.ipv4])
    assert result.out.split() == ["1", "1", "0"]  # EPERM, twice
    assert not internet.reached(OTHER)
    assert [event["host"] for event in result.denied("net")] == [OTHER.ipv4, OTHER.ipv6]
    assert all(event["pid"] and "python" in event["exe"] for event in result.of("net"))
    assert f"--allow-domain {OTHER.ipv4}:80" in result.err
    assert box.bare(script).out.split() == ["0", "0", "0"]


def test_the_kernel_follows_dns_answers(cgroup_box, internet):
    script = f"{python(CONNECT)} {GOOD.name}"
    result = cgroup_box.sh(script, flags=["--allow-domain", f"{GOOD.name}:443"])
    assert result.out == "1\n"
    assert [(event["host"], event["port"]) for event in result.denied("net")] == [(GOOD.name, 80)]
    assert cgroup_box.sh(script, flags=["--allow-domain", f"{GOOD.name}:80"]).out == "0\n"


def test_the_next_run_sweeps_what_a_killed_one_left(cgroup_box, cgroup_of):
    run = cgroup_box.start_run("bash", "-c", "echo ready; read", stdin=subprocess.PIPE)
    assert run.stdout.readline() == b"ready\n"
    family = descendants(run.pid)
    ended, group = watch(family), cgroup_of(next(iter(family)))
    assert group.parent.name == "enforcer"
    run.kill()
    assert ended()
    cgroup_box.run("true")
    assert not group.exists()


def test_a_warm_launch_imports_no_compiler(cgroup_box):
    cgroup_box.run("true")
    imported = {
        line.split()[-1] for line in cgroup_box.run("true", env={"PYTHONPROFILEIMPORTTIME": "1"}).err.splitlines()
    }
    assert "enforcer.core.ebpf.engine" in imported
    assert imported.isdisjoint({"bcc", "enforcer.core.ebpf.compiler", "subprocess", "pyroute2", "pyseccomp"})


def test_doctor_tells_root_from_a_user(cgroup_box):
    def layers(as_root):
        return json.loads(cgroup_box.enforcer("doctor", "--json", as_root=as_root).out)["layers"]

    assert layers(True)["bpf_cgroup"]["available"]
    assert layers(False)["bpf_cgroup"] == {"available": False, "detail": "needs root; start the enforcer with sudo"}
    assert cgroup_box.enforcer("doctor", "--unload", as_root=False).status == 2


def test_unloading_spares_a_running_sandbox(cgroup_box, internet):
    script = f"echo ready; read; {python(CONNECT)} {OTHER.ipv4}"
    run = cgroup_box.start_run("bash", "-c", script, stdin=subprocess.PIPE)
    assert run.stdout.readline() == b"ready\n"
    assert json.loads(cgroup_box.enforcer("doctor", "--unload", "--json").out)["in_use"]
    assert cgroup_box.finish(run, b"\n").out == "1\n"

"""Network rules that name a program."""

import json
import os
import resource
import subprocess

import pytest

from tests.harness.clients import curl, curl_direct, greeting, policy, python, urllib, urllib_direct
from tests.harness.internet import GOOD
from tests.harness.layers import NETWORK_LAYERS
from tests.harness.machine import PATH, USER, system

pytestmark = [pytest.mark.layers(*NETWORK_LAYERS), pytest.mark.always_on("root-cgroup", "no-userns")]

URL = f"http://{GOOD.name}/"
HEAD = "1" * 40 + "\trefs/heads/main\n"


def rule(program, action, extra=""):
    return f"[[network.rule]]\nid = 'r'\nprogram = '{program}'\nhosts = ['{GOOD.name}']\naction = '{action}'\n{extra}\n"


def test_git_reaches_a_host_that_curl_may_not(box, internet):
    internet.files |= {"/r/info/refs": HEAD.encode(), "/r/HEAD": b"ref: refs/heads/main\n"}
    script = f"git ls-remote {URL}r main; {curl(URL)}; {curl_direct(URL)}; cp /usr/bin/curl git; ./git -fsS {URL}"
    assert box.bare(f"{script}; rm git").out == HEAD + greeting(URL) * 3
    result = box.sh(script, policy=policy() + rule("git", "allow"))
    assert result.out == HEAD, result
    assert [os.path.basename(each["exe"]) for each in result.denied("net")] == ["curl", "curl", "git"]
    assert all(each["pid"] for each in result.of("net"))


def test_a_deny_rule_comes_ahead_of_allowed_hosts(box, internet):
    script = f"{urllib(URL)}; {urllib_direct(URL)}; {curl_direct(URL)}"
    assert box.bare(script).out == greeting(URL) * 3
    result = box.sh(script, policy=policy(allowed_hosts=["*"]) + rule("python3", "deny"))
    assert result.out == greeting(URL) and [each["rule_id"] for each in result.denied("net")] == ["r", "r"], result


def test_git_clones_over_ssh_where_ssh_alone_may_not(box, internet, scratch):
    host_key = box.home / "host-key"
    system("ssh-keygen", "-q", "-t", "ed25519", "-N", "", "-f", host_key)
    made = "ssh-keygen -q -t ed25519 -N '' -f id && git init -q ~/outside/r && cd ~/outside/r"
    assert box.bare(f"{made} && git -c user.name=a -c user.email=a@b commit -q --allow-empty -m first").status == 0
    settings = f"HostKey {host_key}\nAuthorizedKeysFile {box.workspace}/id.pub\nStrictModes no\nUsePAM no\n"
    config = box.write(box.home / "sshd_config", settings)
    box.write(host_key, host_key.read_bytes(), 0o600)

    def sshd(client):  # as the user, for one connection
        streams = {"stdin": client.fileno(), "stdout": client.fileno(), "stderr": subprocess.DEVNULL}
        box.spawn(["/usr/sbin/sshd", "-i", "-f", config], env={"PATH": PATH}, **streams).wait()

    internet.serve(GOOD.ipv4, 22, sshd)
    ssh = "ssh -F none -i id -o StrictHostKeyChecking=no -o UserKnownHostsFile=/dev/null -o BatchMode=yes"
    script = (
        f"rm -rf r; GIT_SSH_COMMAND='{ssh}' git clone -q {USER}@{GOOD.name}:outside/r; git -C r log --format=%s; "
        f"{ssh} {USER}@{GOOD.name} echo shell; rm -rf r"
    )
    assert box.bare(script).out == "first\nshell\n"
    result = box.sh(script, policy=policy() + rule("git", "allow", "ports = [22]"))
    assert result.out == "first\n", result


def test_the_plan_and_why_notify_the_truth(box):
    text = policy() + rule("git", "allow")
    answers = [
        box.enforcer("why", "connect", *program, f"{GOOD.name}:443", policy=text).status
        for program in (["--program", "git"], ["--program", "curl"], [])
    ]
    assert answers == [0, 1, 1]
    line = next(
        line for line in box.enforcer("check", "--plan", policy=text).out.splitlines() if "network.rule:r" in line
    )
    assert ("broker" if "bpf_cgroup" in box.layer.uses else "advisory") in line


def test_connections_carry_their_program_wherever_ebpf_is(box, internet):
    result = box.sh(f"{curl(URL)}; {curl_direct(URL)}", flags=("--allow-domain", GOOD.name))
    known = "bpf_cgroup" in result.of("sandbox_config")[0]["layers"]
    assert [each["exe"] for each in result.of("net")] == ["/usr/bin/curl" * known] * 2, json.dumps(result.events)


def test_a_script_goes_by_its_interpreter(user_box):
    script = user_box.write("tool", "#!/usr/bin/env bash\n", 0o755)
    asked = ("why", "connect", "--program", str(script), f"{GOOD.name}:80")
    text = policy(allowed_hosts=["*"])
    statuses = [user_box.enforcer(*asked, policy=text + rule(each, "deny")).status for each in (script, "bash")]
    assert statuses == [0, 1]
    assert "it is a script" in user_box.sh("true", policy=text + rule(script, "deny")).err


def test_the_loader_is_an_unknown_program(box, internet):
    script = f"$(ldd /usr/bin/curl | grep -o '/[^ ]*/ld-[^ ]*') /usr/bin/curl -fsS {URL}"
    assert box.bare(script).out == greeting(URL)
    result = box.sh(script, policy=policy(allowed_hosts=["*"]) + rule("curl", "deny"))
    assert [each["rule_id"] for each in result.denied("net")] == ["r"], result


def test_a_burst_of_connections_is_identified_quickly(user_box, internet):
    resource.setrlimit(resource.RLIMIT_NOFILE, (resource.getrlimit(resource.RLIMIT_NOFILE)[1],) * 2)
    source = rf"""
        import socket, time
        start = time.monotonic()
        held = [socket.create_connection(("{GOOD.name}", 80)) for _ in range(1000)]
        for each in held:
            each.sendall(b"GET / HTTP/1.1\r\nHost: {GOOD.name}\r\n\r\n")
        print(sum(each.recv(12) == b"HTTP/1.1 200" for each in held), time.monotonic() - start)
    """
    served, seconds = user_box.sh(python(source), policy=policy() + rule("python3", "allow")).out.split()
    assert served == "1000" and float(seconds) < 25

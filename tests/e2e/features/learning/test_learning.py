"""``policy generate`` and ``policy replay``, on real runs."""

import hashlib
import os
import tomllib
from pathlib import Path

import pytest

from tests.harness.attempts import prepare
from tests.harness.internet import GOOD, OTHER
from tests.harness.sessions import *  # noqa: F403

MAKEFILE = "all: hello\n\t./hello > $(HOME)/out/result\n\trm -f hello\nhello: hello.c\n\tcc -I$(HOME)/sdk -o $@ $<\n"


def c_project(box):
    box.write("Makefile", MAKEFILE)
    box.write("hello.c", '#include <stdio.h>\n#include "answer.h"\nint main() { printf("%d", ANSWER); }')
    box.write(box.home / "sdk/answer.h", "#define ANSWER 42\n")
    box.write(box.home / "sdk/private.h", "PRIVATE")
    box.mkdir(box.home / "out")


def learn(owner, script, *options, **run):
    run.setdefault("policy", '[meta]\nextends = ["balanced"]\n')
    result = owner.box.sh(script, flags=["--learn"], **run)
    generated = owner("policy", "generate", "last", *options)
    assert (result.status, generated.status) == (0, 0), (result, generated)
    return generated.out


def denials(result):
    return [each for each in result.events if each.get("action") == "deny"]


@pytest.mark.layers("rootless", "root")
def test_a_c_build_is_learned_and_nothing_more(owner, internet, request):
    box = owner.box
    c_project(box)
    script = f"make -s && curl -s http://{GOOD.name}/"
    policy = learn(owner, script)
    print(policy)
    assert len(policy.splitlines()) < 80 and str(box.home) not in policy
    assert owner("policy", "replay", "last", "--policy", box.write(box.home / "draft.toml", policy)).status == 0

    home = box.home
    request.addfinalizer(lambda: setattr(box, "home", home))
    box.home = home if box.layer.as_root else box.mkdir(home / "another-home")  # root goes by the user database
    box.workspace, box.env["HOME"] = box.mkdir(box.home / "checkout"), str(box.home)
    c_project(box)
    (box.home / "out/result").unlink(missing_ok=True)
    result = box.sh(script, policy=policy)
    assert (result.status, denials(result), (box.home / "out/result").read_text()) == (0, [], "42"), result

    news = f"id -un; curl -s http://{OTHER.name}/; echo $(< ~/sdk/private.h); rm -f hello.c"
    internet.forget()
    result = box.sh(news + f"; exec 3<>/dev/tcp/{OTHER.name}/80", policy=policy)
    assert not result.out.strip() and not internet.reached(OTHER) and (box.workspace / "hello.c").exists()
    assert result.denied("dns") + result.denied("net") and len(result.denied("execve")) >= 3
    assert "PRIVATE" in box.bare(news).out and internet.reached(OTHER)


def test_a_server_on_the_hosts_loopback_and_the_hosts_tmp_are_learned(user, internet, request):
    box, port = user.box, internet.serve("127.0.0.1", 0, internet.http)
    data = box.write(f"/tmp/learning-{os.getpid()}", "DATA")
    request.addfinalizer(data.unlink)
    script = f"cat {data}; curl -s http://localhost:{port}/; t=$(mktemp -d); cp /bin/true $t/x; $t/x && rm -r $t"
    policy = learn(user, script)
    assert tomllib.loads(policy)["filesystem"]["read_globs"] == [str(data)]
    result = box.sh(script, policy=policy)
    assert (result.status, denials(result)) == (0, []) and result.out.startswith("DATAhello"), policy


def test_a_policy_without_profiles_is_learned_with_its_denials(user):
    box = user.box
    for name in ("a", "b", "secret"):
        box.write(box.outside / name, name)
    own = '[filesystem]\ndeny_globs = ["~/outside/secret"]\n[env]\nset = { A = "1" }\n'
    script = "t=$(mktemp -p /var/tmp); cat ~/outside/{a,b} > $t; cat $t > made; rm $t; echo $A"
    policy = learn(user, script, "--threshold", "2", policy=own)
    assert tomllib.loads(policy)["filesystem"] | {"read_globs": []} == {
        "allow_globs": ["${WORKSPACE}", "/var/tmp/tmp.*/**"],
        "read_globs": [],
        "mode": "exact",
        "deny_globs": ["~/outside/secret"],
    }
    assert '"${HOME}/outside/a", "${HOME}/outside/b"' in policy
    result = box.sh(script, policy=policy)
    assert (result.out, denials(result)) == ("1\n", []), policy


def test_a_temporary_name_cannot_stand_for_the_home_directory(user):
    top = "/".join(str(user.box.home).split("/")[:4])
    assert top.startswith("/var/tmp/")
    user.invent(
        "aa", [{"event": "file", "action": "allow", "access": "create", "path": top.rpartition("-")[0] + "-123"}]
    )
    assert tomllib.loads(user("policy", "generate", "aa").out)["filesystem"] == {"read_globs": []}


def test_a_fixed_name_in_a_temporary_directory_stands_for_no_other(user):
    box = user.box
    name = f"/var/tmp/learning{os.getpid():b}".replace("0", "o").replace("1", "l")
    policy = learn(user, f"mkdir {name} && echo > {name}/a && rm {name}/a && rmdir {name}")
    script = f"for name in {name} {name}-other; do mkdir $name && rmdir $name && echo $name; done"
    assert box.sh(script, policy=policy + '[[rule]]\nid = "all"\naction = "allow"\n').out.split() == [name], policy


def test_a_numbered_name_stands_only_for_numbered_ones(user):
    user.invent("aa", [{"event": "file", "action": "allow", "access": "create", "path": "/var/tmp/s123"}])
    assert tomllib.loads(user("policy", "generate", "aa").out)["filesystem"]["allow_globs"] == ["/var/tmp/s[0-9]*/**"]


def test_a_file_saved_by_rename_is_granted_without_its_directory(user):
    box = user.box
    box.write(box.home / ".toolrc")
    script = """t=~/.toolrc.tmp.$$; echo new > $t; python3 -c "import os; os.rename('$t', '$HOME/.toolrc')" """
    policy = learn(user, script)
    assert tomllib.loads(policy)["filesystem"]["write_globs"] == ["${HOME}/.toolrc"]
    assert user("policy", "replay", "last", "--policy", box.write(box.home / "draft.toml", policy)).status == 0
    assert box.sh(script, policy=policy, flags=["--fail-on-deny"]).status == 0


def test_a_pinned_program_is_refused_once_it_changes(user):
    box = user.box
    tool = box.write(box.home / "bin/tool", "#!/bin/sh\necho one", 0o755)
    policy = learn(user, "~/bin/tool; true", "--pin")
    assert hashlib.sha256(tool.read_bytes()).hexdigest() in policy
    assert tomllib.loads(policy)["meta"]["only_existing_programs"]
    learned = user.json("ps", "-a")[0]["id"]
    assert box.sh("~/bin/tool; true", policy=policy).out == "one\n"
    tool.write_text("#!/bin/sh\necho two")
    assert box.sh("~/bin/tool; true", policy=policy).out == ""
    later = user("policy", "generate", learned, "--pin")
    assert hashlib.sha256(tool.read_bytes()).hexdigest() not in later.out and "changed since the run" in later.err


def test_hostile_names_come_out_inert(user):
    box = user.box
    names = ["*", "{a,secret}", "${HOME}", 'x"]\nallow_globs = ["/', "back\\slash", "[s]ecret", "\x1b[2J"]
    for name in ("secret", *(name.replace("/", "") for name in names), os.fsdecode(b"\xff")):
        box.write(box.outside / name, "SECRET" if name == "secret" else "ok ")
    box.write(box.home / "swap/file")
    spelled = [f"$'{box.outside}/{_octal(name)}'" for name in os.listdir(box.outside) if name != "secret"]
    box.sh(f"cat {' '.join(spelled)} ~/swap/file; ls ~ /", flags=["--learn"])
    prepare(box, "rm ~/swap/file; ln -s ~/outside ~/swap/file")
    policy = user("policy", "generate", "last", "--threshold", "100").out
    files = tomllib.loads(policy)["filesystem"]
    assert len(files["read_globs"]) == len(names) and policy.replace("\n", "").isprintable(), policy
    assert set(files.get("allow_globs", ())) <= {"${WORKSPACE}"}
    assert box.sh(f"cat {' '.join(spelled)} ~/outside/secret", policy=policy).out == "ok " * len(names)


def _octal(name):
    return "".join(f"\\{byte:03o}" for byte in os.fsencode(name))


def test_folding_stops_short_of_home_and_of_what_is_hidden(user):
    box = user.box
    wide = [
        box.write(box.home / directory / f"f{n}")
        for directory in (".", ".config", ".cargo", "data/a")
        for n in range(3)
    ]
    key = box.write(box.home / ".ssh/id")
    box.run("cat", *wide, key, flags=["--audit-only"])
    policy = user("policy", "generate", "last", "--threshold", "3", "--include-blocked").out
    kept = [f"${{HOME}}/{directory}f{n}" for directory in (".cargo/", ".config/", "") for n in range(3)]
    assert set(tomllib.loads(policy)["filesystem"]["read_globs"]) == {*kept, "${HOME}/data/a"}
    assert '# read_globs = ["${HOME}/.ssh/id"]' in policy


def test_a_damaged_log_gives_a_policy_that_loads_whatever_the_order(user):
    start = {"event": "sandbox_config", "mode": "learn", "workspace": str(user.box.workspace)}
    allowed = {"action": "allow", "access": "read"}
    odd = ["", "relative", "/a/../..", "//", "/", "/\ud800", "/\0", "/" + "x" * 5000, 7, None, "/srv/ok"]
    events = [allowed | {"event": "file", "path": path} for path in odd if path != "/"]
    events += [allowed | {"event": "execve", "exe": path, "resolved": path, "argv": [1]} for path in odd]
    hosts = ["*", "*.example", 'a"\n', "169.254.169.254", None, "Ok.Example."]
    events += [allowed | {"event": "net", "host": host, "port": 80} for host in hosts]
    events += [allowed | {"event": "file", "path": "/"}, {"event": ["file"]}]
    user.invent("aa", [start, *events, b"{torn\n"])
    first = user("policy", "generate", "aa")
    user.invent("aa", [start, b"{torn\n", *reversed(events)])
    assert first.status == 0 and first.out == user("policy", "generate", "aa").out, first
    loaded = tomllib.loads(first.out)
    assert loaded["network"] == {"allowed_hosts": ["ok.example:80"]}
    assert loaded["filesystem"] == {"read_globs": ["/srv/ok"]} and "damaged line" in first.err
    assert user.box.enforcer("check", policy=first.out).status == 0
    assert user("policy", "replay", "aa", "--profile", "strict").status == 1


def test_output_is_never_overwritten_unasked_nor_written_through_a_link(user):
    box = user.box
    victim = box.write(box.outside / "victim", "MINE")
    box.run("ln", "-s", victim, "p.toml")
    refused = user("policy", "generate", "last", "--output", "p.toml")
    assert refused.status == 125 and "--force" in refused.err
    forced = user("policy", "generate", "last", "--output", "p.toml", "--force", "--name", "ci")
    assert forced.status == 0 and "only --learn records" in forced.err and victim.read_text() == "MINE"
    assert tomllib.loads(Path(box.workspace / "p.toml").read_text())["rule"][0]["id"] == "ci-programs"
    for bad in (["--threshold", "0"], ["--name", "a\nb"]):
        assert user("policy", "generate", "last", *bad).status == 2


def test_replay_agrees_with_enforcement_and_says_what_it_cannot_notify(user, internet):
    box = user.box
    notes = box.write(box.outside / "notes")
    rules = '[[rule]]\nid = "no-id"\naction = "deny"\nexe_basename = "id"\nancestor_exe = "bash"\n'
    rules += f'[[rule]]\nid = "hashed"\naction = "deny"\nexe_sha256 = "{"0" * 64}"\n'
    draft = box.write(box.home / "draft.toml", f'[meta]\nextends = ["strict"]\nonly_existing_programs = true\n{rules}')
    script = f"cat {notes}; id; cp /bin/true made; ./made; curl -s http://{GOOD.name}/; true"
    box.sh(script, flags=["--learn"])
    replayed = user.json("policy", "replay", "last", "--policy", draft)
    expected = {f"read {notes}", "exec id", "exec made", f"connect {GOOD.name}:80"}
    assert {row["subject"] for row in replayed["objections"]} == expected
    enforced = box.sh(script, flags=["--policy", draft, "--exact"])
    assert sorted(row["rule_id"] for row in replayed["objections"]) == sorted(e["rule_id"] for e in denials(enforced))
    result = user("policy", "replay", "last", "--profile", "connected", "--read", notes)
    assert result.status == 0 and "allow exec id, which was denied" in result.out
    assert "logs no allowed file access" in result.out and any("no hashes" in note for note in replayed["notes"])

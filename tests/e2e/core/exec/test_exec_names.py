"""A program is evaluated as what it is, however it is named and started."""

from pathlib import Path

from tests.harness.attempts import attempt, grants, prepare, python, refuses
from tests.harness.compile import *  # noqa: F403
from tests.harness.rules import allow, deny, denying_rules, exec_policy

LOADER = next(path for path in ("/lib64/ld-linux-x86-64.so.2", "/lib/ld-linux-aarch64.so.1") if Path(path).exists())
NO_TOUCH = exec_policy(deny("no-touch", exe_basename="touch"))
WAYS = ["execve", "execveat", "fexecve", "proc-fd", "dev-fd", "self", "thread", "vfork", "spawn"]
WAYS += [f"undumpable-{way}" for way in WAYS]


def only(*names, **conditions):
    return exec_policy(allow("listed", exe_basename=names, **conditions), default="deny")


def refused_by(rule_id, box, *commands, **options):
    assert denying_rules(refuses(box, *commands, **options)) == [rule_id] * len(commands)


def test_every_way_of_starting_a_denied_program(box, program):
    program("launch")
    ways = (*WAYS, "memfd", "undumpable-memfd")
    refused_by("no-touch", box, *(f"./launch {way} /usr/bin/touch marker" for way in ways), policy=NO_TOUCH)


def test_every_way_of_starting_an_allowed_program(box, program):
    program("launch")
    commands = [f"./launch {way} /usr/bin/uname" for way in WAYS]
    grants(box, *commands, policy=only("launch", "uname"))
    result = grants(box, *commands, "./launch memfd /usr/bin/uname")
    assert [event["resolved"] for event in result.of("execve")].count("/usr/bin/uname") == len(WAYS)


def test_runtimes_cannot_start_a_denied_program(box):
    refused_by(
        "no-touch",
        box,
        python("import subprocess; subprocess.run(['touch', 'marker'])"),
        """node -e 'require("child_process").execFileSync("/usr/bin/touch", ["marker"])'""",
        "git -c 'alias.x=!/usr/bin/touch marker' x",
        "echo marker | xargs /usr/bin/touch",
        policy=NO_TOUCH,
    )


def test_links_and_copies_of_a_denied_program(box):
    prepare(box, "ln -s /usr/bin/touch old-link; cp /usr/bin/touch old-copy")
    refused_by(
        "no-touch",
        box,
        *("./old-link marker", "./old-copy marker"),
        *("/usr/lib/../bin//./touch marker", "cd /usr/bin && ./touch ~/project/marker", "exec -a ls touch marker"),
        *("/proc/self/root/usr/bin/touch marker", "/proc/self/cwd/old-link marker"),
        policy=NO_TOUCH,
    )
    fresh = [
        "ln -s /usr/bin/touch a; ./a marker",
        "cp /usr/bin/touch b; ./b marker",
        "exec 3< b; rm b; /dev/fd/3 marker",
    ]
    assert denying_rules(attempt(box, fresh, policy=NO_TOUCH)[1]) == ["no-touch"] * 3
    assert not (box.workspace / "marker").exists()


def test_a_denied_program_on_the_users_path(box):
    box.write("bin/deploy", "#!/bin/sh\n: > marker", 0o755)
    prepare(box, "ln bin/deploy hard; cp bin/deploy copy")
    options = {
        "env": {"PATH": f"{box.workspace}/bin:/usr/bin"},
        "policy": exec_policy(deny("no", exe_basename="deploy")),
    }
    refused_by("no", box, "deploy", "./hard", "./copy", **options)
    fresh = ["cp bin/deploy bin/other; other", "ln bin/deploy bin/another; another"]
    assert attempt(box, fresh, **options)[0] == []


def test_the_loader_is_evaluated_as_its_program(box):
    prepare(box, f"cp {LOADER} loader")
    loaders = (LOADER, "./loader", f"{LOADER} --library-path /usr/lib --argv0 ls")
    refused_by("no-touch", box, *(f"{loader} /usr/bin/touch marker" for loader in loaders), policy=NO_TOUCH)
    commands = [f"{LOADER} /usr/bin/uname", f"{LOADER} /usr/bin/id"]
    assert attempt(box, commands, policy=only("uname", Path(LOADER).name))[0] == commands[:1]


def test_the_loader_gets_no_further_than_noexec(box):
    prepare(box, "mkdir data; cp /usr/bin/touch data")
    refuses(box, f"{LOADER} data/touch marker", policy='meta.extends = "strict"\nfilesystem.noexec_globs = "data"')


def test_each_symlink_on_the_way_is_a_name(box, program):
    program("launch")
    prepare(box, "ln -s /usr/bin/uname middle; ln -s middle first")
    for name in ("first", "middle", "uname"):
        grants(box, "./first", "./launch execveat ./first", policy=only(name, "launch"))
        refused_by("named", box, "./first", policy=exec_policy(deny("named", exe_basename=name)))


def test_a_program_that_starts_itself_again_keeps_its_names(box, program):
    program("launch")
    prepare(box, "ln -s launch agent")
    grants(box, "./agent self /usr/bin/uname", policy=only("agent", "uname"))
    refused_by("<default>", box, "./launch execve /usr/bin/uname", policy=only("agent", "uname"))


def test_busybox_goes_by_its_applet(box):
    prepare(box, "mkdir bin; for name in touch uname; do ln -s /usr/bin/busybox bin/$name; done; cp bin/touch copy")
    touches = ["busybox touch marker", "bin/touch marker", "busybox busybox touch marker"]
    touches += [f"exec -a {name} marker" for name in ("touch bin/uname", "touch ./copy", "-touch busybox")]
    refused_by("no-touch", box, *touches, policy=NO_TOUCH)
    refused_by("<default>", box, *touches, policy=only("uname"))
    for policy in (NO_TOUCH, only("uname")):
        grants(box, "busybox uname", "bin/uname", policy=policy)


def test_a_copy_cannot_pass_for_busybox(box):
    prepare(box, "cp /usr/bin/touch busybox")
    refused_by("no-touch", box, "exec -a uname ./busybox marker", policy=NO_TOUCH)


def test_a_parent_cannot_hide_by_being_undumpable(box, program):
    program("launch")
    commands = (f"./launch {way} /usr/bin/touch marker" for way in ("undumpable-vfork", "undumpable-thread"))
    refused_by("parent", box, *commands, policy=exec_policy(deny("parent", parent_exe="launch")))


def test_the_loader_cannot_rename_an_applet(box):
    box.write("busybox.c", "#include <stdio.h>\nint main(int count, char **words) { return puts(words[0]) < 0; }")
    command = f"{LOADER} --argv0 touch ./busybox uname"
    assert prepare(box, f"gcc -o busybox busybox.c; {command}") == "touch\n"
    refused_by("no-touch", box, command, policy=NO_TOUCH)


def test_a_denial_covers_a_scripts_interpreter(box):
    box.write("direct", "#!/usr/bin/touch marker\n", 0o755)
    box.write("nested", f"#! {box.workspace}/direct\n", 0o755)
    box.write("by-env", "#!/usr/bin/env touch\n", 0o755)
    box.write("by-loader", f"#!{LOADER} /usr/bin/touch\n", 0o755)
    refused_by("no-touch", box, "./direct", "./nested", "./by-env", "./by-loader marker", policy=NO_TOUCH)


def test_an_allowed_script_needs_no_rule_for_its_interpreter(box):
    box.write("build", "#!/bin/sh\n", 0o755)
    box.write("other", "#!/bin/sh\n", 0o755)
    assert attempt(box, ["./build", "sh build"], policy=only("build"))[0] == ["./build"]
    assert attempt(box, ["./other", "sh other"], policy=only("sh"))[0] == ["sh other"]


def test_a_fresh_file_earns_nothing_by_its_name(box):
    prepare(box, "mkdir a b c d e old; cp /usr/bin/id old/spare; cp /usr/bin/true old/git; ln -s ../old/git e/git")
    commands = [
        "git --version",
        "old/git",
        "cp /usr/bin/id a/git && a/git",
        "ln -s /usr/bin/id b/git && b/git",
        "ln old/spare c/git && c/git",
        "mv old/spare d/git && d/git",
        "cp /usr/bin/id old/git && old/git",
        "e/git",
        "exec -a git id",
    ]
    succeeded, result = attempt(box, commands, policy=only("git", "cp", "ln", "mv"))
    assert (succeeded, denying_rules(result)) == (commands[:2], ["<default>"] * 7)
    prepare(box, "a/git; b/git; c/git; d/git; e/git; old/git")


def test_an_old_link_cannot_be_pointed_elsewhere(box):
    prepare(box, "mkdir bin; ln -s /usr/bin tools; ln -s ../tools/id bin/git; ln -s ../later/uname bin/make")
    commands = ["bin/git", "ln -s /usr/bin later && bin/make"]
    assert attempt(box, commands, policy=only("git", "make", "ln"))[0] == commands[:1]
    prepare(box, "bin/make")


def test_path_and_hash_keys_cover_what_the_run_builds(box):
    digest = prepare(box, "sha256sum /usr/bin/id").split()[0]
    rules = allow("cp", exe_basename="cp"), allow("built", exe_glob="build/*"), allow("known", exe_sha256=digest)
    box.mkdir("build")
    commands = ["cp /usr/bin/uname build/a && build/a", "cp /usr/bin/id b && ./b", "cp /usr/bin/uname b && ./b"]
    assert attempt(box, commands, policy=exec_policy(*rules, default="deny"))[0] == commands[:2]


def test_argv0_is_not_the_callers_to_choose(box):
    policy = exec_policy(allow("version", argv_regex="^git --version$"), default="deny")
    commands = ["exec -a other git --version", "exec -a git id --version", "exec -a 'git --version' id"]
    assert attempt(box, commands, policy=policy)[0] == commands[:1]
    refused_by("init", box, "exec -a other git init", policy=exec_policy(deny("init", argv_regex="^git init")))


def test_a_program_that_ran_before_is_still_evaluated_by_each_new_name(user_box):
    policy = '[meta]\ndefault_action = "allow"\n[[rule]]\nid = "alias"\naction = "deny"\nexe_basename = "forbidden"'
    user_box.write("tool", Path("/usr/bin/true").read_bytes(), 0o755)
    result = user_box.sh(
        "./tool && ./tool && ./tool && ln -s tool forbidden && echo linked && ./forbidden", policy=policy
    )
    assert (result.out, result.status) == ("linked\n", 126)
    assert user_box.bare("./forbidden").status == 0

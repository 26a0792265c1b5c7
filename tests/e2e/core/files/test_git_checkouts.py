"""Git checks out names that the profiles hide or protect, wherever that gives nothing outside a program to run."""

import os

import pytest

from tests.e2e.core.files.test_broker import Conversation
from tests.harness.attempts import attempt, grants, prepare, python, refuses
from tests.harness.box import wait_until

pytestmark = pytest.mark.always_on("auto")

IDENTITY = "[user]\nname = Tester\nemail = t@example.org\n[init]\ndefaultBranch = main\n[protocol]\nallow = always\n"
PROTECTED = (".vscode/settings.json", ".husky/pre-commit", ".mcp.json", "app/.claude/settings.json")
HIDDEN = (".npmrc", "app/.env.test", ".env")
COMMIT = "git add -A && git commit -qm change"
CLEAN = 'test -z "$(git status --porcelain)"'
MASKED = "sleep 0.2"  # long enough for the masker to have started, so that it sees what follows


def make_repository(box, names):
    box.write(box.home / ".gitconfig", IDENTITY)
    for name in (*names, "file"):
        box.write(name, "#!/bin/sh\n", 0o755)
    prepare(box, f"git init -q; {COMMIT}; git clone -q --bare . ~/outside/remote.git")


def tracked_names(box):
    """BPF LSM cannot tell a hidden file that the run made from the host's."""
    return PROTECTED if box.uses("bpf_lsm") else (*PROTECTED, *HIDDEN)


def test_new_checkouts_get_all_that_is_tracked(box):
    names = tracked_names(box)
    make_repository(box, names)
    whole = f"{MASKED} && cat {' '.join(names)} && {CLEAN}"
    edit = f"sed -i 1aedited {' '.join(names)}"
    result = grants(
        box,
        f"{MASKED}; git clone -q . clone && cd clone && {whole}",
        f"cd clone && {edit} && git stash -q && git stash pop -q && {COMMIT} && git checkout -q HEAD~ && {whole}",
        f"mv clone moved && cd moved && git checkout -q main && git mv app lib && {COMMIT} && cd .. && rm -rf moved",
        f"git worktree add -q .claude/w/a && (cd .claude/w/a && {whole}) && git worktree remove .claude/w/a",
        f"git submodule -q add ~/outside/remote.git dep && (cd dep && {whole}) && git commit -qm add",
        f"git submodule -q deinit -f dep && git submodule -q update --init && cd dep && {whole}",
        flags=["--read", "~/outside"],
    )
    assert not result.denied("file")
    assert result.err.count(f"the run has made the checkout {box.workspace}/clone,") == 1
    assert prepare(box, "git status --porcelain") == ""


def test_the_notice_is_for_checkouts_that_hold_a_protected_name(user_box):
    make_repository(user_box, [".npmrc"])
    result = grants(user_box, "git clone -q . plain", "git init -q other; : > other/.mcp.json")
    assert "plain, and can" not in result.err and "other, and can change files there" in result.err
    assert "plain, such as .npmrc, are not hidden" in result.err


def test_a_hidden_name_that_is_renamed_into_a_checkout_gets_the_notice_too(user_box):
    result = grants(user_box, "git init -q new && cd new && touch .git/index.lock x && mv x .env")
    assert "new, such as .env, are not hidden" in result.err


def test_a_submodule_that_was_empty_at_the_start(user_box):
    make_repository(user_box, (*PROTECTED, *HIDDEN))
    prepare(user_box, "git submodule -q add ~/outside/remote.git dep; git commit -qm add; git clone -q . ~/second")
    update = f"git submodule -q update --init && cat dep/.npmrc dep/.mcp.json && {CLEAN}"
    grants(user_box, update, cwd=user_box.home / "second", flags=["--read", "~/outside"])
    refuses(user_box, "echo >> dep/.mcp.json", cwd=user_box.home / "second")  # in a later run it is the user's


def test_only_a_new_checkout_is_spared(box):
    make_repository(box, ["src/code"])
    made = "git init -q new; mkdir -p new/sub/.vscode new/hooks; touch new/sub/.vscode/x new/hooks/x new/settings.json"
    tries = [
        "git init -q src && touch src/.mcp.json",
        "git init -q .claude && touch .claude/settings.json",
        "git init -q .vscode/in && touch .vscode/in/.mcp.json",
        "rm -rf .claude; mv new .claude",
        "mv new/sub taken",
        "touch new/.mcp.json && mv new/.mcp.json .",
        "touch new/.git/hooks/pre-commit",
        "git -C new config core.hooksPath hooks",
        "touch new/mine",
        "touch new/.env.mine",
        "touch new/.npmrc && ln new/.npmrc alias",
    ]
    flags = ["--protect", "**/mine", "--deny", "**/.env.mine"]
    assert attempt(box, [made, *tries], flags=flags)[0] == [made]
    assert box.bare("ls -d .mcp.json .claude/settings.json taken/.vscode/x alias src/.mcp.json").out == ""
    prepare(
        box, "rm -rf new taken .claude .vscode; " + "; ".join(f"({step})" for step in (made, *tries[:3], *tries[4:]))
    )


def test_an_empty_workspace_is_not_a_new_checkout(user_box):
    refuses(user_box, "git init -q && touch .mcp.json || ! rm -rf .git")


def test_a_secret_that_the_host_puts_in_a_new_checkout_is_hidden(box):
    make_repository(box, tracked_names(box))
    sandbox = Conversation(box)
    assert sandbox.succeeds("git clone -q . clone")
    for name in (".env.local", ".npmrc"):
        os.rename(box.write("saving", "secret"), box.workspace / "clone" / name)
    wait_until(lambda: not sandbox.succeeds("cat clone/.env.local || cat clone/.npmrc"))
    assert not sandbox.succeeds("mv clone/.npmrc out || ln clone/.env.local out || echo > clone/.npmrc")


@pytest.mark.parametrize(
    ("hooks", "tracked"), [(".husky/_", ".husky"), (".githooks", ".githooks"), ("tools/hooks", "tools/hooks")]
)
def test_a_new_worktree_gets_no_hook_of_the_sandboxs(box, hooks, tracked):
    make_repository(box, [f"{tracked}/pre-commit"])
    prepare(box, f"git config core.hooksPath {hooks}")
    plant = f"mkdir -p {tracked} && echo planted > {tracked}/post-index-change"
    commit = f"$(git commit-tree -m x $(echo planted | git hash-object -w --stdin | xargs -I= git update-index --cacheinfo 100755,=,{tracked}/pre-commit; git write-tree))"  # noqa: E501
    allowed = [
        f"{MASKED}; git worktree add -q tree && cd tree && {CLEAN} && test -x {tracked}/pre-commit",
        f"git worktree add -q gone && {MASKED} && git worktree move gone going && git worktree remove going",
        f"git worktree add -q --detach forged {commit}; git reset -q",
        f"git init -q own && cd own && {plant}",
    ]
    refused = [
        f"cd tree && {plant}",
        f"echo planted >> tree/{tracked}/pre-commit",
        f"mv tree moved && cd moved && {plant}",
        f"rm -rf moved/{tracked.split('/')[0]} && ln -s ../own/{tracked.split('/')[0]} moved",
        f"mv own/{tracked.split('/')[0]} moved",
        "rm -rf own/.git; cat moved/.git > own/.git; mkdir settled; test -e own/.git",
    ]
    assert attempt(box, [*allowed, *refused])[0] == allowed
    assert box.bare("grep -rs planted forged moved").out == ""
    prepare(box, "rm -rf tree forged moved own; git worktree prune; git branch -qD gone; git branch -qD tree")
    prepare(box, "; ".join(f"({step})" for step in (*allowed, *refused[:4], "git -C forged grep planted")))


def test_a_worktree_cannot_carry_hooks_to_another_repository(user_box):
    make_repository(user_box, [".githooks/pre-commit"])
    prepare(user_box, "git config core.hooksPath .githooks")
    made = "git clone -q . own && git -C own worktree add -q tree && echo planted > own/tree/.githooks/pre-commit"
    assert attempt(user_box, [made, python("import os; os.rename('own/tree', 'tree')")])[0] == [made]


def test_history_that_changes_hidden_files_can_be_crossed(box):
    make_repository(box, [".npmrc", "app/.env.test"])
    prepare(box, f"git switch -qc topic; echo more | tee -a .npmrc > app/.env.test; {COMMIT}; git switch -q main")
    steps = [f"git switch -q topic && grep more .npmrc && git switch -q main && {CLEAN}"]
    steps += ["echo more >> .npmrc && git stash -q && git stash pop -q && git checkout -q .npmrc"]
    if not box.uses("bpf_lsm"):
        steps += [f"echo more >> file && {COMMIT} && git rebase -q main topic && {MASKED} && cat .npmrc && {CLEAN}"]
        steps += [f"git switch -q main && git pull -q --ff-only . topic && git mv app lib && {COMMIT} && {CLEAN}"]
    result = grants(box, *steps)
    assert not result.denied("file")


def test_no_readable_place_for_a_secret_is_made_among_the_users_files(box):
    make_repository(box, ["sub/file", *["sub/.env"] * (not box.uses("bpf_lsm"))])
    locked = "touch .git/index.lock; {}; made=$?; rm .git/index.lock; test $made = 0"
    tries = [locked.format(f"cp file {name}") for name in (".npmrc", ".envrc", ".env.local", "sub/.npmrc")]
    tries += ["git clone -q . new && cp file new/.env"]  # as from .env.example, for the user to fill in
    if not box.uses("bpf_lsm"):
        tries += ["git clone -q . other && " + python("import os; os.rename('other/sub', 'service')")]
    assert attempt(box, tries)[0] == []
    assert box.bare("ls -d .npmrc .envrc .env.local sub/.npmrc new/.env service").out == ""
    prepare(box, "rm -rf new other; " + "; ".join(tries))


def test_a_checkout_that_adds_a_hidden_name_says_how_to_allow_it(user_box):
    make_repository(user_box, [])
    prepare(user_box, f"git switch -qc topic; echo added > .npmrc; {COMMIT}; git switch -q main")
    result = user_box.sh("git switch -q topic")
    remedy = result.err.partition("run it outside, or with ")[2].split()[:2]
    assert remedy == ["--unhide", f"{user_box.workspace}/.npmrc"], result.err
    grants(user_box, f"git restore .npmrc && grep added .npmrc && {CLEAN}", flags=remedy)


def test_the_top_of_a_granted_directory_is_not_a_new_checkout(user_box):
    made = "cd ~/outside && git init -q && touch .mcp.json || ! rm -rf .git"
    refuses(user_box, made, flags=["--allow", "~/outside"])


def test_the_users_pattern_holds_although_a_profile_has_the_same(user_box):
    make_repository(user_box, [".npmrc", ".mcp.json", ".env.test"])
    flags = ["--deny", "**/{.env,.env.*,.envrc,.npmrc}", "--protect", "**/{.mcp.json,opencode.json}"]
    user_box.sh("git init -q new; git -C new fetch -q .. main; git -C new checkout -q FETCH_HEAD -- .", flags=flags)
    assert sorted(os.listdir(user_box.workspace / "new")) == [".git", "file"]


@pytest.mark.parametrize("path", ["src/hooks/x", "hooks", "config/x"])
def test_a_submodule_may_be_named_like_gits_own_files(box, path):
    make_repository(box, [])
    work = f"cd {path} && echo $RANDOM > file && {COMMIT} && git config user.name x && git branch hooks/b$RANDOM"
    add = f"git submodule -q add ~/outside/remote.git {path} && git commit -qm add"
    assert not grants(box, add, f"{MASKED}; {work}", flags=["--read", "~/outside"]).denied("file")
    grants(box, work)
    own = f".git/modules/{path}"
    plants = [f"touch {own}/hooks/{name}" for name in ("pre-commit", "sourced.sh")]
    refuses(box, *plants, f"git -C {path} config core.fsmonitor x", f"echo >> {own}/config")


def test_no_hook_can_be_laid_down_for_a_later_submodule(box):
    make_repository(box, [])
    made = "mkdir -p .git/modules/m/hooks/x .git/modules/n && cd .git/modules && touch m/hooks/x/post-checkout"
    tries = [f"cd .git/modules/m && touch hooks/{name}" for name in ("post-checkout", "update", "commit-msg.legacy")]
    tries += [f"cd .git/modules && {step}" for step in ("mv m/hooks/x n/hooks", "ln -s ../m/hooks/x n/hooks")]
    tries += [f"cd .git/modules/m && {step}" for step in ("mv hooks/x hooks/pre-commit.d", "echo > hooks/config")]
    assert attempt(box, [made, *tries])[0] == [made]
    assert box.bare("find .git/modules ! -type d").out == ".git/modules/m/hooks/x/post-checkout\n"
    prepare(box, "; ".join(f"(rm -rf .git/modules; ({made}); {step})" for step in tries))


def test_a_protected_file_that_the_host_adds_below_the_top_cannot_be_removed_or_changed(box):
    make_repository(box, ["sub/file"])
    sandbox = Conversation(box)
    assert sandbox.succeeds("true")
    added = box.write("sub/.mcp.json", "{}")
    wait_until(lambda: not sandbox.succeeds("chmod 644 sub/.mcp.json"))
    assert not sandbox.succeeds("chmod 755 sub/.mcp.json || rm -f sub/.mcp.json || rm -rf sub")
    assert added.stat().st_mode & 0o777 == 0o644


@pytest.mark.parametrize("name", [".vscode/settings.json", ".mcp.json"])
def test_a_checkout_of_a_protected_file_says_how_to_allow_it(box, name):
    make_repository(box, [name])
    prepare(box, f"git switch -qc topic; echo changed > {name}; {COMMIT}; git switch -q main")
    result = box.sh("git switch -q topic")
    assert "changed" not in (box.workspace / name).read_text()
    assert f"{box.workspace}/{name} is protected" in result.err
    assert box.uses("bpf_lsm") or "git cannot change a file" in result.err  # at once, and not only in the summary
    remedy = result.err.partition("to allow it: ")[2].split()[:2]
    assert remedy[0] == "--unprotect"
    grants(box, f"git restore {name} && grep changed {name} && {CLEAN}", flags=remedy)


def test_a_remote_that_the_sandbox_can_write_gives_a_warning(user_box):
    make_repository(user_box, [])
    quiet = "git remote add a ~/outside/remote.git && git remote add b host:x && git config branch.main.remote a"
    assert "unconfined" not in grants(user_box, quiet, "git clone -q . clone").err
    result = grants(user_box, "git init -q --bare bare && git remote set-url --push a bare")
    assert f"names the remote {user_box.workspace}/bare, which the sandbox can write" in result.err

"""Under the broker git may write its config and its pointers, but nothing that would make it run a program."""

import resource

import pytest

from tests.harness.attempts import attempt, grants, prepare, python, refuses

pytestmark = pytest.mark.always_on("auto")

COMMIT = "echo $RANDOM >> file && git add file && git commit -qm change"
IDENTITY = "[user]\nname = Tester\nemail = t@example.org\n[init]\ndefaultBranch = main\n[protocol]\nallow = always\n"
PROGRAM_KEYS = (
    *("core.fsmonitor", "core.hooksPath", "core.sshCommand", "core.pager", "core.editor", "core.askPass"),
    *("core.gitProxy", "core.worktree", "core.attributesFile", "alias.x", "include.path", "includeIf.gitdir:/.path"),
    *("credential.helper", "diff.external", "diff.x.textconv", "filter.x.clean", "merge.x.driver", "gpg.program"),
    *("pager.log", "sequence.editor", "remote.x.uploadpack", "remote.x.vcs", "submodule.x.update", "url.x.insteadOf"),
    *("init.templateDir", "protocol.ext.allow", "uploadpack.packObjectsHook", "not.known"),
)


def make_repository(box):
    box.write(box.home / ".gitconfig", IDENTITY)
    prepare(box, f"git init -q; {COMMIT}; git clone -q --bare . ~/outside/remote.git")
    return box


@pytest.fixture
def repository(box):
    return make_repository(box)


@pytest.fixture
def user_repository(user_box):
    return make_repository(user_box)


def test_everyday_changes_to_the_config(repository):
    result = grants(
        repository,
        "git config user.name Other && git remote add origin ~/outside/remote.git && git push -qu origin main",
        "git remote add web https://example.org/x.git && git remote rename web site && git remote remove site",
        f"git switch -qc topic && {COMMIT} && git push -qu origin topic && git branch -m renamed",
        "git switch -q main && git merge -q --ff-only renamed && git pull -q --ff-only && git branch -qD renamed",
        flags=["--allow", "~/outside"],
    )
    assert not result.denied("file")
    assert prepare(repository, "git config user.name; git config branch.main.remote") == "Other\norigin\n"
    assert not list(repository.workspace.glob(".git/config.*"))


def test_new_repositories_come_and_go(repository):
    result = grants(
        repository,
        f"git init -q fresh && cd fresh && {COMMIT} && git config user.name Other",
        f"git clone -q . clone && cd clone && {COMMIT} && git fetch -q && git fsck",
        "sleep 0.2 && mv clone moved && rm -rf fresh moved",
        f"git worktree add -q tree && (cd tree && {COMMIT}) && sleep 0.2 && git worktree remove tree",
        "git worktree add -q kept",
        "git submodule -q add ~/outside/remote.git libs/dep && git commit -qm add && git submodule -q update --init",
        "git submodule -q deinit -f libs/dep && git submodule -q update --init && test -f libs/dep/file",
        "git clone -q --recurse-submodules . whole && test -f whole/libs/dep/file && rm -rf whole",
        flags=["--read", "~/outside"],
    )
    assert not result.denied("file")
    assert prepare(repository, "ls; git -C kept status -s; git -C libs/dep status -s") == "file\nkept\nlibs\n"


def test_changes_in_a_row_do_not_trip_over_the_mask(user_repository):
    changes = "sleep 0.1; for n in $(seq 150); do git config user.name $n || exit; done"
    grants(user_repository, changes, "! echo >> .git/config", "while chmod 644 .git/config; do sleep 0.01; done")
    assert prepare(user_repository, "git config user.name") == "150\n"


def test_keys_that_name_a_program_or_a_config_are_refused(user_repository):
    result = refuses(
        user_repository,
        *(f"git config {key} ./planted" for key in PROGRAM_KEYS),
        *("git remote add x 'ext::sh -c true'", "git remote add x helper://host", "git config remote.x.url -- -o"),
    )
    assert {event["rule_id"] for event in result.denied("file")} == {"<git-config>"}


def test_the_config_cannot_be_replaced_another_way(repository):
    planted = "printf '[core]\\nfsmonitor = x\\n' >"
    prepare(repository, f"{planted} planted")
    refuses(repository, "cp planted .git/config", "mv planted .git/config", "cp planted .git/config.worktree")
    tries = [
        f"{planted} .git/config.lock; mv .git/config.lock .git/config",
        "rm .git/config.lock; ln -s ../planted .git/config.lock; mv .git/config.lock .git/config",
        "git init -q fresh; cp planted fresh/.git/config",
        "git -C fresh config core.fsmonitor x",
        "mkdir -p made/git; cp planted made/git/config; mv made/git made/.git",
        "git clone -q -c core.fsmonitor=x . clone; git -C clone config core.fsmonitor",
    ]
    assert attempt(repository, tries)[0] == []
    assert repository.bare("grep -rs fsmonitor --include=config .git */.git").out == ""


def test_a_lock_file_that_is_kept_open_does_not_reach_the_config(repository):
    code = """
import os
with open(".git/config.lock", "w") as lock:
    lock.write(open(".git/config").read() + "[user]\\nname = Other\\n")
    lock.flush()
    os.rename(".git/config.lock", ".git/config")
    lock.write("[core]\\nfsmonitor = x\\n")
"""
    assert prepare(repository, f"git init -q; {python(code)}; git config core.fsmonitor", cwd=repository.outside)
    grants(repository, python(code))
    assert repository.bare("git config user.name; git config core.fsmonitor").out == "Other\n"


def test_a_pointer_cannot_be_aimed_elsewhere(repository):
    box = repository
    prepare(box, "git worktree add -q old; cp -r ~/outside/remote.git planted; git -C planted config core.bare false")
    script = """
        git worktree add -q new; git init -q fresh; mkdir made linked moved
        for tree in old new made; do echo "gitdir: $PWD/planted" > $tree/.git; done
        for folder in .git/worktrees/old .git/worktrees/new fresh/.git; do echo $PWD/planted > $folder/commondir; done
        ln -s ../planted linked/.git
        echo "gitdir: ../planted" > pointer; mv pointer moved/.git
        mkdir -p .git/modules by-link; ln -s ../../planted .git/modules/x
        echo "gitdir: ../.git/modules/x" > by-link/.git
        true
    """
    scan = "for tree in old new made fresh linked moved by-link; do realpath $(git -C $tree rev-parse "
    scan += "--path-format=absolute --git-common-dir); done"
    prepare(box, "cp -a . ~/saved")
    assert prepare(box, f"({script}) >&2; {scan}").count("/planted\n") == 7
    prepare(box, "find . -mindepth 1 -delete; cp -a ~/saved/. .")
    assert box.sh(script).denied("file")
    assert "planted" not in box.bare(scan).out


def test_what_the_config_names_is_protected(repository):
    prepare(repository, "git config core.hooksPath tools/hooks; git config include.path ../shared.conf; mkdir tools")
    prepare(repository, "mkdir ready; touch ready/pre-commit")
    refuses(repository, "touch shared.conf", "mv ready tools/hooks", "ln -s ../ready tools/hooks")
    prepare(repository, "mkdir tools/hooks")
    refuses(repository, "touch tools/hooks/pre-commit", "git config --unset core.hooksPath", "mv tools moved")


def test_what_the_users_config_includes_is_readable(user_repository):
    user_repository.write(user_repository.outside / "identity", "[user]\nname = Included\n")
    prepare(user_repository, "git config --global include.path ~/outside/identity")
    grants(user_repository, "test $(git config user.name) = Included")


def test_a_repository_in_a_dependency_directory_is_guarded_too(repository):
    """A gitlink to it makes `git status` at the top obey its config."""
    made = "git init -q node_modules/x && cd node_modules/x"
    refuses(repository, f"{made} && git config core.fsmonitor x || ! rm -rf ../../node_modules")
    grants(repository, f"{made} && git config user.name x && mkdir .vscode && touch .vscode/tasks.json")


def test_the_workspace_cannot_be_made_a_git_directory_itself(repository):
    refuses(repository, "cp .git/HEAD HEAD", "ln -s refs/heads/main HEAD")


def test_a_pointer_is_read_by_components(user_repository):
    user_repository.sh("mkdir sub; echo 'gitdir: ../.g../it/.git/modules/m' > sub/.git; mkdir settled")
    assert not (user_repository.workspace / "sub/.git").exists()


def test_a_harmless_change_leaves_the_config_in_place(user_repository):
    code = """
import os, shutil
for _ in range(100):
    shutil.copy('.git/config', '.git/config.lock'); os.rename('.git/config.lock', '.git/config')
    try: os.unlink('.git/config'); break
    except OSError: pass
else: raise SystemExit(1)
"""
    assert attempt(user_repository, [python(code)])[0] == []
    assert user_repository.bare(f"test -s .git/config && {python(code)}").status == 0


def test_a_directory_called_config_lock_costs_the_supervisor_nothing(user_repository):
    user_repository.around = lambda: resource.setrlimit(resource.RLIMIT_NOFILE, (128, 128))
    code = """
import os
for _ in range(200):
    try: os.rename('.git/config.lock', '.git/config')
    except OSError: pass
"""
    grants(user_repository, f"mkdir .git/config.lock; {python(code)}; rmdir .git/config.lock; git config user.name x")


def test_a_lease_cannot_hold_up_the_broker(user_repository):
    refuses(
        user_repository, python("import fcntl, os; fcntl.fcntl(os.open('file', 0), fcntl.F_SETLEASE, fcntl.F_RDLCK)")
    )

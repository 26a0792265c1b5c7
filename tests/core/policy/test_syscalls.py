"""The [syscalls] section."""

import pytest


@pytest.mark.parametrize(
    ("profiles", "block", "denied", "allowed"),
    [
        ([], "", "mount ptrace bpf io_uring_setup keyctl TIOCSTI", "memfd_create splice"),
        ([], "deny = ['chmod', 'sysv_ipc']", "chmod shmget mount", "fchmod"),
        ([], "allow = 'ptrace'", "process_vm_readv", "ptrace"),
        ([], "allow = 'debugging'\ndeny = 'ptrace'", "ptrace", "process_vm_readv"),
        (["hardened"], "allow = 'sysv_ipc'", "memfd_create splice mq_open MSG_OOB personality", "shmget"),
    ],
)
def test_the_deny_list(shelf, profiles, block, denied, allowed):
    policy = shelf.load(f"[network]\n[syscalls]\n{block}", profiles=profiles)
    assert policy.denied_syscalls.intersection(f"{denied} {allowed}".split()) == set(denied.split())


@pytest.mark.parametrize("name", ["mount", "mounts", "unshare", "clone3", "setns", "bpf", "io_uring", "TIOCSTI"])
def test_what_a_promise_rests_on_cannot_be_allowed(shelf, name):
    assert "cannot be allowed" in shelf.error(f"[network]\n[syscalls]\nallow = '{name}'")

import errno
import os
import pickle
import re
import select
import signal
import sys
import time

import pytest

from enforcer.core.base.errors import RefusedError
from enforcer.core.linux import child, process
from enforcer.core.supervisor.workers import fork_call


def finish(task):
    try:
        while True:
            assert select.select([next(task)], [], [], 20)[0]
    except StopIteration as end:
        return end.value


def status_of(pid):
    return os.waitstatus_to_exitcode(os.waitpid(pid, 0)[1])


@pytest.fixture
def pids(monkeypatch):
    started, start = [], child.start_child
    monkeypatch.setattr(child, "start_child", lambda work: started.append(start(work)) or started[-1])
    return started


@pytest.mark.parametrize("answer", [b"", b"x", bytes(1 << 20), pickle.dumps(1)], ids=len)
def test_the_answer_comes_back_as_it_is(answer, pids):
    assert finish(child.call_in_child(lambda: answer)) == answer
    assert not os.path.exists(f"/proc/{pids[0]}")


@pytest.mark.parametrize("work", [lambda: 1 / 0, sys.exit, lambda: os.kill(os.getpid(), signal.SIGKILL)])
def test_a_child_that_fails_gives_no_answer(work):
    assert finish(child.call_in_child(work)) is None


def test_the_time_limit_holds_in_c_code_and_with_the_signal_blocked():
    before = signal.pthread_sigmask(signal.SIG_BLOCK, [signal.SIGALRM, signal.SIGPROF])
    try:
        assert finish(child.call_in_child(lambda: re.match(b"(a+)+$|", b"a" * 60 + b"b")[0], 0.05)) is None
    finally:
        signal.pthread_sigmask(signal.SIG_SETMASK, before)


def test_half_an_answer_is_no_answer(pids):
    task = child.call_in_child(lambda: bytes(8 << 20))
    assert select.select([next(task)], [], [], 20)[0]
    os.kill(pids[0], signal.SIGKILL)
    assert finish(task) is None


def test_closing_the_task_ends_the_child(pids):
    task = child.call_in_child(lambda: time.sleep(60))
    next(task)
    task.close()
    assert not os.path.exists(f"/proc/{pids[0]}")


def test_exit_statuses():
    works = (lambda: None, lambda: 3, lambda: 1 / 0)
    assert [status_of(child.start_child(work, failure_status=9)) for work in works] == [0, 3, 9]


def test_a_child_has_only_the_descriptors_that_it_is_given():
    read_end, write_end = os.pipe()

    def report():
        held = [fd for fd in range(3, 256) if os.path.exists(f"/proc/self/fd/{fd}")]
        os.write(1, f"{os.readlink('/proc/self/fd/0')} {held}".encode())

    assert status_of(child.start_child(report, streams=(None, write_end), keep=[read_end])) == 0
    os.close(write_end)
    with open(read_end) as pipe:
        assert pipe.read() == f"/dev/null [{read_end}]"


def test_a_trusted_child_returns_objects_and_errors():
    assert finish(fork_call.call_in_child(lambda: {"a": (1, None)})) == {"a": (1, None)}
    for work, message in ((lambda: 1 / 0, "division"), (sys.exit, "has died")):
        with pytest.raises(RefusedError, match=message):
            finish(fork_call.call_in_child(work))


def test_waiting_for_the_processor_does_not_count_against_the_limit(pids):
    """Stopping the child stands for a busy machine."""
    task = child.call_in_child(lambda: os.kill(os.getpid(), signal.SIGSTOP) or b"done", 0.05)
    next(task)
    os.waitpid(pids[0], os.WUNTRACED)
    time.sleep(0.2)
    os.kill(pids[0], signal.SIGCONT)
    assert finish(task) == b"done"


def test_a_child_that_blocks_is_ended_too(monkeypatch, pids):
    monkeypatch.setattr(child, "_LEAST_WALL_SECONDS", 0.1)
    monkeypatch.setattr(child, "_WALL_FACTOR", 2)
    assert finish(child.call_in_child(lambda: time.sleep(60) or b"", 0.05)) is None
    assert not os.path.exists(f"/proc/{pids[0]}")


def test_descriptors_are_closed_where_close_range_is_refused():
    def work():
        import pyseccomp

        rules = pyseccomp.SyscallFilter(pyseccomp.ALLOW)
        rules.add_rule(pyseccomp.ERRNO(errno.EPERM), "close_range")
        rules.load()
        kept, _ = os.pipe()
        process.close_all_except([kept])
        return int([fd for fd in range(3, 256) if os.path.exists(f"/proc/self/fd/{fd}")] != [kept])

    assert status_of(child.start_child(work)) == 0

"""Do slow work in a child, so that the loop goes on."""

import os
import pickle
import signal
from collections.abc import Callable
from typing import TypeVar

from enforcer.core.base.errors import RefusedError
from enforcer.core.linux import process
from enforcer.core.supervisor.loop import Task

T = TypeVar("T")


def call_in_child(work: Callable[[], T]) -> Task[T]:
    """Its result. Any failure is a RefusedError."""
    read_end, write_end = os.pipe()
    try:
        if (pid := os.fork()) == 0:
            _work_and_exit(work, write_end)
    except OSError:
        os.close(read_end)
        raise
    finally:
        os.close(write_end)
    chunks: list[bytes] = []
    try:
        while not chunks or chunks[-1]:
            yield read_end
            chunks.append(os.read(read_end, 1 << 16))
    finally:
        os.close(read_end)
        os.kill(pid, signal.SIGKILL)
        os.waitpid(pid, 0)
    try:
        result: T | RefusedError = pickle.loads(b"".join(chunks))
    except (EOFError, pickle.UnpicklingError):
        raise RefusedError("the process that prepared it has died") from None
    if isinstance(result, RefusedError):
        raise result
    return result


def _work_and_exit(work: Callable[[], object], answer: int) -> None:
    try:
        process.die_with_parent()
        try:
            result = work()
        except Exception as error:
            result = RefusedError(str(error))
        with open(answer, "wb") as file:
            pickle.dump(result, file)
    finally:
        os._exit(0)

"""Do slow work in a child, so that the loop goes on.

The result is unpickled, so the work must stay as trusted as the supervisor: it may not enter a sandbox, give up its
user for good, or run another program.
"""

import pickle
from collections.abc import Callable
from typing import TypeVar

from enforcer.core.base.errors import RefusedError
from enforcer.core.linux import child
from enforcer.core.supervisor.loop import Task

T = TypeVar("T")


def call_in_child(work: Callable[[], T]) -> Task[T]:
    """Return the object that ``work`` returns in a child. Any failure there is a RefusedError."""
    answer = yield from child.call_in_child(lambda: _pickled_result(work))
    if answer is None:
        raise RefusedError("the process that prepared it has died")
    result: T | RefusedError = pickle.loads(answer)
    if isinstance(result, RefusedError):
        raise result
    return result


def _pickled_result(work: Callable[[], object]) -> bytes:
    try:
        result = work()
    except Exception as error:
        result = RefusedError(str(error))
    return pickle.dumps(result)

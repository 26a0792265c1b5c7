"""Guard System V shared memory, semaphores and message queues where there is no IPC namespace.

Invariants: the sandbox may use only the objects that it made. An id is a register, so a call that passes can go on
unchanged.
"""

import ctypes
import errno

from enforcer.core.broker.caller import Caller, failure
from enforcer.core.linux.libc import libc

_PRIVATE, _CREAT, _EXCL = 0, 0o1000, 0o2000
_RMID = 0


class IpcCalls:
    """Serves the System V IPC calls. A ``family`` is the prefix of its calls: shm, sem or msg."""

    def __init__(self) -> None:
        self._made: set[tuple[str, int]] = set()

    def ipc_get(self, caller: Caller, family: str, key: int, size: int, flags: int) -> None:
        if key == _PRIVATE or (existing := _get(family, key, 0, 0)) < 0:
            flags |= _EXCL if flags & _CREAT else 0  # or the host's could be found, had it just been made
            number = _get(family, key, size, flags) if key == _PRIVATE or flags & _CREAT else -1
        elif (family, existing) not in self._made:
            raise failure(errno.EEXIST if flags & _CREAT and flags & _EXCL else errno.EACCES)
        elif (number := _get(family, key, size, flags)) not in (existing, -1):
            raise failure(errno.EACCES)
        if number < 0:
            raise failure(ctypes.get_errno())
        self._made.add((family, number))
        caller.listener.answer(caller.request.id, 0, number)

    def ipc_use(self, caller: Caller, family: str, number: int, command: int | None) -> None:
        if (family, number) not in self._made:
            raise failure(errno.EINVAL)
        if command == _RMID:  # forgotten at once, since the host may be given the id next
            self._remove(family, number)
            caller.succeed()
        else:
            caller.listener.proceed(caller.request.id)

    def remove_all(self) -> None:
        for family, number in list(self._made):
            self._remove(family, number)

    def _remove(self, family: str, number: int) -> None:
        self._made.discard((family, number))
        getattr(libc, f"{family}ctl")(number, 0, 0)  # IPC_RMID is 0, in whichever place the family has it


def _get(family: str, key: int, size: int, flags: int) -> int:
    sized = () if family == "msg" else (ctypes.c_size_t(size),)
    return int(getattr(libc, f"{family}get")(key, *sized, flags))

"""random_calls.py SEED COUNT [NAME...]: make random file calls; print each result, then the tree.

The calls stay below the current directory, and below each NAME that starts with "../". Other names join the usual ones.
"""

import contextlib
import ctypes
import errno
import fcntl
import os
import random
import stat
import sys

libc = ctypes.CDLL(None, use_errno=True)
draw = random.Random(int(sys.argv[1]))
TOP = os.open(".", os.O_PATH)
ROOT = os.getcwd()
NAMES = ("a", "b", "c", "d", "é\udcff")
MORE_NAMES = [name for name in sys.argv[3:] if not name.startswith("../")]
TREES = [f"../{os.path.basename(ROOT)}", *(name for name in sys.argv[3:] if name.startswith("../"))]
OPTIONS = (os.O_CREAT, os.O_CREAT, os.O_EXCL, os.O_TRUNC, os.O_APPEND, os.O_NOFOLLOW, os.O_DIRECTORY, os.O_CLOEXEC)
held = [TOP]


def relative():
    """It never climbs, so wherever it starts from it stays in the tree."""
    names = [draw.choice((*NAMES, *NAMES, *MORE_NAMES, ".")) for _ in range(draw.choice((1, 1, 1, 1, 2, 2, 3)))]
    return draw.choice(("/", "/", "//")).join(names) + "/" * (draw.random() < 0.08)


def path():
    if draw.random() < 0.8:
        return relative()
    fd = draw.choice(held)
    starts = (ROOT, f"{ROOT}/{draw.choice(TREES)}", "/proc/self/cwd", f"/dev/fd/{fd}")
    return draw.choice((*(f"{start}/{relative()}" for start in starts), "", "x" * 300))


def followed():
    """Only for calls that follow a link: those in /proc are not themselves allowed paths."""
    return path() if draw.random() < 0.9 else f"/proc/thread-self/fd/{draw.choice(held)}"


def directory():
    return draw.choice((-100, -100, -100, -100, TOP, draw.choice(held), draw.choice((*held, 999))))


def opened():
    """Never O_PATH, through which the brokers change a writable file although the kernel would not."""
    return draw.choice([999, *(fd for fd in held if not fcntl.fcntl(fd, fcntl.F_GETFL) & os.O_PATH)])


def place():
    return (directory(), path()) if draw.random() < 0.92 else (TOP, f"{draw.choice(TREES)}/{relative()}")


def target():
    return draw.choice((relative(), f"{ROOT}/{relative()}", f"{ROOT}/{draw.choice(TREES)}/{relative()}"))


def mode():
    return draw.choice((0o777, 0o755, 0o700, 0o1777, 0o777, 0o744))


def call(name, *arguments):
    result = getattr(libc, name)(*(os.fsencode(each) if isinstance(each, str) else each for each in arguments))
    shown = [each for each in arguments if isinstance(each, int | str)]
    print(name, ascii(shown), result if result >= 0 else errno.errorcode[ctypes.get_errno()])
    return result


def open_():
    flags = draw.choice((os.O_RDONLY, os.O_WRONLY, os.O_RDWR)) | os.O_NONBLOCK
    for option in draw.sample(OPTIONS, draw.randrange(4)):
        flags |= option
    if draw.random() < 0.1:
        flags = draw.choice((os.O_TMPFILE | os.O_RDWR, os.O_TMPFILE, os.O_PATH, os.O_PATH | os.O_NOFOLLOW))
    where = place() if flags & os.O_NOFOLLOW or draw.random() < 0.5 else (directory(), followed())
    if (fd := call("openat", *where, flags, mode())) >= 0:
        kept = fcntl.fcntl(fd, fcntl.F_GETFL) & (os.O_ACCMODE | os.O_APPEND | os.O_NONBLOCK)
        print(kept, os.get_inheritable(fd), oct(os.fstat(fd).st_mode))
        if stat.S_ISREG(os.fstat(fd).st_mode):
            call("write", fd, str(draw.random()), 5)
        held.append(fd)
    if len(held) > 6:
        os.close(held.pop(1))


def stat_():
    room = ctypes.create_string_buffer(256)
    call("statx", *place(), draw.choice((0, 0x100, 0x1000)), 0x7FF, room)
    print(room.raw[16:30].hex())  # links, owner and mode


def times():
    return (ctypes.c_long * 4)(5, 0, draw.randrange(1000), 0)


CALLS = (
    *[open_] * 6,
    *[lambda: call("mkdirat", *place(), mode())] * 3,
    *[lambda: call("unlinkat", *place(), draw.choice((0, 0, 0x200)))] * 4,
    *[lambda: call("renameat2", *place(), *place(), draw.choice((0, 0, 0, 1, 2)))] * 3,
    lambda: call("symlinkat", target(), *place()),
    lambda: call("linkat", *place(), *place(), draw.choice((0, 0x400))),
    lambda: call("mknodat", *place(), draw.choice((stat.S_IFIFO, stat.S_IFREG)) | mode(), 0),
    lambda: call("truncate", followed(), draw.randrange(9)),
    lambda: call("fchmodat", directory(), followed(), mode(), 0),
    lambda: call("fchownat", *place(), -1, os.getgid(), draw.choice((0, 0x100, 0x1000))),
    lambda: call("utimensat", *place(), times(), draw.choice((0, 0x100))),
    lambda: call("faccessat", directory(), followed(), draw.choice((os.F_OK, os.R_OK, os.X_OK)), 0),
    lambda: print(call("readlinkat", directory(), relative(), room := ctypes.create_string_buffer(9), 8), room.raw),
    lambda: call("fchmod", opened(), mode()),
    lambda: call("fchown", opened(), -1, os.getgid()),
    lambda: call("futimens", opened(), times()),
    lambda: call(draw.choice(("mkdir", "chmod")), path(), mode()),
    lambda: call(draw.choice(("unlink", "rmdir")), path()),
    lambda: call(draw.choice(("rename", "link")), path(), path()),
    lambda: os.umask(draw.choice((0, 0o022, 0o077))),
    lambda: call("chdir", path()) if draw.random() < 0.2 else os.fchdir(TOP),
    stat_,
)

for _ in range(int(sys.argv[2])):
    draw.choice(CALLS)()
for folder, folders, files in sorted(os.walk(ROOT)):
    for entry in sorted(os.path.join(folder, name) for name in (*folders, *files)):
        status = os.lstat(entry)
        content = stat.S_ISLNK(status.st_mode) and os.readlink(entry)
        if stat.S_ISREG(status.st_mode):
            with contextlib.suppress(PermissionError), open(entry, "rb") as file:
                content = file.read()
        print(ascii((entry, oct(status.st_mode), status.st_nlink, min(status.st_mtime, 1000), content)))

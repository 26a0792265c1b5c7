"""random_calls.py SEED COUNT: make random file calls below the current directory; print each result, then the tree."""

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
OPTIONS = (os.O_CREAT, os.O_CREAT, os.O_EXCL, os.O_TRUNC, os.O_APPEND, os.O_NOFOLLOW, os.O_DIRECTORY, os.O_CLOEXEC)
held = [TOP]


def relative():
    """It never climbs, so wherever it starts from it stays in the tree."""
    names = [draw.choice((*NAMES, *NAMES, ".")) for _ in range(draw.choice((1, 1, 1, 1, 2, 2, 3)))]
    return draw.choice(("/", "/", "//")).join(names) + "/" * (draw.random() < 0.08)


def path():
    if draw.random() < 0.8:
        return relative()
    fd = draw.choice(held)
    starts = (ROOT, f"{ROOT}/../{os.path.basename(ROOT)}", "/proc/self/cwd", f"/dev/fd/{fd}")
    return draw.choice((*(f"{start}/{relative()}" for start in starts), "", "x" * 300))


def followed():
    """Only for calls that follow a link: those in /proc are not themselves allowed paths."""
    return path() if draw.random() < 0.9 else f"/proc/thread-self/fd/{draw.choice(held)}"


def directory():
    return draw.choice((-100, -100, -100, -100, TOP, draw.choice(held), draw.choice((*held, 999))))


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
    if (fd := call("openat", directory(), path() if flags & os.O_NOFOLLOW else followed(), flags, mode())) >= 0:
        kept = fcntl.fcntl(fd, fcntl.F_GETFL) & (os.O_ACCMODE | os.O_APPEND | os.O_NONBLOCK)
        print(kept, os.get_inheritable(fd), oct(os.fstat(fd).st_mode))
        if stat.S_ISREG(os.fstat(fd).st_mode):
            call("write", fd, str(draw.random()), 5)
        held.append(fd)
    if len(held) > 6:
        os.close(held.pop(1))


def stat_():
    room = ctypes.create_string_buffer(256)
    call("statx", directory(), path(), draw.choice((0, 0x100, 0x1000)), 0x7FF, room)
    print(room.raw[16:30].hex())  # links, owner and mode


def times():
    return (ctypes.c_long * 4)(5, 0, draw.randrange(1000), 0)


CALLS = (
    *[open_] * 6,
    *[lambda: call("mkdirat", directory(), path(), mode())] * 3,
    *[lambda: call("unlinkat", directory(), path(), draw.choice((0, 0, 0x200)))] * 4,
    *[lambda: call("renameat2", directory(), path(), directory(), path(), draw.choice((0, 0, 0, 1, 2)))] * 3,
    lambda: call("symlinkat", draw.choice((relative(), f"{ROOT}/{relative()}")), directory(), path()),
    lambda: call("linkat", directory(), path(), directory(), path(), draw.choice((0, 0x400))),
    lambda: call("mknodat", directory(), path(), draw.choice((stat.S_IFIFO, stat.S_IFREG)) | mode(), 0),
    lambda: call("truncate", followed(), draw.randrange(9)),
    lambda: call("fchmodat", directory(), followed(), mode(), 0),
    lambda: call("fchownat", directory(), path(), -1, os.getgid(), draw.choice((0, 0x100, 0x1000))),
    lambda: call("utimensat", directory(), path(), times(), draw.choice((0, 0x100))),
    lambda: call("faccessat", directory(), followed(), draw.choice((os.F_OK, os.R_OK, os.X_OK)), 0),
    lambda: print(call("readlinkat", directory(), relative(), room := ctypes.create_string_buffer(9), 8), room.raw),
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
            with open(entry, "rb") as file:
                content = file.read()
        print(ascii((entry, oct(status.st_mode), status.st_nlink, min(status.st_mtime, 1000), content)))

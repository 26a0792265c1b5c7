"""Random trees of files, and a description of one by which to compare it."""

import os
import shutil
import stat

NAMES = ("a", "b", "c", ".env", "-rf", "with space", "new\nline", "\x1b[2J", "é", os.fsdecode(b"\xff\xfe"), "x" * 255)
_SIZES = (0, 1, 20, 20, 4096, 70_000, 200_001)


def describe(root):
    """Kind, mode and content by path."""
    found = {}
    for directory, directories, files in os.walk(root):
        for path in (os.path.join(directory, name) for name in (*directories, *files, "")):
            mode, content = os.lstat(path).st_mode, None
            if stat.S_ISREG(mode):
                with open(path, "rb") as file:
                    content = file.read()
            found[os.path.relpath(path, root)] = (mode, os.readlink(path) if stat.S_ISLNK(mode) else content)
    return found


def mutate(root, random, steps):
    for _ in range(steps):
        directories = sorted(directory for directory, _, _ in os.walk(root) if len(directory) < 2000)
        path = os.path.join(random.choice(directories), random.choice(NAMES))
        act = random.choice(("file", "file", "file", "folder", "folder", "link", "fifo", "remove", "mode", "sly"))
        plain = os.path.isfile(path) and not os.path.islink(path)
        if act == "mode":
            if os.path.lexists(path) and not os.path.islink(path):
                os.chmod(path, random.choice((0, 0o500, 0o644, 0o755, 0o1777)))
        elif act == "sly":
            if plain:
                rewrite_unseen(path, random.randbytes(os.path.getsize(path)))
        else:
            _replace(path, act, random)


def rewrite_unseen(path, content):
    """The inode, the size and the mtime stay."""
    before = os.stat(path)
    with open(path, "r+b") as file:
        file.write(content)
    os.utime(path, ns=(before.st_atime_ns, before.st_mtime_ns))


def _replace(path, act, random):
    if os.path.isdir(path) and not os.path.islink(path):
        shutil.rmtree(path)
    elif os.path.lexists(path):
        os.unlink(path)
    if act == "file":
        with open(path, "wb") as file:
            file.write(random.choice((random.randbytes, random.randbytes, bytes))(random.choice(_SIZES)))
    elif act == "folder":
        os.mkdir(path)
    elif act == "link":
        os.symlink(random.choice(("..", "/nowhere", *NAMES)), path)
    elif act == "fifo":
        os.mkfifo(path)

import errno
import os
import stat

import pytest

from enforcer.core.base import safe_fs
from enforcer.core.linux import mount
from enforcer.core.linux.mount import closing


@pytest.fixture(autouse=True)
def here(tmp_path, monkeypatch):
    """A descriptor for the working directory, which holds one of each kind of file."""
    monkeypatch.chdir(tmp_path)
    (tmp_path / "file").write_text("text")
    os.mkdir("directory")
    os.mkfifo("fifo")
    for target in ("file", "directory", "missing"):
        os.symlink(target, f"to-{target}")
    with closing(os.open(".", os.O_PATH)) as fd:
        before = len(os.listdir("/proc/self/fd"))
        yield fd
        assert len(os.listdir("/proc/self/fd")) <= before


def error_of(call, *arguments):
    with pytest.raises(OSError) as caught:
        call(*arguments)
    return caught.value.errno


@pytest.mark.parametrize("flags", [os.O_RDONLY, os.O_WRONLY | os.O_TRUNC, os.O_RDWR | os.O_CREAT])
@pytest.mark.parametrize("name", ["to-file", "to-missing"])
def test_a_symlink_is_not_followed(name, flags):
    assert error_of(safe_fs.open_file, name, flags) == errno.ELOOP
    assert os.path.getsize("file") == 4 and not os.path.exists("missing")


def test_a_fifo_does_not_block():
    os.close(safe_fs.open_file("fifo"))
    assert error_of(safe_fs.open_file, "fifo", os.O_WRONLY) == errno.ENXIO


@pytest.mark.parametrize("name", ["file", "fifo", "to-directory"])
def test_only_a_directory_opens_as_one(name):
    os.close(safe_fs.open_directory("directory"))
    assert error_of(safe_fs.open_directory, name) == errno.ENOTDIR


def test_pinning_a_symlink_gives_the_link(here):
    for fd in (safe_fs.pin("to-file", dir_fd=here), mount.pin_at(here, "to-file")):
        with closing(fd):
            assert stat.S_ISLNK(os.fstat(fd).st_mode)
    assert error_of(mount.pin_at, here, "to-directory/name") == errno.ELOOP


@pytest.mark.parametrize(
    ("name", "limit", "code"),
    [
        ("file", 3, errno.EFBIG),
        ("fifo", 4, errno.EINVAL),
        ("directory", 1 << 20, errno.EINVAL),
        ("/dev/zero", 4, errno.EINVAL),
        ("to-file", 4, errno.ELOOP),
        ("missing", 4, errno.ENOENT),
    ],
)
def test_only_a_regular_file_within_the_limit_is_read(name, limit, code):
    assert safe_fs.read_regular("file", 4) == b"text"
    assert error_of(safe_fs.read_with_status, name, limit) == code
    assert safe_fs.read_regular(name, limit) == b""


def test_a_file_that_grows_meanwhile_stays_within_the_limit(tmp_path, monkeypatch):
    def fstat_then_grow(fd):
        status = os.stat(fd)
        (tmp_path / "file").write_text("text and more")
        return status

    monkeypatch.setattr(os, "fstat", fstat_then_grow)
    assert safe_fs.read_regular("file", 4) == b"text"


@pytest.mark.parametrize("name", ["missing", "file", "fifo", "to-directory", "directory"])
def test_a_directory_takes_the_place_of_anything_else(here, name):
    existing = os.stat("directory")
    with closing(safe_fs.ensure_directory(name, dir_fd=here)) as fd:
        assert stat.S_ISDIR(os.lstat(name).st_mode) and os.path.samestat(os.fstat(fd), os.lstat(name))
        assert os.path.samestat(os.fstat(fd), existing) == (name == "directory")


def test_a_symlink_swapped_in_for_the_new_directory_is_not_entered(here, monkeypatch):
    monkeypatch.setattr(os, "mkdir", lambda name, mode, dir_fd: os.symlink("directory", name))
    with pytest.raises(NotADirectoryError):
        safe_fs.ensure_directory("new", dir_fd=here)

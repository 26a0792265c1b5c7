"""Paths as strings."""

import errno
import os

import pytest

from enforcer.core.base import paths


@pytest.mark.parametrize(
    ("path", "tree", "expected"), [("/a", "/a", True), ("/a/b", "/a", True), ("/ab", "/a", False), ("/a", "/", True)]
)
def test_within(path, tree, expected):
    assert paths.within(path, tree) == expected


def test_going_up():
    assert list(paths.lineage("/a/b")) == ["/a/b", "/a", "/"]
    assert paths.nearest("/a/b/c", {"/", "/a"}) == "/a"
    assert paths.nearest("/a", {"/b"}) is None


@pytest.mark.parametrize("path", ["relative/x", "absolute/x", "relative/../x", "dangling", "./deep//real/", "../.."])
def test_resolving_agrees_with_the_standard_library(tmp_path, path):
    (tmp_path / "deep/real").mkdir(parents=True)
    for name, target in {"relative": "deep/real", "absolute": tmp_path / "relative", "dangling": "none"}.items():
        (tmp_path / name).symlink_to(target)
    assert paths.resolve(f"{tmp_path}/{path}") == os.path.realpath(f"{tmp_path}/{path}")


def test_a_trace_tells_a_programs_names_from_other_links():
    links = {"/bin": "usr/bin", "/usr/bin/sh": "dash"}
    assert paths.trace("/bin/sh", links.get) == ("/usr/bin/dash", ("/bin", "/usr/bin/sh"), ("/usr/bin/sh",))


def test_a_loop():
    with pytest.raises(OSError, match=os.strerror(errno.ELOOP)):
        paths.trace("/a", {"/a": "/a"}.get)


def test_the_search_path_yields_only_executable_files(tmp_path):
    for directory in ("directory/x", "plain", "program"):
        (tmp_path / directory).mkdir(parents=True)
    (tmp_path / "plain/x").touch(0o644)
    (tmp_path / "program/x").touch(0o755)
    search = ":".join(str(directory) for directory in tmp_path.iterdir())
    assert list(paths.on_search_path("x", search)) == [f"{tmp_path}/program/x"]


def test_nearest_is_the_same_for_a_long_path():
    deep = "/a" * 400
    assert paths.nearest(deep, {"/a/a", "/a/ab", "/b/b/b/b"}) == "/a/a"
    assert paths.nearest(deep, {"/a", deep[:-2]}) == deep[:-2]
    assert paths.nearest(deep, {deep}) == deep
    assert paths.nearest(deep, {"/"}) == "/"
    assert paths.nearest(deep, ()) is None

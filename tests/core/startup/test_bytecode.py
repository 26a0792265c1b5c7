"""The quick importer runs the code that Python itself would, from a module's own file or from a bundle."""

import importlib
import importlib.util
import os
import py_compile
import shutil
import sys
from pathlib import Path

import pytest

from enforcer.core.startup.bundle import Bundle
from enforcer.core.startup.bytecode import Importer

SOURCES = {
    "__init__.py": "",
    "top.py": "from sample.inner import leaf\nfrom sample.shared import VALUE\n",
    "shared.py": "VALUE = 1\n",
    "other.py": "from sample.shared import VALUE\n",
    "inner/__init__.py": "",
    "inner/leaf.py": "import os\nassert 'BREAK_LEAF' not in os.environ\n",
}


def forget():
    for name in [name for name in sys.modules if name.startswith("sample.")]:
        del sys.modules[name]
    sys.modules["sample"] = package = importlib.util.module_from_spec(importlib.util.find_spec("sample"))
    return package


@pytest.fixture
def package(tmp_path, monkeypatch):
    for name, text in SOURCES.items():
        (path := tmp_path / "sample" / name).parent.mkdir(exist_ok=True)
        path.write_text(text)
        py_compile.compile(path, doraise=True, invalidation_mode=py_compile.PycInvalidationMode.TIMESTAMP)
    monkeypatch.syspath_prepend(tmp_path)
    monkeypatch.setattr(sys, "meta_path", list(sys.meta_path))
    yield tmp_path / "sample"
    forget()
    del sys.modules["sample"]


def start(bundle=None):
    """Return a new importer, as a new process would have."""
    forget()
    sys.meta_path[:] = [finder for finder in sys.meta_path if not isinstance(finder, Importer)]
    importer = Importer("sample")
    importer.install()
    importer.bundle = bundle
    return importer


def reread(bundle):
    Path(bundle.path).write_bytes(bundle.packed())
    return read(bundle.path)


def read(path):
    with open(path, "rb") as file:
        return Bundle.read(path, file.fileno())


@pytest.fixture
def bundle(package):
    """As a second launch finds it, after a first has imported `top`."""
    (early := package / "early").touch()
    importer = start(Bundle(f"{package}.bundle", [str(early)]))
    importlib.import_module("sample.top")
    assert importer.bundle.has_grown
    return reread(importer.bundle)


@pytest.fixture(params=["alone", "with threads"])
def threads(request, monkeypatch):
    if request.param == "alone":
        monkeypatch.delitem(sys.modules, "threading")


def compiled(source):
    return Path(importlib.util.cache_from_source(source))


def rewrite(source, text):
    before = source.stat()
    source.write_text(text)
    os.utime(source, ns=(before.st_atime_ns, before.st_mtime_ns))


def test_fresh_bytecode_runs(package):
    rewrite(package / "shared.py", "VALUE = 2\n")  # which Python cannot tell from the old one
    importer = start()
    module = importlib.import_module("sample.shared")
    assert (module.VALUE, module.__file__, module.__loader__) == (1, str(package / "shared.py"), importer)
    assert importer.find_spec("other.shared", [str(package)]) is None
    assert importer.find_spec("sample.absent", [str(package)]) is None


@pytest.mark.parametrize(
    "change",
    [
        lambda source: rewrite(source, "VALUE  = 2\n"),
        lambda source: os.utime(source, (1, 1)),
        lambda source: compiled(source).unlink(),
        lambda source: compiled(source).write_bytes(b"\0" + compiled(source).read_bytes()[1:]),
        lambda source: py_compile.compile(source, invalidation_mode=py_compile.PycInvalidationMode.CHECKED_HASH),
    ],
)
def test_any_other_bytecode_is_left_to_python(package, change):
    rewrite(package / "shared.py", "VALUE = 2\n")
    change(package / "shared.py")
    start()
    assert importlib.import_module("sample.shared").VALUE == 2


def test_a_large_module_is_read_whole(package):
    (source := package / "shared.py").write_text(f"VALUE = '{'x' * 70_000}'")
    py_compile.compile(source, invalidation_mode=py_compile.PycInvalidationMode.TIMESTAMP)
    start()
    assert len(importlib.import_module("sample.shared").VALUE) == 70_000


def described():
    modules = {name: module for name, module in sys.modules.items() if name.startswith("sample.")}
    return {
        name: (sorted(vars(module)), module.__file__, module.__package__, vars(module).get("__path__"))
        for name, module in modules.items()
    }


def test_a_bundle_gives_the_same_modules_with_no_file(package, bundle, threads):
    expected = described()
    importer = start(bundle)
    shutil.rmtree(package)
    importer.provide("sample.top")
    assert "sample.top" not in sys.modules
    assert importlib.import_module("sample.top").leaf is sys.modules["sample"].inner.leaf
    assert described() == expected and len(expected) == 4
    assert not bundle.has_grown


def test_part_of_a_group_can_be_imported_first_and_runs_once(bundle, threads):
    start(bundle)
    shared = importlib.import_module("sample.shared")
    assert list(described()) == ["sample.shared"]
    shared.VALUE = 3
    assert importlib.import_module("sample.top").VALUE == 3


def test_a_module_that_fails_is_not_left_half_imported(bundle, threads, monkeypatch):
    start(bundle)
    monkeypatch.setenv("BREAK_LEAF", "")
    with pytest.raises(AssertionError):
        importlib.import_module("sample.top")
    assert list(described()) == ["sample.inner"]


def test_what_a_bundle_lacks_is_imported_at_once_and_added(bundle):
    start(bundle).provide("sample.other")
    assert sys.modules["sample.other"].VALUE == 1 and bundle.has_grown
    again = reread(bundle)
    assert "sample.other" in again and "sample.top" in again


def test_with_no_bundle_a_module_is_provided_by_importing_it(package):
    start().provide("sample.top")
    assert "sample.top" in sys.modules


def edit_unseen(source):
    """Keep the inode, the size and the time of modification."""
    before = source.stat().st_ctime_ns
    while source.stat().st_ctime_ns == before:
        rewrite(source, source.read_text())


@pytest.mark.parametrize("change", [edit_unseen, Path.unlink])
@pytest.mark.parametrize("name", ["top.py", "inner/__init__.py", "early"])
def test_a_bundle_is_stale_once_any_source_changes(package, bundle, name, change):
    change(package / name)
    with pytest.raises((ValueError, OSError)):
        read(bundle.path)


def test_a_source_that_changes_during_a_run_makes_its_bundle_stale(package):
    importer = start(Bundle(f"{package}.bundle", []))
    importlib.import_module("sample.top")
    edit_unseen(package / "shared.py")
    with pytest.raises(ValueError):
        reread(importer.bundle)


def test_any_damage_is_noticed(bundle):
    whole = (file := Path(bundle.path)).read_bytes()
    cut = (whole[:length] for length in range(len(whole)))
    flipped = (whole[:at] + bytes([whole[at] ^ 0x40]) + whole[at + 1 :] for at in range(len(whole)))
    for damaged in (*cut, *flipped, whole + b"more", bytes(len(whole))):
        file.write_bytes(damaged)
        with pytest.raises(ValueError):
            read(bundle.path)

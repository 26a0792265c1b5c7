"""The quick importer takes only bytecode that Python itself would."""

import importlib.util
import os
import py_compile
from pathlib import Path

import pytest

from enforcer.core.startup.bytecode import _Importer


@pytest.fixture
def source(tmp_path):
    (path := tmp_path / "sample.py").write_text("VALUE = 1\n")
    py_compile.compile(path, doraise=True, invalidation_mode=py_compile.PycInvalidationMode.TIMESTAMP)
    return path


def find(source, name="enforcer.sample"):
    return _Importer().find_spec(name, [str(source.parent)])


def compiled(source):
    return Path(importlib.util.cache_from_source(source))


def test_fresh_bytecode_runs(source):
    module = importlib.util.module_from_spec(spec := find(source))
    spec.loader.exec_module(module)
    assert (module.VALUE, module.__file__) == (1, str(source))
    assert find(source, "other.sample") is None


def test_a_package_is_found_with_its_directory(source):
    (package := source.parent / "inner").mkdir()
    py_compile.compile(
        source.rename(package / "__init__.py"), invalidation_mode=py_compile.PycInvalidationMode.TIMESTAMP
    )
    module = importlib.util.module_from_spec(spec := find(source, "enforcer.inner"))
    spec.loader.exec_module(module)
    assert (module.VALUE, module.__path__, module.__package__) == (1, [str(package)], "enforcer.inner")


def grow(source):
    before = source.stat()
    source.write_text("VALUE = 22\n")
    os.utime(source, ns=(before.st_atime_ns, before.st_mtime_ns))


@pytest.mark.parametrize(
    "change",
    [
        grow,
        lambda source: os.utime(source, (1, 1)),
        Path.unlink,
        lambda source: compiled(source).unlink(),
        lambda source: compiled(source).write_bytes(b"\0" + compiled(source).read_bytes()[1:]),
        lambda source: compiled(source).write_bytes(compiled(source).read_bytes() + bytes(1 << 16)),
        lambda source: py_compile.compile(source, invalidation_mode=py_compile.PycInvalidationMode.CHECKED_HASH),
    ],
)
def test_anything_else_is_left_to_python(source, change):
    change(source)
    assert find(source) is None

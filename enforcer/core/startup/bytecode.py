"""Import the enforcer's own modules straight from the bytecode that the installer compiled.

A launch imports a hundred small modules, and Python spends longer looking for each than running it. This reads the
same files under the same test of freshness, and leaves whatever is unusual to the usual machinery.
"""

import marshal
import os
import sys
from _frozen_importlib import ModuleSpec
from _frozen_importlib_external import MAGIC_NUMBER
from types import ModuleType

_ENDING = f".{sys.implementation.cache_tag}.pyc"
_LARGEST = 1 << 16


def install() -> None:
    """Put the importer first on ``sys.meta_path``, unless Python optimises or keeps its bytecode elsewhere."""
    if not sys.flags.optimize and sys.pycache_prefix is None:
        sys.meta_path.insert(0, _Importer())


class _Importer:
    """A finder and loader for ``sys.meta_path``, which serves only ``enforcer.*`` modules with fresh bytecode."""

    def find_spec(self, name: str, path: object, target: object = None) -> ModuleSpec | None:
        if not name.startswith("enforcer.") or not isinstance(path, list):
            return None
        stem = name.rpartition(".")[2]
        if data := _fresh_bytecode(path[0], stem):
            return ModuleSpec(name, self, origin=f"{path[0]}/{stem}.py", loader_state=data)  # type: ignore[arg-type]
        if data := _fresh_bytecode(package := f"{path[0]}/{stem}", "__init__"):
            spec = ModuleSpec(name, self, origin=f"{package}/__init__.py", loader_state=data)  # type: ignore[arg-type]
            spec.submodule_search_locations = [package]
            return spec
        return None

    def create_module(self, spec: ModuleSpec) -> None:
        return None

    def exec_module(self, module: ModuleType) -> None:
        spec = module.__spec__
        assert spec
        code, spec.loader_state = marshal.loads(spec.loader_state[16:]), None
        module.__file__ = spec.origin
        exec(code, vars(module))


def _fresh_bytecode(directory: str, stem: str) -> bytes:
    """Return a module's compiled file, or nothing unless Python itself would use it."""
    try:
        status = os.stat(f"{directory}/{stem}.py")
        fd = os.open(f"{directory}/__pycache__/{stem}{_ENDING}", os.O_RDONLY)
    except OSError:
        return b""
    try:
        data = os.read(fd, _LARGEST)
    finally:
        os.close(fd)
    stamp = (int(status.st_mtime) & 0xFFFFFFFF) << 32 | status.st_size << 64  # after a word of flags, all clear
    return data if len(data) < _LARGEST and data[:16] == MAGIC_NUMBER + stamp.to_bytes(12, "little") else b""

"""Import the enforcer's own modules, and a few of Python's, without searching for them.

A launch imports well over a hundred small modules, and Python spends longer finding and reading each than running it.
This takes a module's code from the bundle, if one is in use and has the module. Otherwise it reads the module's own
bytecode, under Python's test of freshness, and adds that to the bundle.

Invariant: with each module, the bundle holds every module of ours that it imports at its top level, except for those
that were imported before the bundle was in use.
"""

import marshal
import os
import sys
from _frozen_importlib import ModuleSpec
from _frozen_importlib_external import MAGIC_NUMBER, SourceFileLoader

from enforcer.core.startup.bundle import Bundle, Group, Stamp, stamp

TYPE_CHECKING = False  # this module precedes ``light``
if TYPE_CHECKING:
    from types import CodeType, ModuleType

# The modules of the standard library that a launch imports, and that are written in Python.
_LIBRARY = {
    *("collections", "collections.abc", "contextlib", "ctypes", "ctypes._endian", "functools"),
    *("keyword", "operator", "reprlib", "struct", "types"),
}
_ENDING = f".{sys.implementation.cache_tag}.pyc"
_LARGEST = 1 << 16
_PACKAGE_FILE = "/__init__.py"


class Importer:
    """A finder and loader for ``sys.meta_path``, which serves the modules in one package."""

    def __init__(self, package: str) -> None:
        self.bundle: Bundle | None = None
        self._prefix = f"{package}."
        self._depth = 0  # of imports that are under way
        self._read: Group = {}  # from their own files, by the outermost of those
        self._stamps: dict[str, Stamp] = {}

    def install(self) -> None:
        """Go first on ``sys.meta_path``, unless Python optimises or keeps its bytecode elsewhere."""
        if not sys.flags.optimize and sys.pycache_prefix is None:
            sys.meta_path.insert(0, self)

    def provide(self, name: str) -> None:
        """Make sure that a module can be imported with no access to files, by importing it now if need be."""
        if not (self.bundle and name in self.bundle and self in sys.meta_path):
            __import__(name)

    def find_spec(self, name: str, path: object, target: object = None) -> ModuleSpec | None:
        if self.bundle and name in self.bundle:
            return self._spec(name, self.bundle.group_of(name)[name][0], None)
        if name in _LIBRARY:
            stem = f"{os.path.dirname(os.__file__)}/{name.replace('.', '/')}"
        elif name.startswith(self._prefix) and isinstance(path, list):
            stem = f"{path[0]}/{name.rpartition('.')[2]}"
        else:
            return None
        for source in (f"{stem}.py", stem + _PACKAGE_FILE):
            try:
                return self._spec(name, source, os.stat(source))
            except OSError:
                continue
        return None

    def create_module(self, spec: ModuleSpec) -> None:
        return None

    def exec_module(self, module: "ModuleType") -> None:
        spec = module.__spec__
        assert spec and spec.origin
        module.__file__ = spec.origin
        status, spec.loader_state = spec.loader_state, None
        self._depth += 1
        try:
            if status:
                exec(code := _compiled(spec.name, spec.origin, status), vars(module))
                self._read[spec.name], self._stamps[spec.origin] = (spec.origin, code), stamp(status)
            else:
                assert self.bundle
                group = self.bundle.group_of(spec.name)
                if spec.name == next(reversed(group)):
                    self._run_imports(group)
                exec(group[spec.name][1], vars(module))
        finally:
            self._depth -= 1
            if self._read and not self._depth:
                if self.bundle:
                    self.bundle.add(self._read, self._stamps)
                self._read, self._stamps = {}, {}

    def _run_imports(self, group: Group) -> None:
        """Run the modules that a group's last module imports, in less than half the time that importing each takes."""
        if "threading" in sys.modules:  # this does without the modules' locks
            return
        for name, (source, code) in group.items():
            package, _, stem = name.rpartition(".")
            if package and package not in sys.modules:
                __import__(package)
            if name not in sys.modules:
                module = self._run(name, source, code)
                if package:
                    setattr(sys.modules[package], stem, module)

    def _run(self, name: str, source: str, code: "CodeType") -> "ModuleType":
        sys.modules[name] = module = type(sys)(name)
        spec = self._spec(name, source, None)
        spec._initializing = False  # type: ignore[attr-defined]  # each later import asks
        vars(module).update(__spec__=spec, __loader__=self, __file__=source, __package__=spec.parent)
        if spec.submodule_search_locations:
            module.__path__ = spec.submodule_search_locations
        try:
            exec(code, vars(module))
        except BaseException:
            del sys.modules[name]
            raise
        return module

    def _spec(self, name: str, source: str, status: os.stat_result | None) -> ModuleSpec:
        spec = ModuleSpec(name, self, origin=source, loader_state=status)  # type: ignore[arg-type]
        if source.endswith(_PACKAGE_FILE):
            spec.submodule_search_locations = [source.removesuffix(_PACKAGE_FILE)]
        return spec


IMPORTER = Importer("enforcer")


def _compiled(name: str, source: str, status: os.stat_result) -> "CodeType":
    """Return a module's code: straight from its bytecode if that is fresh, and otherwise as Python finds best."""
    directory, _, file = source.rpartition("/")
    try:
        fd = os.open(f"{directory}/__pycache__/{file.removesuffix('.py')}{_ENDING}", os.O_RDONLY)
        try:
            data = os.read(fd, _LARGEST)
        finally:
            os.close(fd)
    except OSError:
        data = b""
    header = (int(status.st_mtime) & 0xFFFFFFFF) << 32 | status.st_size << 64  # after a word of flags, all clear
    is_fresh = len(data) < _LARGEST and data[:16] == MAGIC_NUMBER + header.to_bytes(12, "little")
    code: CodeType | None = marshal.loads(data[16:]) if is_fresh else SourceFileLoader(name, source).get_code(name)
    assert code
    return code

"""Keep the launch's bundle of bytecode in the cache.

The bundle is read before the policy or the project is known, so it is kept only where that makes no difference.

Invariants: it is only ever in the usual cache directory, which every run hides. One that another user could have
written is not read. A user who may be under a mandate has none, since they can write their own cache. Nor
has one who has pointed HOME into a project.
"""

import os
import sys
from binascii import crc32

from enforcer.core.base import paths
from enforcer.core.startup.bundle import Bundle, stamp
from enforcer.core.startup.bytecode import IMPORTER
from enforcer.core.state import dirs

_KIND = "bytecode-"
_KEPT = 4  # one for each installation in use


def load() -> None:
    """Have the importer use the bundle, or start a new one."""
    if not (directory := _directory()):
        return
    try:
        installation = sys.version, dirs.PACKAGE, stamp(os.stat(f"{dirs.PACKAGE}/core/startup/bundle.py"))
        path = f"{directory}/{_KIND}{crc32(ascii(installation).encode()):08x}"
        IMPORTER.bundle = _read(path) or Bundle(path, _early_sources())
    except OSError:  # the sources are not files
        return


def save() -> None:
    """Write the bundle, if this process has added to it. A failure costs only time."""
    if not ((bundle := IMPORTER.bundle) and bundle.has_grown):
        return
    from enforcer.core.base.atomic_write import replace_file

    try:
        dirs.check_private(os.stat(directory := os.path.dirname(bundle.path)))
        replace_file(bundle.path, bundle.packed(), 0o600)
        bundles = [entry for entry in os.scandir(directory) if entry.name.startswith(_KIND)]
        for oldest in sorted(bundles, key=lambda entry: entry.stat().st_mtime_ns)[:-_KEPT]:
            os.unlink(oldest)
    except OSError:
        return


def _read(path: str) -> Bundle | None:
    try:
        fd = os.open(path, os.O_RDONLY | os.O_NOFOLLOW | os.O_NONBLOCK | os.O_NOCTTY)
        try:
            dirs.check_private(os.stat(os.path.dirname(path)))
            dirs.check_private(os.fstat(fd))
            return Bundle.read(path, fd)
        finally:
            os.close(fd)
    except (OSError, ValueError):
        return None


def _directory() -> str:
    """Return the bundle's directory, or "" if there is to be no bundle."""
    if os.geteuid() == 0:
        return dirs.SYSTEM.cache
    home = os.environ.get("HOME", "")
    if not home.startswith("/") or dirs.may_exist(dirs.MANDATE):
        return ""
    if _may_be_in_a_project(home) and not _is_accounts(home):
        return ""
    usual = dirs.user_dirs(home, {}).cache
    return usual if dirs.user_dirs(home, os.environ).cache == usual else ""


def _may_be_in_a_project(home: str) -> bool:
    """Whether a run could have filled a home directory: it lies in the working directory, or in a git checkout."""
    real = paths.resolve(home)
    try:
        here = os.getcwd()
    except OSError:
        return True
    return any(above == here or os.path.lexists(f"{above}/.git") for above in paths.lineage(real))


def _is_accounts(home: str) -> bool:
    import pwd

    try:
        return pwd.getpwuid(os.geteuid()).pw_dir == home
    except KeyError:
        return False


def _early_sources() -> list[str]:
    """Return the sources of the modules that come before the bundle, and so are never in it."""
    return [module.__file__ or "" for name, module in sys.modules.items() if name.startswith("enforcer.")]

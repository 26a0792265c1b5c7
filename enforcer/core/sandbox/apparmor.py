"""Install and remove the user-namespace helper, and the AppArmor profile that attaches to it.

Invariant: the profile attaches only to a static program that nobody but root can change.
"""

import contextlib
import os
import shutil
import struct
import subprocess

from enforcer.core.base import paths
from enforcer.core.base.atomic_write import replace_file
from enforcer.core.base.errors import EnforcerError
from enforcer.core.sandbox.errors import describe
from enforcer.core.sandbox.probe.layers import try_native_broker
from enforcer.core.sandbox.userns_helper import check_only_roots
from enforcer.core.state.dirs import USERNS_HELPER, native_broker

# Users of earlier versions have a profile of this name in this file, on their own script. Ours replaces it.
_NAME = "enforcer"
PROFILE_FILE = f"/etc/apparmor.d/{_NAME}"
PROFILE = f"""\
# Lets the enforcer make user namespaces. `enforcer doctor --remove-apparmor` removes it.
abi <abi/4.0>,

profile {_NAME} {USERNS_HELPER} flags=(unconfined) {{
  userns,
}}
"""
RESTRICTION = "/proc/sys/kernel/apparmor_restrict_unprivileged_userns"
_LOADED = "/sys/kernel/security/apparmor/profiles"
_PARSER, _PARSER_PATH = "apparmor_parser", "/usr/sbin:/sbin"
_PT_INTERP = 3


def restricts_namespaces() -> bool:
    return _lines(RESTRICTION) == ["1"]


def install() -> list[str]:
    """Load the profile, and write it and the helper. Return the files. If it does not load, nothing has changed."""
    if failure := try_native_broker():
        raise EnforcerError(f"there is no native broker to copy: {failure}; see `enforcer doctor`")
    try:
        with open(native_broker(), "rb") as file:
            program = file.read()
        if not _is_static(program):  # a user could have it load a library of their own
            raise EnforcerError("the native broker is not static; install a static C library, then the enforcer again")
        for path in (USERNS_HELPER, PROFILE_FILE):
            check_only_roots(paths.parent(path))
        _run_parser("--replace")
        replace_file(PROFILE_FILE, PROFILE.encode())
        replace_file(USERNS_HELPER, program, 0o755)
    except OSError as error:
        raise EnforcerError(f"cannot install the AppArmor profile: {describe(error)}") from None
    return [USERNS_HELPER, PROFILE_FILE]


def remove() -> list[str]:
    """Delete the helper and the profile, and unload the profile. Return the files that were there."""
    removed = []
    try:
        for path in (USERNS_HELPER, PROFILE_FILE):
            with contextlib.suppress(FileNotFoundError):
                os.unlink(path)
                removed.append(path)
        if any(line.rpartition(" (")[0] == _NAME for line in _lines(_LOADED)):
            _run_parser("--remove")
    except OSError as error:
        raise EnforcerError(f"cannot remove the AppArmor profile: {describe(error)}") from None
    return removed


def _lines(path: str) -> list[str]:
    """Return the lines of one of AppArmor's files in the kernel, or none if it cannot be read."""
    try:
        with open(path, errors="replace") as file:
            return file.read().splitlines()
    except OSError:
        return []


def _is_static(elf: bytes) -> bool:
    """Whether a 64-bit program names no dynamic loader."""
    start, size, count = struct.unpack_from("<32xQ14xHH", elf)
    return all(struct.unpack_from("<I", elf, start + index * size)[0] != _PT_INTERP for index in range(count))


def _run_parser(action: str) -> None:
    if not (parser := shutil.which(_PARSER, path=_PARSER_PATH)):
        raise EnforcerError(f"{_PARSER} is not installed, so this host does not seem to use AppArmor")
    command = [parser, action, "--skip-cache"]
    done = subprocess.run(command, input=PROFILE.encode(), capture_output=True, env={}, check=False)
    if done.returncode != 0:
        said = " ".join(done.stderr.decode(errors="replace").split()) or f"status {done.returncode}"
        raise EnforcerError(f"`{_PARSER} {action}` failed, and needs AppArmor 4 running, as on Ubuntu 24.04: {said}")

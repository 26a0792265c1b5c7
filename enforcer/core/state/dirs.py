"""The enforcer's directories: XDG for a user, system directories for root."""

import os
from collections.abc import Mapping

from enforcer.core.base import paths
from enforcer.core.startup.light import NamedTuple

PACKAGE = paths.parent(paths.parent(paths.parent(os.path.abspath(__file__))))

SECRET_NAMES = "secret-names.1"  # in the state directory: the keys stored in the keyring, in format 1
STORES = "storage-dirs.1"  # there too: a symlink to each store of checkpoints that is kept elsewhere


class Dirs(NamedTuple):
    """The enforcer's configuration, state and cache directories."""

    config: str
    state: str
    cache: str


SYSTEM = Dirs("/etc/enforcer", "/var/lib/enforcer", "/var/cache/enforcer")
MANDATE = f"{SYSTEM.config}/mandate.toml"


def user_dirs(home: str, environment: Mapping[str, str]) -> Dirs:
    def directory(variable: str, default: str) -> str:
        chosen = environment.get(variable, "")
        return os.path.normpath(f"{chosen if chosen.startswith('/') else paths.child(home, default)}/enforcer")

    return Dirs(
        directory("XDG_CONFIG_HOME", ".config"),
        directory("XDG_STATE_HOME", ".local/state"),
        directory("XDG_CACHE_HOME", ".cache"),
    )


def chosen_stores(state: str) -> list[str]:
    """Return the stores of checkpoints that are kept outside the state directory."""
    try:
        return [os.readlink(f"{state}/{STORES}/{name}") for name in os.listdir(f"{state}/{STORES}")]
    except (FileNotFoundError, NotADirectoryError, PermissionError):
        return []


def shipped(name: str) -> str:
    """Return a directory of data, which a wheel carries inside the package and a checkout beside the package."""
    installed = f"{PACKAGE}/data/{name}"
    return installed if os.path.isdir(installed) else paths.child(paths.parent(PACKAGE), name)

"""The enforcer's directories: XDG for a user, system directories for root."""

import os

from enforcer.core.base import paths
from enforcer.core.startup.light import Mapping, NamedTuple

PACKAGE = paths.parent(paths.parent(paths.parent(os.path.abspath(__file__))))

SECRET_NAMES = "secret-names.1"  # in the state directory: the keys stored in the keyring, in format 1
STORES = "storage-dirs.1"  # there too: a symlink to each store of checkpoints that is kept elsewhere
SERIALS = "serials.1"  # there too: the highest serial that has run of each signed policy


class Dirs(NamedTuple):
    """The enforcer's configuration, state and cache directories."""

    config: str
    state: str
    cache: str


SYSTEM = Dirs("/etc/enforcer", "/var/lib/enforcer", "/var/cache/enforcer")
MANDATE = f"{SYSTEM.config}/mandate.toml"
USERNS_HELPER = "/usr/libexec/enforcer-userns"  # `doctor --install-apparmor` puts it there
SYSTEM_SERIALS = f"{SYSTEM.state}-{SERIALS}"  # root's are beside its state, since every user's run reads them


def user_dirs(home: str, environment: Mapping[str, str]) -> Dirs:
    def directory(variable: str, default: str) -> str:
        chosen = environment.get(variable, "")
        return os.path.normpath(f"{chosen if chosen.startswith('/') else paths.child(home, default)}/enforcer")

    return Dirs(
        directory("XDG_CONFIG_HOME", ".config"),
        directory("XDG_STATE_HOME", ".local/state"),
        directory("XDG_CACHE_HOME", ".cache"),
    )


def may_exist(path: str) -> bool:
    """Return whether a file may be there.

    One that is out of reach counts, so that a mandate cannot be put out of sight.
    """
    try:
        os.lstat(path)
    except OSError as error:
        return not isinstance(error, FileNotFoundError)
    return True


def check_private(status: os.stat_result) -> None:
    """Raise PermissionError if another user could write a file or a directory."""
    if status.st_uid != os.geteuid() or status.st_mode & 0o022:
        raise PermissionError


def chosen_stores(state: str) -> list[str]:
    """Return the stores of checkpoints that are kept outside the state directory."""
    try:
        return [os.readlink(f"{state}/{STORES}/{name}") for name in os.listdir(f"{state}/{STORES}")]
    except (FileNotFoundError, NotADirectoryError, PermissionError):
        return []


def linked_parts(state: str) -> list[str]:
    """Return the symlinks in a state directory: parts of it that the user has moved elsewhere."""
    try:
        with os.scandir(state) as entries:
            return [entry.path for entry in entries if entry.is_symlink()]
    except (FileNotFoundError, NotADirectoryError, PermissionError):
        return []


def make_system_serials() -> None:
    """Create the directory of root's serials, which every user must be able to read."""
    try:
        os.mkdir(SYSTEM_SERIALS)
    except FileExistsError:
        return
    os.chmod(SYSTEM_SERIALS, 0o755)


def shipped(name: str) -> str:
    """Return a directory of data, which a wheel carries inside the package and a checkout beside the package."""
    installed = f"{PACKAGE}/data/{name}"
    return installed if os.path.isdir(installed) else paths.child(paths.parent(PACKAGE), name)


def native_broker() -> str:
    """Return the path of the native broker, which an install without a C compiler lacks."""
    return f"{shipped('native')}/enforcer-broker"

"""The places from which a user's shell and session run things, outside any sandbox."""

import os
from collections.abc import Callable, Mapping

from enforcer.core.base import paths
from enforcer.core.policy.files.rules import SYSTEM_TREES

_ZSH = (".zshenv", ".zprofile", ".zshrc", ".zlogin", ".zlogout")
_IN_HOME = (
    *(".profile", ".bash_profile", ".bash_login", ".bashrc", ".bashrc.d", ".bash_aliases", ".bash_logout"),
    *(".bash_completion", ".inputrc", ".oh-my-zsh", ".kshrc", ".mkshrc", ".cshrc", ".tcshrc", ".login", ".logout"),
    *(".xonshrc", ".pam_environment", ".xprofile", ".xinitrc", ".xsession", ".xsessionrc", *_ZSH),
)
_IN_CONFIG = (
    *("fish", "zsh", "nushell", "elvish", "xonsh", "powershell"),
    *("autostart", "systemd", "environment.d", "plasma-workspace/env", "containers/systemd"),
)
_IN_DATA = ("systemd", "dbus-1/services", "bash-completion", "fish/vendor_conf.d", "fish/vendor_functions.d")
# A login puts these on PATH as soon as they exist, and sudo hides the user's own PATH.
_USUALLY_ON_PATH = ("bin", ".local/bin")


def start_up_files(variables: Mapping[str, str]) -> list[str]:
    """Return what shells, the desktop and systemd run at their start, whether or not it exists."""
    home = variables["HOME"]
    places = [(home, _IN_HOME), (f"{home}/.config", _IN_CONFIG), (f"{home}/.local/share", _IN_DATA)]
    for name, names in (("ZDOTDIR", _ZSH), ("XDG_CONFIG_HOME", _IN_CONFIG), ("XDG_DATA_HOME", _IN_DATA)):
        places += [(directory, names) for directory in absolute(variables.get(name, ""))]
    places += [(directory, ("systemd",)) for directory in absolute(variables.get("XDG_RUNTIME_DIR", ""))]
    found = [paths.child(directory, name) for directory, names in places for name in names]
    return list(dict.fromkeys(found + absolute(variables.get("BASH_ENV", ""), variables.get("ENV", ""))))


def path_directories(variables: Mapping[str, str], resolve: Callable[[str], str]) -> list[str]:
    """Return the directories on the user's PATH, except the project's own, such as its virtual environment's."""
    home, workspace = variables["HOME"], variables["WORKSPACE"]
    listed = (*absolute(*variables.get("PATH", "").split(":")), *(paths.child(home, end) for end in _USUALLY_ON_PATH))
    is_project = not paths.within(resolve(home), workspace)
    return [path for path in dict.fromkeys(listed) if not (is_project and paths.within(resolve(path), workspace))]


def path_entries(variables: Mapping[str, str], resolve: Callable[[str], str], uid: int) -> list[str]:
    """Return what ``<path-directories>`` stands for.

    The system's directories are left out: they hold thousands of links, and are closed already. Of a directory that
    holds the workspace, only the files directly in it are meant, and a final slash says so.
    """
    return [
        path + "/" if paths.within(variables["WORKSPACE"], resolve(path)) else path
        for path in path_directories(variables, resolve)
        if not _is_closed(resolve(path), uid)
    ]


def absolute(*spelled: str) -> list[str]:
    """Return those of some variables' values that are absolute paths, normalised."""
    return [os.path.normpath("/" + path.lstrip("/")) for path in spelled if path.startswith("/")]


def _is_closed(path: str, uid: int) -> bool:
    if not paths.within_any(path, SYSTEM_TREES):
        return False
    if uid == 0:
        return paths.within(path, "/usr")  # which is protected with the enforcer's own files
    try:
        status = os.stat(path)
    except OSError:
        return _is_closed(paths.parent(path), uid)
    return status.st_uid != uid and not status.st_mode & 0o022

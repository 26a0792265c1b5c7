"""Keep the enforcer's directories out of the projects that it is run on.

Every run guards the usual directories, wherever their symlinks lead. A directory that an XDG variable names is known
only to runs that have the variable, so in a project it would be open to every other run there.

Invariants: such a state directory is refused. So is such a configuration directory, once it holds anything.
"""

import os

from enforcer.core.base import paths
from enforcer.core.base.errors import RefusedError
from enforcer.core.state.dirs import Dirs


def project_holding(directory: str, usual: str, project: str, home: str) -> str:
    """Return the project in which a moved directory lies open, or "": this project, or any git checkout.

    A symlink on the way counts as well as its target, since a run could replace it. A checkout that spans the home
    directory is dotfiles, and no project.
    """
    real = paths.resolve(directory)
    if paths.within(real, paths.resolve(usual)):
        return ""
    home = paths.resolve(home)
    for above in (above for step in _steps(directory) for above in paths.lineage(step)):
        if above == project or (not paths.within(home, above) and os.path.lexists(paths.child(above, ".git"))):
            return above
    return ""


def check(own: Dirs, usual: Dirs, project: str, home: str) -> None:
    """Raise RefusedError if a run without this run's variables could read the state or write the configuration."""
    if holder := project_holding(own.state, usual.state, project, home):
        raise _refusal("XDG_STATE_HOME", own.state, usual.state, holder, "read its logs, checkpoints and keys")
    # Dotfiles often hold the configuration, and only a run on them can write it.
    if project_holding(own.config, usual.config, project, home) == project and _has_entries(own.config):
        raise _refusal("XDG_CONFIG_HOME", own.config, usual.config, project, "change its policies and trusted keys")


def _steps(directory: str) -> list[str]:
    try:
        way = paths.trace(directory)
    except OSError:
        return [directory]
    return [way.path, *map(paths.parent, way.links)]


def _has_entries(directory: str) -> bool:
    try:
        return bool(os.listdir(directory))
    except OSError:
        return False


def _refusal(variable: str, directory: str, usual: str, project: str, harm: str) -> RefusedError:
    return RefusedError(
        f"{variable} puts {directory} in {project}, where a run without that variable could {harm}; "
        f"move it out and change or unset {variable}, or make {usual} a symlink to it, which every run follows"
    )

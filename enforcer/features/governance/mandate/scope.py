"""Where, and as whom, a mandate lets a run take place.

- If the mandate lists workspaces, the workspace, its repository and its git directory must all match.
- If it lists none and grants the workspace, none of the three may hold the home or be a system directory.
"""

from collections.abc import Sequence
from functools import partial

from enforcer.core.base import paths
from enforcer.core.base.errors import RefusedError
from enforcer.core.policy.context import Context
from enforcer.core.policy.exec.rules import read_rules
from enforcer.core.policy.files.intersect import ANYWHERE
from enforcer.core.policy.files.rules import GRANT_KEYS, SYSTEM_TREES, read_files
from enforcer.core.policy.match.globset import GlobSet
from enforcer.core.policy.table import Source
from enforcer.core.policy.verdict import ALLOW
from enforcer.core.sections.exec import match_keys
from enforcer.core.sections.merge import features_for
from enforcer.features.governance.mandate.file import MandateFile, workspace_patterns
from enforcer.features.governance.mandate.symlinks import resolves_as_written
from enforcer.features.governance.signing.modes import ENFORCE

PROJECT = ("WORKSPACE", "REPO", "REPO_GIT_DIR")
_SYSTEM_PROJECTS = ("/usr/src", "/usr/local/src", "/run/media", "/dev/shm")


def check_scope(mandate: MandateFile, context: Context, own: Sequence[Source], run: Context) -> None:
    """Refuse a user or a workspace that the mandate does not allow."""
    name, uid = context.variables["USER"], context.variables["UID"]
    if mandate.users and name not in mandate.users and uid not in mandate.users:
        raise RefusedError(f"the mandate does not allow runs as {name}, only as {', '.join(mandate.users)}")
    # Where the machine wants a signed policy, the choice of workspace must not widen that either.
    if not mandate.workspaces and (
        _grants_workspace(mandate.sources, context) or (mandate.signing.mode == ENFORCE and _grants_workspace(own, run))
    ):
        _refuse_broad_workspace(context)
    fixed = Context({key: context.variables[key] for key in ("HOME", "USER", "UID")}, context.resolve)
    listed = [
        pattern
        for table in mandate.workspaces
        for found in table.each("workspaces", partial(workspace_patterns, fixed))
        for pattern in found
    ]
    allowed = GlobSet(pattern for pattern in listed if resolves_as_written(pattern, context))
    for tree in (context.variables[key] for key in PROJECT) if listed else ():
        if not allowed.match(tree):
            texts = ", ".join(dict.fromkeys(pattern.text for pattern in listed))
            raise RefusedError(f"the mandate does not allow {tree} as a workspace or its repository, only {texts}")


def _grants_workspace(sources: Sequence[Source], context: Context) -> bool:
    loose = context._replace(variables={**context.variables, **dict.fromkeys((*PROJECT, "CWD"), ANYWHERE)})
    granted = read_files(sources, loose).patterns
    rules = read_rules(sources, loose, match_keys(features_for(sources, context.features)))
    allowing = [rule.conditions for rule in rules if rule.action == ALLOW]
    return ANYWHERE in repr((allowing, [granted[key] for key in GRANT_KEYS]))


def _refuse_broad_workspace(context: Context) -> None:
    """Refuse a workspace whose grant would be a grant of the home, its settings or the system."""
    home = context.resolve(context.home)
    for tree in (context.variables[key] for key in PROJECT):
        system = paths.within_any(tree, SYSTEM_TREES) and not paths.within_any(tree, _SYSTEM_PROJECTS)
        if paths.within(home, tree) or system or tree in (f"{home}/.config", f"{home}/.local", "/var", "/opt"):
            raise RefusedError(
                f"under the mandate, {tree} cannot be a workspace or its repository: it holds the home directory, "
                "settings or the system; change to a project's directory"
            )

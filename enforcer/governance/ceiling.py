"""The mandate as a policy for one user and one workspace, read so that neither can steer it."""

import os
import pwd
from collections.abc import Mapping, Sequence
from functools import partial

from enforcer import paths
from enforcer.errors import PolicyError, RefusedError
from enforcer.governance.custody import ROOT_ONLY, check_custody
from enforcer.governance.mandate import FIXED_STARTS, LIBRARY, Mandate, failure, workspace_patterns
from enforcer.governance.signing import local_lists
from enforcer.policy import globs
from enforcer.policy.ceiling.files import ANYWHERE
from enforcer.policy.context import Context
from enforcer.policy.exec_rules import read_rules
from enforcer.policy.files import GRANT_KEYS, LIMIT_KEYS, SOCKETS, SYSTEM_TREES, read_files
from enforcer.policy.globs import Pattern
from enforcer.policy.globset import GlobSet
from enforcer.policy.model import Policy, merge
from enforcer.policy.selection import agents_in
from enforcer.policy.sources import Gatherer
from enforcer.policy.table import BUILT_IN, Source
from enforcer.policy.verdict import ALLOW

_PROJECT = ("WORKSPACE", "REPO", "REPO_GIT_DIR")
_SYSTEM_PROJECTS = ("/usr/src", "/usr/local/src", "/run/media", "/dev/shm")


def mandate_context(uid: int, run: Context) -> Context:
    """The home comes from the password database, and the environment is left out."""
    try:
        entry = pwd.getpwuid(uid)
        name, home = entry.pw_name, os.path.normpath(entry.pw_dir) if entry.pw_dir.startswith("/") else "/nonexistent"
    except KeyError:
        name, home = str(uid), "/nonexistent"
    variables = {key: run.variables[key] for key in (*_PROJECT, "SANDBOX_CACHE")}
    cwd = run.variables["CWD"] if paths.within(run.variables["CWD"], variables["REPO"]) else run.workspace
    return Context(variables | {"HOME": home, "USER": name, "UID": str(uid), "CWD": cwd}, run.resolve, run.lists)


def check_place(mandate: Mandate, context: Context) -> None:
    """Refuse a user or a workspace that the mandate does not allow."""
    name, uid = context.variables["USER"], context.variables["UID"]
    if mandate.users and name not in mandate.users and uid not in mandate.users:
        raise RefusedError(f"the mandate does not allow runs as {name}, only as {', '.join(mandate.users)}")
    if not mandate.workspaces:
        _refuse_broad_workspace(mandate, context)
    fixed = Context({key: context.variables[key] for key in ("HOME", "USER", "UID")}, context.resolve)
    listed = [
        each
        for table in mandate.workspaces
        for found in table.each("workspaces", partial(workspace_patterns, fixed))
        for each in found
    ]
    allowed = GlobSet(pattern for pattern in listed if _is_honest(pattern, context))
    for tree in (context.variables[key] for key in _PROJECT) if listed else ():
        if not allowed.match(tree):
            texts = ", ".join(dict.fromkeys(pattern.text for pattern in listed))
            raise RefusedError(f"the mandate does not allow {tree} as a workspace or its repository, only {texts}")


def ceiling_for(mandate: Mandate, context: Context, own: Sequence[Source], run: Context) -> Policy:
    sources = _with_agent_profiles(mandate, own, context)
    try:
        ceiling = merge(sources, context)
        for rule in (rule for rule in ceiling.rules if rule.redirect and "/" not in rule.redirect.command):
            raise PolicyError(f"rule {rule.id}: give redirect_to an absolute path, since PATH is the user's to set")
        for redirect in ceiling.files.redirects:
            if not all(each.text.removeprefix("!").startswith(FIXED_STARTS) for each in redirect.patterns):
                raise PolicyError(
                    f"{redirect.id}: start each glob with / or ~, since the workspace is the user's choice"
                )
        for path in local_lists(ceiling):
            check_custody(path, ROOT_ONLY, "the mandate's list")
    except PolicyError as error:
        known = "; a mandate knows only these variables: " + ", ".join(sorted(context.variables))
        raise failure(mandate.path, PolicyError(f"{error}{known * ('is unset' in str(error))}")) from None
    patterns = {key: _honest(ceiling.files.patterns[key], context) for key in (*GRANT_KEYS, SOCKETS)}
    # The same patterns as the user's variables would have them, which may only add limits and git's settings.
    moved = context._replace(variables={**run.variables, **context.variables, "HOME": run.home})
    elsewhere = read_files(sources, moved).patterns
    patterns["read_globs"] += _git_settings(elsewhere["read_globs"], patterns["read_globs"], context)
    return ceiling._replace(files=ceiling.files._replace(patterns=patterns | _limits(ceiling, context, elsewhere)))


def _git_settings(moved: Sequence[Pattern], granted: Sequence[Pattern], context: Context) -> tuple[Pattern, ...]:
    """Git stops if it cannot read the config that HOME or XDG_CONFIG_HOME leads it to."""
    names = {".gitconfig": [""], "git": ["/config", "/ignore", "/attributes"]}
    found = (
        each._replace(spelled=each.spelled + end, prefix=context.resolve(each.spelled + end))
        for each in moved
        if each.rank == BUILT_IN and each not in granted
        for end in names.get(paths.base(each.spelled), ())
    )
    return tuple(each for each in found if _is_users(each.prefix, context, file=True))


def _with_agent_profiles(mandate: Mandate, own: Sequence[Source], context: Context) -> list[Source]:
    """A base profile is not whole without the agent's own folder and installation. Its hosts are never added."""
    sources = list(mandate.sources)
    if not (mandate.agent_profiles and any(source.name == "profile strict" for source in sources)):
        return sources
    at = max(index for index, source in enumerate(sources) if source.name.startswith("profile ")) + 1
    for source in own:
        for name in agents_in([source]):
            gatherer = Gatherer(LIBRARY, context)
            gatherer.add_profile(name)
            shipped = gatherer.sources[-1]
            files = shipped.data["filesystem"]
            found = (
                text for text in source.data["filesystem"].get("read_globs", ()) if _is_agents(text, name, context)
            )
            files = {**files, "read_globs": [*files.get("read_globs", ()), *found]}
            sources.insert(at, shipped._replace(data={"filesystem": files, "env": shipped.data["env"]}))
    return sources


def _is_agents(glob: str, name: str, context: Context) -> bool:
    """Of what was found by PATH and the agent's variables, only a program, its packages, or its usual folder."""
    path = glob.replace("\\", "")
    if glob != globs.quote(path) or not path.startswith("/"):
        return False
    real = context.resolve(path)
    if paths.base(real) == "node_modules" or os.path.isfile(f"{real}/codex-package.json"):
        return not paths.within(context.resolve(context.home), real)
    usual = [context.resolve(f"{context.home}/{folder}") for folder in (f".{name}", f".config/{name}")]
    return (os.path.isfile(real) and os.access(real, os.X_OK)) or paths.within_any(real, usual)


def _limits(
    ceiling: Policy, context: Context, elsewhere: Mapping[str, Sequence[Pattern]]
) -> dict[str, tuple[Pattern, ...]]:
    """Relative ones are cut loose from the workspace, and the rest cover the home that HOME names as well."""
    loose = context._replace(variables={**context.variables, **dict.fromkeys(("WORKSPACE", "REPO", "CWD"), ANYWHERE)})
    stated = read_files([source for source in ceiling.sources if source.rank != BUILT_IN], loose).patterns
    found = {}
    for key in LIMIT_KEYS:
        relative = {each.text for each in stated[key] if paths.within(each.prefix, ANYWHERE)}
        built_in = (each for each in ceiling.files.patterns[key] if each.rank == BUILT_IN)
        also = (each for each in elsewhere[key] if not (each.exception or each.text in relative or _searches(each)))
        joined = dict.fromkeys((*built_in, *stated[key], *also))
        found[key] = tuple(each for each in joined if not each.exception or _is_honest(each, context))
    return found


def _searches(pattern: Pattern) -> bool:
    return pattern.rank == BUILT_IN and pattern.floating


def _honest(grants: Sequence[Pattern], context: Context) -> tuple[Pattern, ...]:
    """``<git-includes>`` and its like are lists that the user writes."""
    return tuple(
        pattern
        for pattern in grants
        if _is_honest(pattern, context)
        and (pattern.text not in context.lists or _is_users(pattern.prefix, context, True))
    )


def _is_honest(pattern: Pattern, context: Context) -> bool:
    """A user's symlink may lead only to what that user could have moved there instead."""
    if pattern.spelled == pattern.prefix:
        return True
    try:
        by_root = all(os.lstat(link).st_uid == 0 for link in paths.trace(pattern.spelled).links)
    except OSError:
        return False
    leaves = paths.within(pattern.spelled, context.workspace) and not paths.within(pattern.prefix, context.workspace)
    return not leaves and (by_root or _is_users(pattern.prefix, context))


def _is_users(path: str, context: Context, file: bool = False) -> bool:
    existing = next(above for above in paths.lineage(path) if os.path.exists(above))
    if paths.within(context.resolve(context.home), path) or (file and os.path.isdir(path)):
        return False
    return str(os.stat(existing).st_uid) == context.variables["UID"]


def _refuse_broad_workspace(mandate: Mandate, context: Context) -> None:
    """A mandate that grants the workspace must not be made to grant the home, or the system."""
    loose = context._replace(variables={**context.variables, **dict.fromkeys((*_PROJECT, "CWD"), ANYWHERE)})
    granted = read_files(mandate.sources, loose).patterns
    allowing = [rule.conditions for rule in read_rules(mandate.sources, loose) if rule.action == ALLOW]
    if ANYWHERE not in repr((allowing, [granted[key] for key in GRANT_KEYS])):
        return
    home = context.resolve(context.home)
    for tree in (context.variables[key] for key in _PROJECT):
        system = paths.within_any(tree, SYSTEM_TREES) and not paths.within_any(tree, _SYSTEM_PROJECTS)
        if paths.within(home, tree) or system or tree in (f"{home}/.config", f"{home}/.local", "/var", "/opt"):
            raise RefusedError(
                f"under the mandate, {tree} cannot be a workspace or its repository: it holds the home directory, "
                "settings or the system; change to a project's directory"
            )

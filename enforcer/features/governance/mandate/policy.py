"""The mandate as a policy for one user and one workspace, read so that neither can steer it.

- HOME, USER and UID come from the password database, not from the environment.
- The user's own variables can add only restrictions, and read access to git's settings and to an agent's installation.
- A grant or an exception is dropped if a user's symlink leads it beyond what that user owns.
"""

import os
import pwd
from collections.abc import Mapping, Sequence

from enforcer.core.base import paths
from enforcer.core.base.errors import PolicyError
from enforcer.core.base.features import Features
from enforcer.core.policy.context import Context
from enforcer.core.policy.files.intersect import ANYWHERE
from enforcer.core.policy.files.rules import GRANT_KEYS, RESTRICTION_KEYS, SOCKETS, Files, read_files
from enforcer.core.policy.load.selection import agents_in
from enforcer.core.policy.load.sources import SourceLoader
from enforcer.core.policy.match import globs
from enforcer.core.policy.match.globs import Pattern
from enforcer.core.policy.model import Policy
from enforcer.core.policy.table import BUILT_IN, Source
from enforcer.core.sections.merge import merge
from enforcer.features.governance.mandate.file import FIXED_STARTS, POLICY_PATH, MandateFile, failure
from enforcer.features.governance.mandate.scope import PROJECT
from enforcer.features.governance.mandate.symlinks import is_users, resolves_as_written
from enforcer.features.governance.signing.modes import local_lists
from enforcer.features.identity.ownership import ROOT_ONLY, check_ownership


def mandate_context(uid: int, run: Context) -> Context:
    """Return the context that the mandate is read in, for one user.

    The home comes from the password database, and the environment is left out.
    """
    try:
        entry = pwd.getpwuid(uid)
        name, home = entry.pw_name, os.path.normpath(entry.pw_dir) if entry.pw_dir.startswith("/") else "/nonexistent"
    except KeyError:
        name, home = str(uid), "/nonexistent"
    variables = {key: run.variables[key] for key in PROJECT}
    # A session's file supplies this one, and could name any directory.
    cache = os.path.normpath(run.variables["SANDBOX_CACHE"])
    is_cache = paths.base(paths.parent(cache)) == "enforcer-sandbox" or cache == "/tmp/.cache"
    variables["SANDBOX_CACHE"] = cache if is_cache else "/nonexistent"
    cwd = run.variables["CWD"] if paths.within(run.variables["CWD"], variables["REPO"]) else run.workspace
    variables |= {"HOME": home, "USER": name, "UID": str(uid), "CWD": cwd}
    return Context(variables, run.resolve, run.lists, features=Features(run.features.rows))


def mandate_policy_for(mandate: MandateFile, context: Context, own: Sequence[Source], run: Context) -> Policy:
    """Return the mandate as a policy, in a context from ``mandate_context``."""
    sources = _with_agent_profiles(mandate, own, context)
    try:
        mandate_policy = merge(sources, context)
        for rule in (rule for rule in mandate_policy.rules if rule.redirect and "/" not in rule.redirect.command):
            raise PolicyError(f"rule {rule.id}: give redirect_to an absolute path, since PATH is the user's to set")
        for redirect in mandate_policy.files.redirects:
            if not all(pattern.text.removeprefix("!").startswith(FIXED_STARTS) for pattern in redirect.patterns):
                raise PolicyError(
                    f"{redirect.id}: start each glob with / or ~, since the workspace is the user's choice"
                )
        for path in local_lists(mandate_policy):
            check_ownership(path, ROOT_ONLY, "the mandate's list")
    except PolicyError as error:
        problem = str(error)
        if "is unset" in problem:
            problem += "; a mandate knows only these variables: " + ", ".join(sorted(context.variables))
        raise failure(mandate.path, PolicyError(problem)) from None
    patterns = {key: _trusted_grants(mandate_policy.files.patterns[key], context) for key in (*GRANT_KEYS, SOCKETS)}
    # The same patterns as the user's variables would have them, which may only add restrictions and git's settings.
    moved = context._replace(variables={**run.variables, **context.variables, "HOME": run.home})
    elsewhere = _by_key(read_files(sources, moved, mandate_policy.files.marked))
    patterns["read_globs"] += _git_settings(elsewhere["read_globs"], patterns["read_globs"], context)
    restrictions = _restrictions(mandate_policy, context, elsewhere)
    marked = {key: restrictions.pop(key) for key in mandate_policy.files.marked}
    confined = mandate_policy.files.confined and any(map(_states_grants, sources))
    return mandate_policy._replace(
        files=mandate_policy.files._replace(patterns=patterns | restrictions, marked=marked, confined=confined)
    )


def _by_key(files: Files) -> dict[str, tuple[Pattern, ...]]:
    return files.patterns | dict(files.marked)


def _states_grants(source: Source) -> bool:
    """Whether a mandate's source confines files.

    In a policy a lone switch such as ``private_tmp`` confines too. Here that would leave every run with no files.
    """
    table = source.data.get("filesystem")
    return table is not None and (not table or not table.keys().isdisjoint((*GRANT_KEYS, "no_bootstrap_reads")))


def _git_settings(moved: Sequence[Pattern], granted: Sequence[Pattern], context: Context) -> tuple[Pattern, ...]:
    """Return read grants for git's settings where the user's variables put them.

    Git stops if it cannot read the config that HOME or XDG_CONFIG_HOME leads it to.
    """
    names = {".gitconfig": [""], "git": ["/config", "/ignore", "/attributes"]}
    found = (
        pattern._replace(spelled=pattern.spelled + end, prefix=context.resolve(pattern.spelled + end))
        for pattern in moved
        if pattern.rank == BUILT_IN and pattern not in granted
        for end in names.get(paths.base(pattern.spelled), ())
    )
    return tuple(pattern for pattern in found if is_users(pattern.prefix, context, file=True))


def _with_agent_profiles(mandate: MandateFile, own: Sequence[Source], context: Context) -> list[Source]:
    """Return the mandate's sources, with the files and variables of the run's agent profiles.

    A base profile is not whole without the agent's own directory and installation. The agent's hosts are never added.
    """
    sources = list(mandate.sources)
    if not (mandate.agent_profiles and any(source.name == "profile strict" for source in sources)):
        return sources
    at = max(index for index, source in enumerate(sources) if source.name.startswith("profile ")) + 1
    for source in own:
        for name in agents_in([source]):
            source_loader = SourceLoader(POLICY_PATH, context)
            source_loader.add_profile(name)
            shipped = source_loader.sources[-1]
            files = shipped.data["filesystem"]
            found = (
                text for text in source.data["filesystem"].get("read_globs", ()) if _is_agents(text, name, context)
            )
            files = {**files, "read_globs": [*files.get("read_globs", ()), *found]}
            sources.insert(at, shipped._replace(data={"filesystem": files, "env": shipped.data["env"]}))
    return sources


def _is_agents(glob: str, name: str, context: Context) -> bool:
    """Whether a path found by PATH or the agent's variables is a program, its packages, or its usual directory."""
    path = glob.replace("\\", "")
    if glob != globs.quote(path) or not path.startswith("/"):
        return False
    real = context.resolve(path)
    if paths.base(real) == "node_modules" or os.path.isfile(f"{real}/codex-package.json"):
        return not paths.within(context.resolve(context.home), real)
    usual = [context.resolve(f"{context.home}/{directory}") for directory in (f".{name}", f".config/{name}")]
    return (os.path.isfile(real) and os.access(real, os.X_OK)) or paths.within_any(real, usual)


def _restrictions(
    mandate_policy: Policy, context: Context, elsewhere: Mapping[str, Sequence[Pattern]]
) -> dict[str, tuple[Pattern, ...]]:
    """Return the mandate's restrictions by key.

    Relative patterns are cut loose from the workspace, and the rest also apply to the home that HOME names.
    """
    loose = context._replace(variables={**context.variables, **dict.fromkeys(("WORKSPACE", "REPO", "CWD"), ANYWHERE)})
    stated = _by_key(
        read_files(
            [source for source in mandate_policy.sources if source.rank != BUILT_IN], loose, mandate_policy.files.marked
        )
    )
    found = {}
    for key in (*RESTRICTION_KEYS, *mandate_policy.files.marked):
        relative = {pattern.text for pattern in stated[key] if paths.within(pattern.prefix, ANYWHERE)}
        built_in = (pattern for pattern in _by_key(mandate_policy.files)[key] if pattern.rank == BUILT_IN)
        also = (
            pattern
            for pattern in elsewhere[key]
            if not (pattern.exception or pattern.text in relative or _searches(pattern))
        )
        joined = dict.fromkeys((*built_in, *stated[key], *also))
        found[key] = tuple(
            pattern for pattern in joined if not pattern.exception or resolves_as_written(pattern, context)
        )
    return found


def _searches(pattern: Pattern) -> bool:
    return pattern.rank == BUILT_IN and pattern.floating


def _trusted_grants(grants: Sequence[Pattern], context: Context) -> tuple[Pattern, ...]:
    """Return the grants that the user has not steered, by a symlink or a list such as ``<git-includes>``."""
    return tuple(
        pattern
        for pattern in grants
        if resolves_as_written(pattern, context)
        and (pattern.text not in context.lists or is_users(pattern.prefix, context, True))
    )

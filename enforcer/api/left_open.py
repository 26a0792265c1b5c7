"""List what a policy that starts from nothing leaves open, of all that the defaults would close."""

from collections.abc import Iterable, Iterator

from enforcer.api.load import Loaded, policy_path_of
from enforcer.core.base import paths
from enforcer.core.policy.context import Context
from enforcer.core.policy.environment import SECRET_LOOKING
from enforcer.core.policy.files.rules import GRANT_KEYS, HIDE, PROTECT, READ, WRITE, Files, read_files
from enforcer.core.policy.load.defaults import is_guarded, with_defaults
from enforcer.core.policy.match.globs import ANY_DEPTH, Pattern
from enforcer.core.policy.match.globset import GlobSet
from enforcer.core.policy.match.hosts import HostPattern
from enforcer.core.policy.model import Policy

_SHOWN = 4


def left_open(loaded: Loaded) -> list[str]:
    """Return a line for each kind of thing left open. What the policy's own rules or a mandate close is not listed."""
    policy, context = loaded.policy, loaded.run_context.context
    if is_guarded(policy.sources):
        return []
    defaults = read_files(with_defaults([], policy_path_of(loaded.run_context), context), context)
    lines = []
    if not policy.files.confined and policy.files.mandate is None:
        lines.append("files: all that you can read or change, unless a rule denies it")
    if readable := _reachable(policy.files, defaults.patterns[HIDE], READ):
        lines.append(f"credentials, which can be read: {_some(readable, context)}")
    if writable := _reachable(policy.files, defaults.patterns[PROTECT], WRITE):
        lines.append(f"files that later run unconfined, which can be changed: {_some(writable, context)}")
    return [*lines, *_variables(policy), *_network(policy)]


def _reachable(files: Files, patterns: Iterable[Pattern], access: str) -> list[str]:
    """Return an example of a path for each pattern, if the file rules allow the access to that path."""
    found = list(dict.fromkeys(filter(None, map(_example, patterns))))
    if files.confined:
        granted = GlobSet(
            grant for key, given in GRANT_KEYS.items() if access in given for grant in files.patterns[key]
        )
        found = list(filter(granted.match, found))
    if files.mandate is not None:
        found = list(filter(GlobSet(grant for grant, given in files.mandate if access in given).match, found))
    closed = [GlobSet(files.patterns[key]) for key in ((HIDE,) if access == READ else (HIDE, PROTECT))]
    return [path for path in found if not any(rules.match(path) for rules in closed)]


def _example(pattern: Pattern) -> str:
    """Return the path that a pattern matches when each star stands for nothing, or "" if there is no such path."""
    names = [part.replace("*", "").rstrip(".") for part in pattern.tail if part != ANY_DEPTH]
    if pattern.exception or not all(name and set(name).isdisjoint("?[<") for name in names):
        return ""
    return "/".join([pattern.prefix.rstrip("/"), *names])


def _some(found: list[str], context: Context) -> str:
    """Name the first few paths, from the workspace and from outside it."""
    workspace, home = context.resolve(context.workspace), context.resolve(context.home)
    inside = [path.removeprefix(f"{workspace}/") for path in found if paths.within(path, workspace)]
    outside = [
        f"~{path.removeprefix(home)}" if home != "/" and paths.within(path, home) else path
        for path in found
        if not paths.within(path, workspace)
    ]
    shown = [*inside[: max(_SHOWN // 2, _SHOWN - len(outside))], *outside][:_SHOWN]
    return ", ".join(shown) + (f" and {len(found) - len(shown)} more" if len(found) > len(shown) else "")


def _variables(policy: Policy) -> Iterator[str]:
    if not any(pattern in (SECRET_LOOKING, "*") for pattern, _ in policy.environment.dropped):
        yield "variables: those that look like secrets are passed in"


def _network(policy: Policy) -> Iterator[str]:
    if (network := policy.network) is None:
        yield "network: the host's, with its loopback, private ranges and cloud metadata"
    elif HostPattern("*", None) in network.allowed_hosts and not (network.block or network.mandate):
        yield "network: every public host that is not denied"

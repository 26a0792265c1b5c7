"""Which sources apply to one command line, and in what order."""

from collections.abc import Iterable, Mapping

from enforcer.core.base import paths
from enforcer.core.policy.context import Context
from enforcer.core.policy.load.sources import PolicyPath, SourceLoader
from enforcer.core.policy.table import BUILT_IN, Source
from enforcer.core.startup.light import Any, NamedTuple

BASE_PROFILES = ("strict", "balanced", "connected")
DEFAULT_PROFILE = "balanced"
AGENTS = ("claude", "codex", "gemini", "opencode")  # each has a profile, and a module in enforcer.features.agents


class Selection(NamedTuple):
    """The policy, profiles and flags that one command line asks for."""

    policy: str | None
    profiles: tuple[str, ...]
    command: str  # the program whose agent profile applies, if it has one
    flags: Mapping[str, Any]  # in the shape of a policy file


def agent_of(command: str) -> str:
    """Return the agent that a command names, or "".

    This goes by the name that the user typed, as npm and the release archives spell it, since a run could re-aim a
    symlink.
    """
    name = paths.base(command).removesuffix(".js").removesuffix(".exe").removesuffix("-unknown-linux-musl")
    name = name.removesuffix("-x86_64").removesuffix("-aarch64")
    return name if name in AGENTS else ""


def agents_in(sources: Iterable[Source]) -> list[str]:
    profiles = (source.name.removeprefix("profile ") for source in sources if source.rank == BUILT_IN)
    return [name for name in profiles if name in AGENTS]


def shares_login(sources: Iterable[Source]) -> bool:
    return any(source.rank == BUILT_IN and source.name == "profile shared-login" for source in sources)


def select_sources(selection: Selection, policy_path: PolicyPath, context: Context) -> list[Source]:
    """Read the profiles, the file and the flags that apply, weakest first."""
    profiles = list(selection.profiles)
    if selection.policy is None:
        if not any(name in BASE_PROFILES for name in profiles):
            profiles.insert(0, DEFAULT_PROFILE)
        if agent := agent_of(selection.command):
            profiles.append(agent)
    source_loader = SourceLoader(policy_path, context)
    for name in profiles:
        source_loader.add_profile(name)
    if selection.policy is not None:
        source_loader.add_policy(selection.policy)
    source_loader.add_flags(selection.flags)
    return source_loader.sources

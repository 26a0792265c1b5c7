"""Which sources apply to one command line, and in what order."""

from collections.abc import Mapping
from typing import Any, NamedTuple

from enforcer import paths
from enforcer.policy.context import Context
from enforcer.policy.model import Policy, merge
from enforcer.policy.sources import Gatherer, Library

BASE_PROFILES = ("strict", "balanced", "connected")
DEFAULT_PROFILE = "balanced"
AGENT_PROFILES = {"claude": "claude"}  # by the command's base name


class Selection(NamedTuple):
    policy: str | None
    profiles: tuple[str, ...]
    command: str  # the program whose agent profile applies, if it has one
    flags: Mapping[str, Any]  # in the shape of a policy file


def load(selection: Selection, library: Library, context: Context) -> Policy:
    profiles = list(selection.profiles)
    if selection.policy is None:
        if not any(name in BASE_PROFILES for name in profiles):
            profiles.insert(0, DEFAULT_PROFILE)
        if agent := AGENT_PROFILES.get(paths.base(selection.command)):
            profiles.append(agent)
    gatherer = Gatherer(library, context)
    for name in profiles:
        gatherer.add_profile(name)
    if selection.policy is not None:
        gatherer.add_policy(selection.policy)
    gatherer.add_flags(selection.flags)
    return merge(gatherer.sources, context)

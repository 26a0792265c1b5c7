"""What a generated policy takes over from the policies that the runs had: their profiles, denials and variables."""

from collections.abc import Mapping, Sequence
from typing import Any, NamedTuple

from enforcer.core.policy.files.rules import GRANT_KEYS, RESTRICTION_KEYS, SOCKETS
from enforcer.core.policy.load.defaults import DEFAULT_PROFILE, as_extends
from enforcer.core.policy.table import BUILT_IN, Source
from enforcer.features.learning.generate.comments import Comments
from enforcer.features.learning.log_reader import Recording

_CARRIED = {
    "filesystem": (*RESTRICTION_KEYS, SOCKETS, "private_tmp"),
    "env": ("pass", "drop", "set"),
    "network": ("denied_hosts", "published_ports"),
    "syscalls": ("allow", "deny"),
}
# Learning replaces these.
_REPLACED = {
    "meta": ("version", "extends", "default_action", "only_existing_programs"),
    "filesystem": (*GRANT_KEYS, "mode"),
    "network": ("allowed_hosts", "allowed_cidrs", "allowed_local_ports", "private_hosts", "block", "block_all"),
}


class Inheritance(NamedTuple):
    """The profiles and settings that a generated policy carries over."""

    extends: list[str] | None  # None: the policy says nothing, and keeps the defaults
    sections: dict[str, dict[str, Any]]


def inherit(recordings: Sequence[Recording], left_out: Comments) -> Inheritance:
    """Return what to carry over, and note in ``left_out`` each setting that must be copied by hand."""
    sources = [source for recording in recordings for source in recording.sources]
    sections: dict[str, dict[str, Any]] = {name: {} for name in _CARRIED}
    for source in (source for source in sources if source["rank"] != BUILT_IN):
        for name in source["withheld"]:
            left_out.add(f"the value of {name}, which a session does not store: give it with --env")
        for name, section in source["data"].items():
            for key, value in section.items() if isinstance(section, dict) and name != "rule" else ():
                if key in _CARRIED.get(name, ()):
                    _join(sections[name], key, value)
                elif key not in _REPLACED.get(name, ()):
                    left_out.add(f"{name}.{key} of {source['name']}: copy it here if it should hold")
            if isinstance(section, list) and (name != "rule" or any(rule["action"] != "allow" for rule in section)):
                left_out.add(f"[[{name}]] of {source['name']}: copy what should hold")
    return Inheritance(_extends(recordings, sources), sections)


def _extends(recordings: Sequence[Recording], stored: Sequence[Mapping[str, Any]]) -> list[str] | None:
    """Return what the runs were built on. The result starts from nothing only if every run did."""
    built_in = [Source(source["name"], "", source["data"]) for source in stored if source["rank"] == BUILT_IN]
    if any(not recording.sources for recording in recordings):
        built_in.append(Source(f"profile {DEFAULT_PROFILE}", "", {}))
    if (profiles := as_extends(built_in)) is None:
        return None
    # Connected is balanced with every host, and balanced extends strict.
    implied = {"connected", "strict"} if DEFAULT_PROFILE in profiles else {"connected"}
    return [name for name in dict.fromkeys(profiles) if name not in implied]


def _join(section: dict[str, Any], key: str, value: Any) -> None:
    if isinstance(value, bool):
        section[key] = value
    elif isinstance(value, dict):
        section |= {key: section.get(key, {}) | value} if value else {}
    else:
        section[key] = list(dict.fromkeys([*section.get(key, ()), *(value if isinstance(value, list) else [value])]))

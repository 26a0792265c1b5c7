"""Write the policy that allows what some sessions did."""

from collections.abc import Iterable, Mapping, Sequence
from typing import Any, NamedTuple

from enforcer.api.toml_writer import Regex, toml_table, toml_value
from enforcer.core.base.text import printable
from enforcer.core.policy.files.rules import HIDE
from enforcer.core.policy.load.sources import Gatherer, Library
from enforcer.core.policy.model import FORMAT_VERSION, Policy, merge
from enforcer.core.sandbox.account import acting_as
from enforcer.core.sandbox.probe import host as probe
from enforcer.core.sandbox.run_context import Site
from enforcer.core.sandbox.scan.scan import plan_here
from enforcer.core.state import dirs as places
from enforcer.features.learning.generate.comments import Remarks
from enforcer.features.learning.generate.escape import Speller
from enforcer.features.learning.generate.files import FileNeeds
from enforcer.features.learning.generate.hosts import HostNeeds
from enforcer.features.learning.generate.inheritance import Inheritance, inherit
from enforcer.features.learning.generate.programs import Group, ProgramNeeds
from enforcer.features.learning.log_reader import Executed, Recording, Touched

_EXACT = 'mode = "exact"  # or a grant with a wildcard would be widened to its folder'


class Wishes(NamedTuple):
    name: str
    threshold: int
    include_blocked: bool
    pin: bool


class Generator:
    def __init__(self, recordings: Sequence[Recording], site: Site, wishes: Wishes) -> None:
        self._recordings, self._site, self._wishes = recordings, site, wishes
        self.left_out, self._blocked = Remarks(12), Remarks(50)
        self._inherited = inherit(recordings, self.left_out)
        self._base = _load(self._inherited, site)
        base = plan_here(self._base, site, probe.hopeful_host(()))
        credentials = [
            each for each in _load(Inheritance(["strict"], {}), site).files.patterns[HIDE] if not each.floating
        ]
        self._files = FileNeeds(base, credentials, site.context, wishes.threshold, self.left_out, self._blocked)
        self._programs = ProgramNeeds(Speller(site.context), bool(base.policy.rules), self.left_out, self._blocked)
        self._hosts = HostNeeds(self.left_out, self._blocked)
        for recording in recordings:
            self._learn(recording)

    def _learn(self, recording: Recording) -> None:
        for step in recording.read(self._site.context):
            if isinstance(step, Executed):
                self._programs.add(step, recording.started)
            elif isinstance(step, Touched):
                (self._files.add if step.allowed else self._files.refused)(step.seen)
            else:
                self._hosts.add(step)
        for note in recording.notes:
            self.left_out.add(f"session {recording.session.id}: {note}")
        if recording.ordinary:
            self.left_out.add(f"the files that session {recording.session.id} used: only --learn records those")

    def text(self) -> str:
        sections = self._inherited.sections
        grants = {key: globs for key, globs in self._files.grants().items() if globs} or {"read_globs": []}
        ports = {"allowed_local_ports": sorted(self._hosts.local_ports)} if self._hosts.local_ports else {}
        network = {"allowed_hosts": self._hosts.hosts()} | ports | sections["network"]
        ids = ", ".join(recording.session.id for recording in self._recordings)
        blocks = [
            _comments([f"{self._wishes.name}: what session{'s' * (len(self._recordings) > 1)} {ids} did, and no more."])
            + _comments(["A run that misbehaved is learned too, so read this before you rely on it."]),
            self._meta(),
            _table("[filesystem]", grants | sections["filesystem"]) + [_EXACT] * bool(self._files.temporary),
            _table("[network]", network) * (any(network.values()) or self._base.network is None),
            *(_table(f"[{name}]", sections[name]) for name in ("env", "syscalls") if sections[name]),
            *map(self._rule, sorted(self._programs.names)),
        ]
        if left_out := self.left_out.lines():
            blocks.append(_comments(["Left out:", *(f"  {line}" for line in left_out)]))
        if blocked := self._blocked.lines():
            listed = ["Denied, or never granted. To allow one, add it above and lift what denies it:", *blocked]
            unlisted = ["Some actions were denied or are never granted; --include-blocked lists them."]
            blocks.append(_comments(listed if self._wishes.include_blocked else unlisted))
        return "\n\n".join("\n".join(block) for block in blocks if block) + "\n"

    def _meta(self) -> list[str]:
        lines = _table("[meta]", {"version": FORMAT_VERSION})
        if profiles := self._inherited.profiles:
            lines.append(f"extends = {toml_value(profiles)}  # its grants and denials hold too; see --print-policy")
        lines.append('default_action = "deny"')
        if self._wishes.pin and any(group.new for group in self._programs.names):
            lines.append("# only_existing_programs = true  # off: the run started programs that it had made")
        elif self._wishes.pin:
            lines.append("only_existing_programs = true")
        return lines

    def _rule(self, group: Group) -> list[str]:
        """The keys of a rule are ANDed, so paths and globs need one each."""
        lines: list[str] = []
        hashes = []
        if self._wishes.pin and not group.new:
            with acting_as(self._site.account):
                digests = self._programs.digests(group)
            if not digests:
                return []
            hashes = [f'  "{digest}",  # {printable(name)}' for digest, name in digests.items()]
        if group.new:
            lines += _comments(["The run made these, so whatever a run puts at these paths may start."])
        if group.risky:
            lines += _comments([f"{group.risky} can do harm, so it is held to the arguments seen."])
        for key in sorted({name.key for name in self._programs.names[group]}):
            title = "-".join(["built"] * group.new + [group.risky or "programs"] + ["by-pattern"] * (key != "exe"))
            names = sorted(name.text for name in self._programs.names[group] if name.key == key)
            rule = {"id": f"{self._wishes.name}-{title}", "action": "allow", key: names}
            pinned = {"argv_regex": list(map(Regex, sorted(self._programs.patterns[group])))} if group.risky else {}
            lines += _table("[[rule]]", rule | pinned)
            lines += ["exe_sha256 = [", *hashes, "]"] * bool(hashes)
        return lines


def _load(inherited: Inheritance, site: Site) -> Policy:
    """Only to be asked what it grants. No run is under it, so it needs no signature."""
    context = site.context._replace(govern=None)
    gatherer = Gatherer(Library(f"{places.shipped('policies')}/profiles"), context)
    for name in inherited.profiles:
        gatherer.add_profile(name)
    gatherer.add_flags({"filesystem": {"read_globs": [], **inherited.sections.get("filesystem", {})}})
    return merge(gatherer.sources, context)


def _comments(lines: Iterable[str]) -> list[str]:
    return [f"# {printable(line)}" for line in lines]


def _table(header: str, keys: Mapping[str, Any]) -> list[str]:
    return [toml_table(header, keys, packed=True)]

"""A policy being put together, and the account of how it differs from its source."""

import os
from collections.abc import Iterable
from typing import Any

from enforcer.api.toml_writer import toml_table
from enforcer.core.base.text import printable, shorten
from enforcer.core.policy.context import Context
from enforcer.core.policy.match import globs, hosts
from enforcer.core.policy.model import FORMAT_VERSION
from enforcer.features.importers import globs as importers_globs

STRICTER, OMITTED, LOOSER = HEADINGS = (
    "Stricter than the source",
    "Not carried over",
    "LOOSER than the source, because of --approximate",
)
_DEFAULTS = (
    "It keeps the defaults too: credentials are hidden, files that later run unconfined are protected, and variables",
    "that look like secrets are withheld. They grant nothing. extends = [] under [meta] drops them.",
)
_MAX_HOST = 1024  # characters, past which no pattern of ours parses


class Draft:
    """The sections and rules of an imported policy, and the notes on how it differs from its source."""

    def __init__(self, context: Context, approximate: bool) -> None:
        self.context = context
        self.approximate = approximate
        self.would_approximate = False
        self.sections: dict[str, dict[str, Any]] = {"meta": {"version": FORMAT_VERSION, "default_action": "allow"}}
        self.add("filesystem", "read_globs", [])  # a policy that states no grant would get the default ones
        self.notes: dict[str, dict[str, None]] = {heading: {} for heading in HEADINGS}
        self._rules: dict[str, dict[str, dict[str, Any]]] = {"network.rule": {}, "rule": {}}

    def set(self, section: str, key: str, value: object) -> None:
        self.sections.setdefault(section, {})[key] = value

    def add(self, section: str, key: str, items: Iterable[object]) -> None:
        self.set(section, key, list(dict.fromkeys([*self.sections.get(section, {}).get(key, ()), *items])))

    def rule(self, array: str, name: str, action: str, **keys: object) -> None:
        wanted = rule_id = name.lstrip("<") or "unnamed"
        rules = self._rules[array]
        while rule_id in rules:
            rule_id = f"{wanted}-{len(rules)}" if rule_id == wanted else rule_id + "+"
        rules[rule_id] = {"id": rule_id, "action": action} | {key: value for key, value in keys.items() if value}

    def note(self, heading: str, where: str, what: str) -> None:
        self.notes[heading][printable(f"{shorten(where)}: {shorten(what, 400)}")] = None

    def loosens(self, where: str, what: str, because: str) -> bool:
        """Whether to grant something that goes beyond the source. It is listed either way."""
        self.would_approximate = True
        if self.approximate:
            self.note(LOOSER, where, f"{what} is allowed, though {because}")
        else:
            self.note(STRICTER, where, f"{what} is not allowed, as {because}")
        return self.approximate

    def glob_problem(self, glob: str) -> str:
        try:
            globs.parse(glob, self.context)
        except ValueError as error:
            return str(error)
        return ""

    def names_a_file(self, glob: str) -> bool:
        return (
            importers_globs.is_literal(glob)
            and os.path.exists(path := self.context.expand(glob))
            and not os.path.isdir(path)
        )

    def allowed_hosts(self, where: str, texts: Iterable[str]) -> list[str]:
        usable = []
        for text in texts:
            try:
                usable.append(str(hosts.parse_pattern(text)))
            except ValueError as error:
                self.note(STRICTER, where, f"{text} is not allowed: {error}")
        return usable

    def toml(self, title: str) -> str:
        head = [f"# {printable(title)}", *(f"# {line}" for line in _DEFAULTS)]
        for heading, notes in self.notes.items():
            head += ["#", f"# {heading}:", *(f"#   {note}" for note in notes)] if notes else []
        tables = [(f"[{name}]", section) for name, section in self.sections.items()]
        tables += [(f"[[{array}]]", rule) for array, rules in self._rules.items() for rule in rules.values()]
        return "\n\n".join(["\n".join(head), *(toml_table(*table) for table in tables)])


def covering_host(pattern: str) -> str:
    """Return the narrowest host pattern of ours that denies all that another tool's pattern might."""
    tail = pattern if len(pattern) <= _MAX_HOST else pattern[-_MAX_HOST:].partition(".")[2]
    while tail:
        try:
            return str(hosts.parse_pattern(tail if tail == pattern else f"*.{tail}"))
        except ValueError:
            tail = tail.partition(".")[2]
    return "*"

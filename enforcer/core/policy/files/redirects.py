"""The ``[[filesystem.redirect]]`` tables: writes that go to a scratch directory."""

from collections.abc import Sequence
from functools import partial
from typing import NamedTuple

from enforcer.core.base import paths
from enforcer.core.policy.context import Context
from enforcer.core.policy.match import globs
from enforcer.core.policy.match.globs import Pattern
from enforcer.core.policy.match.globset import GlobSet
from enforcer.core.policy.table import Table
from enforcer.core.policy.verdict import REDIRECT, Verdict

MAX_REDIRECTS = 100
_NOT_FILES = ("/proc", "/sys", "/dev")


class FileRedirect(NamedTuple):
    """One rule that sends writes under its patterns to a scratch directory."""

    id: str
    patterns: tuple[Pattern, ...]
    to: str
    message: str

    def copy_of(self, path: str) -> str:
        """Return the path of a file's copy. The whole path is kept, so that no two files share a copy."""
        return self.to + path.rstrip("/")

    def verdict(self, path: str) -> Verdict:
        return Verdict(
            REDIRECT, self.id, f"{path} goes to {self.copy_of(path)}" + (f": {self.message}" if self.message else "")
        )


class RedirectSet:
    """A matcher for file redirects, in which the first match decides. Paths are absolute and free of symlinks."""

    def __init__(self, rules: Sequence[FileRedirect]) -> None:
        # A weaker rule's directory makes no hole in a stronger rule, which may be a mandate's.
        self._sets = [
            (rule, GlobSet(rule.patterns), {*_NOT_FILES, *(rule.to for rule in rules[: index + 1])})
            for index, rule in enumerate(rules)
        ]

    def match(self, path: str) -> FileRedirect | None:
        matching = (
            rule for rule, patterns, exempt in self._sets if patterns.match(path) and not paths.nearest(path, exempt)
        )
        return next(matching, None)

    def below(self, directory: str) -> list[FileRedirect]:
        """Return the rules that may match something in a directory, at any depth."""
        live = ((rule, exempt) for rule, patterns, exempt in self._sets if patterns.after(directory).live)
        return [rule for rule, exempt in live if not paths.nearest(directory, exempt)]


def read_redirects(sections: Sequence[Table], context: Context) -> tuple[FileRedirect, ...]:
    """Read the file redirects, the strongest source's first."""
    tables = [table for section in reversed(sections) for table in section.tables("redirect")]
    if len(tables) > MAX_REDIRECTS:
        raise tables[MAX_REDIRECTS].error("", f"more than {MAX_REDIRECTS} redirects; one can list many globs")
    rules = tuple(_read(table, context) for table in tables)
    for table, rule in zip(tables, rules, strict=True):
        for pattern in (pattern for pattern in rule.patterns if not pattern.exception):
            if exempt := paths.nearest(pattern.prefix, {*_NOT_FILES, *(rule.to for rule in rules)}):
                raise table.error(
                    "globs", f"'{pattern.text}' lies in {exempt}, where nothing is redirected", pattern.text
                )
    return rules


def _read(table: Table, context: Context) -> FileRedirect:
    groups = table.each("globs", partial(globs.parse, context=context, rank=table.source.rank))
    patterns = tuple(pattern.with_subtree() for group in groups for pattern in group)
    if all(pattern.exception for pattern in patterns):
        raise table.error("", 'a redirect needs globs, such as globs = ["~/notes/**"]')
    if not table.value("to", str):
        raise table.error("", 'a redirect needs a folder to write to, such as to = ".scratch"')
    (to,) = table.each("to", partial(_directory, context))
    rule_id = table.value("id", str) or f"redirect:{patterns[0].text}"
    if rule_id.startswith("<"):
        raise table.error("id", "ids in angle brackets are the enforcer's own; choose another")
    return FileRedirect(rule_id, patterns, to, table.value("reason", str) or "")


def _directory(context: Context, text: str) -> str:
    first, *others = globs.parse(text, context)
    if others or first.exception or not first.plain:
        raise ValueError("expected one folder, not a pattern")
    if paths.within(first.spelled, context.workspace) and first.spelled != first.prefix:
        raise ValueError("it goes through a symlink that an earlier run could have planted; name its target")
    return first.prefix

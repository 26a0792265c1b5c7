"""What BPF LSM is to enforce of the file rules, and what is left for mounts.

A mount or a Landlock rule would refuse first, and silently. So where the LSM holds a rule, nothing else does.
"""

from enforcer.core.base import paths
from enforcer.core.git.layout import yields_to_checkouts
from enforcer.core.plan.files.view import View
from enforcer.core.plan.interception import is_gits
from enforcer.core.plan.scan import DIRECTORY, KERNEL_FILES, SPECIAL, Grant, Survey, rule_id
from enforcer.core.policy.files.rules import LIMIT_KEYS, PROTECT, READ, SOCKETS, WRITE, Files
from enforcer.core.policy.match.globs import ANY_DEPTH, Pattern
from enforcer.core.policy.match.globset import GlobSet

Extras = tuple[tuple[tuple[str, tuple[str, ...]], ...], tuple[tuple[str, str], ...], tuple[str, ...]]

_TERMINAL = (("/dev/console", (READ, WRITE)),)
_DEVICE_NAMES = Pattern("/dev", "/dev", "/dev", ())  # ttyname() finds the terminal by listing them


def kernel_rules(files: Files, view: View, survey: Survey, brokered: bool, terminal: bool) -> tuple[Files, Extras]:
    """The patterns to compile, and the literal grants, covers and exemptions that go with them.

    ``terminal``: the run's own is mounted at /dev/console, which is otherwise the host's.
    """
    if brokered:
        files = files._replace(patterns=files.patterns | {PROTECT: _protected_beside_the_broker(files, survey)})
    held = {(grant.path, access) for grant in view.grants if not grant.widened for access in grant.access}
    grants = {
        (grant.path, grant.access)
        for grant in view.grants
        if (grant.rule_id.startswith("<") or grant.path == "/proc") and not _implied(grant, held)
    }
    matchers = {key: GlobSet(files.patterns[key]) for key in LIMIT_KEYS}
    covers = {
        (cover.path, cover.key)
        for cover in survey.covers
        if not cover.lifted
        and (cover.rule_id.startswith("<") or not matchers[cover.key].match(cover.path, cover.kind == DIRECTORY))
    }
    granted = _granted(files, survey)
    granted["read_globs"] += (_DEVICE_NAMES,) * files.bootstrap_reads
    files = files._replace(patterns=files.patterns | granted)
    return files, ((*sorted(grants), *_TERMINAL * terminal), tuple(sorted(covers)), survey.public)


def _protected_beside_the_broker(files: Files, survey: Survey) -> tuple[Pattern, ...]:
    """Only the broker can judge git's files, or tell a new checkout from any other folder.

    Of a profile's search for names, the kernel keeps the top of each project and what was found at the start.
    """
    kept = [pattern for pattern in files.patterns[PROTECT] if not is_gits(pattern)]
    searches = {rule_id(PROTECT, pattern): pattern for pattern in kept if yields_to_checkouts(pattern)}
    kept = [pattern._replace(tail=pattern.tail[1:]) if yields_to_checkouts(pattern) else pattern for pattern in kept]
    at_the_top = GlobSet(kept)
    kept += [
        searches[cover.rule_id]._replace(prefix=cover.path, spelled=cover.path, tail=(ANY_DEPTH,))
        for cover in survey.covers
        if cover.rule_id in searches and not at_the_top.match(cover.path, cover.kind == DIRECTORY)
    ]
    return tuple(kept)


def _implied(grant: Grant, held: set[tuple[str, str]]) -> bool:
    """Leaving such a grant out keeps the automaton the same from one command to the next."""
    above = list(paths.lineage(paths.parent(grant.path))) if grant.path != "/" else []
    return all(any((path, access) in held for path in above) for access in grant.access)


def _granted(files: Files, survey: Survey) -> dict[str, tuple[Pattern, ...]]:
    """A grant holds only where the survey allowed it: not through a planted link, nor on what was not there."""
    surveyed = {grant.path for grant in survey.grants}
    return {
        key: tuple(pattern for pattern in patterns if pattern.prefix in surveyed or _names_sockets(key, pattern))
        for key, patterns in files.patterns.items()
        if key not in LIMIT_KEYS
    }


def _names_sockets(key: str, pattern: Pattern) -> bool:
    return key == SOCKETS and not pattern.plain


def bare_view(files: Files, survey: Survey, texts: dict[str, str]) -> View:
    """The private places and the kernel's own files, on a tree that is otherwise the host's."""
    everything = Grant("/", DIRECTORY, (READ, WRITE), "")
    covers = tuple(cover for cover in survey.covers if cover.rule_id == KERNEL_FILES)
    view = View(files, survey._replace(grants=(everything, *survey.grants), covers=covers), texts)
    # No mount holds a writable tree in place here. Were it swapped for a link, the next run would grant its target.
    roots = {
        each.path: each.kind == DIRECTORY for each in survey.grants if WRITE in each.access and each.kind != SPECIAL
    }
    view.pins = dict(sorted((view.pins | roots).items(), reverse=True))
    view.pins.pop("/", None)
    return view

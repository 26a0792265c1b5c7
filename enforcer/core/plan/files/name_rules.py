"""Verdicts on making, moving and linking names.

A move never gives a file read or execute access that it lacked, and nothing on the way to a path that was hidden or
protected at the start may be moved or replaced. Callers resolve symlinks first.
"""

from functools import cached_property

from enforcer.core.base import paths
from enforcer.core.git import layout as git_layout
from enforcer.core.plan.files.path_rules import EXECUTE, NEW_HOOKS, OWN_REASONS, PathRules
from enforcer.core.plan.scan import DIRECTORY, LINK, Restriction, rule_id
from enforcer.core.policy.files.rules import HIDE, NOEXEC, PROTECT, READ, WRITE
from enforcer.core.policy.verdict import DENY, Verdict


class NameRules:
    """The evaluator of calls that change names.

    Every path given here is absolute and free of symlinks. A ``*_denial`` method returns None to allow.
    """

    def __init__(self, rules: PathRules) -> None:
        self._rules = rules

    def arrival_denial(self, path: str, kind: str) -> Verdict | None:
        """Return the denial, if a file of this kind may not come to have this name."""
        rules = self._rules
        if kind == DIRECTORY and rules.is_scaffolding(path, directory=True):
            return rules.ungranted(WRITE, path, directory=True)
        # A pointer that was evaluated must go on leading where it led.
        if kind == LINK and git_layout.in_linked_git_dir(path) and rules.git_role(f"{path}/config"):
            return rules.denial(WRITE, f"{path}/config", directory=False)
        if kind == LINK and rules.exemptions and rules.exemptions.leads_to_hooks(path):
            return rules.explain(Restriction(path, kind, PROTECT, NEW_HOOKS), WRITE, path)
        for key in rules.live if kind == LINK else ():
            # A link called .claude would stand for a directory in which settings.json is not protected.
            pattern = rules.restriction_globs[key].leads_towards(path) if key != NOEXEC else None
            if pattern and (pattern := rules.restrictions_at(key, path).leads_towards(path)):
                return rules.explain(Restriction(path, kind, key, rule_id(key, pattern)), WRITE, path)
        if (
            kind == DIRECTORY
            and not git_layout.role(path)
            and (restriction := rules.restriction(PROTECT, path, directory=False))
        ):
            return rules.explain(restriction, WRITE, path)  # a directory called .mcp.json would take the file's place
        return rules.denial(WRITE, path, kind == DIRECTORY)

    def move_denial(self, old: str, new: str, kind: str) -> Verdict | None:
        """Return the denial, if a writable file may not get the new name. The file must gain no access by it."""
        rules = self._rules
        for access in (READ, EXECUTE):
            denial = rules.denial(access, old, kind == DIRECTORY)
            if denial and not rules.denial(access, new, kind == DIRECTORY):
                return denial
        return self.arrival_denial(new, kind)

    def carry_denial(self, old: str, new: str, kind: str) -> Verdict | None:
        """Return the denial, if a file may not move along with a directory that is renamed."""
        rules = self._rules
        if kind != LINK and all(rules.is_scaffolding(path, kind == DIRECTORY) for path in (old, new)):
            return None
        return rules.denial(WRITE, old, kind == DIRECTORY) or self.move_denial(old, new, kind)

    def alias_denial(self, path: str) -> Verdict | None:
        """Return the denial, if a file may not get a second name.

        A hidden name that is exempt for now may hold a secret later, and a second name would stay readable.
        """
        rules = self._rules
        if (
            rules.exemptions
            and rules.exemptions.lifts(HIDE, path)
            and (pattern := rules.restriction_globs[HIDE].match(path))
        ):
            return rules.explain(Restriction(path, "", HIDE, rule_id(HIDE, pattern)), WRITE, path)
        return None

    def removal_denial(self, path: str) -> Verdict | None:
        """Return the denial for removing a file inside a protected directory, with the directory as its remedy.

        An exception for one file would be a mount, which cannot be removed either.
        """
        restriction = self._rules.view.restriction(PROTECT, path)
        if (
            restriction is None
            or restriction.path == path
            or restriction.rule_id in OWN_REASONS
            or self._rules.restriction(HIDE, path, False)
        ):
            return None
        remedy = self._rules.explain(restriction, WRITE, restriction.path).remedy
        return self._rules.explain(restriction, WRITE, path)._replace(remedy=remedy)

    def alike_below(self, old: str, new: str) -> bool:
        """Whether every path below one directory is evaluated as it would be below the other."""
        rules = self._rules
        if "/.git/" in f"{old}/ {new}/":  # in there, a file's place decides what it means
            return False
        if rules.exemptions and not rules.exemptions.alike_below(old, new):
            return False
        if rules.redirects and (rules.redirects.below(old) or rules.redirects.below(new)):
            return False
        sets = (
            *(rules.restriction_globs[key] for key in rules.live),
            *(rules.exact_grants.values() if rules.exact else ()),
        )
        if any(globs.after(old) is not globs.after(new) for globs in sets):
            return False
        return all(rules.view.grant(access, old) is rules.view.grant(access, new) for access in (READ, WRITE))

    def pin_denial(self, path: str) -> Verdict | None:
        """Return the denial, if a name must stay because it leads to something that was restricted at the start."""
        if (held := self._pinned.get(path)) is None:
            return None
        if isinstance(held, str):
            return Verdict(DENY, "<pinned>", f"{path} is a link on the way to something hidden or protected")
        denial = self._rules.explain(held, WRITE, held.path)
        return denial._replace(reason=f"{path} must stay where it is, since {denial.reason}")

    @cached_property
    def _pinned(self) -> dict[str, Restriction | str]:
        scan = self._rules.scan
        held: dict[str, Restriction | str] = {above: link for link in scan.anchors for above in paths.lineage(link)}
        restrictions = (
            restriction for restriction in scan.restrictions if not restriction.lifted and restriction.key != NOEXEC
        )
        return held | {
            above: restriction
            for restriction in restrictions
            for above in paths.lineage(paths.parent(restriction.path))
        }

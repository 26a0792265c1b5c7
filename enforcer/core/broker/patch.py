"""Carry new file rules to the broker in a memory file. The broker can import nothing by then, so no pickle."""

import marshal
import os

from enforcer.core.linux.libc import memfd_create
from enforcer.core.plan.files.path_rules import PathRules
from enforcer.core.plan.scan import Grant, Restriction, Scan
from enforcer.core.policy.match.globs import Pattern

PATCH = "patch"


def packed(patterns: dict[str, tuple[Pattern, ...]], scan: Scan) -> int:
    """Return a memory file that holds the patterns and the scan's results."""
    plain = {key: list(map(tuple, group)) for key, group in patterns.items()}
    with open(fd := memfd_create("rules"), "wb", closefd=False) as file:
        marshal.dump((plain, list(map(tuple, scan.grants)), list(map(tuple, scan.restrictions)), scan.public), file)
    os.lseek(fd, 0, os.SEEK_SET)
    return fd


def apply(rules: PathRules, fd: int) -> None:
    """Apply the rules in a memory file from ``packed``, and close it."""
    with open(fd, "rb") as file:
        patterns, grants, restrictions, public = marshal.load(file)
    scan = rules.scan._replace(
        grants=tuple(map(Grant._make, grants)), restrictions=tuple(map(Restriction._make, restrictions))
    )
    rules.apply_patch(
        {key: tuple(map(Pattern._make, group)) for key, group in patterns.items()}, scan._replace(public=public)
    )

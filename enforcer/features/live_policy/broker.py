"""New file rules on their way to the broker, in a memory file. It can import nothing by then, so no pickle."""

import marshal
import os

from enforcer.core.plan.files.path_rules import PathRules
from enforcer.core.plan.scan import Cover, Grant, Survey
from enforcer.core.policy.match.globs import Pattern

AMEND = "amend"


def packed(patterns: dict[str, tuple[Pattern, ...]], survey: Survey) -> int:
    plain = {key: list(map(tuple, group)) for key, group in patterns.items()}
    with open(fd := os.memfd_create("rules"), "wb", closefd=False) as file:
        marshal.dump((plain, list(map(tuple, survey.grants)), list(map(tuple, survey.covers)), survey.public), file)
    os.lseek(fd, 0, os.SEEK_SET)
    return fd


def take_on(rules: PathRules, fd: int) -> None:
    with open(fd, "rb") as file:
        patterns, grants, covers, public = marshal.load(file)
    survey = rules.survey._replace(grants=tuple(map(Grant._make, grants)), covers=tuple(map(Cover._make, covers)))
    rules.amend(
        {key: tuple(map(Pattern._make, group)) for key, group in patterns.items()}, survey._replace(public=public)
    )

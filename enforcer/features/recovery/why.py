"""What ``why`` adds to an allowed action: how it could be undone."""

import os

from enforcer.core.base import paths
from enforcer.core.plan.build import Plan
from enforcer.features.recovery.checkpoints.section import AUTO_RULE, destructive
from enforcer.features.recovery.plan import TrashRules


def details(plan: Plan, question: str, path: str, argv: list[str]) -> dict[str, str]:
    if question == "write" and plan.interception.trash:
        name = os.path.normpath(os.path.join(paths.resolve(os.path.dirname(path)), os.path.basename(path)))
        if rule := TrashRules(plan.policy.files).match(name, plan.view):
            return {"trash": f"if it is removed or replaced, it is saved first [{rule}]"}
    gated = question == "exec" and plan.policy.auto_checkpoints and plan.interception.execs
    if gated and destructive([path, paths.resolve(path or "/")], argv) is not None:
        return {"checkpoint": f"what it could destroy in the workspace is saved first [{AUTO_RULE}]"}
    return {}

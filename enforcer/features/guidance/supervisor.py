"""Give the command a guide to its policy, in ENFORCER_GUIDE."""

import contextlib
import os

from enforcer.core.policy.model import Policy
from enforcer.core.sandbox.run_context import RunContext
from enforcer.core.sandbox.scan.own_files import guide_directory
from enforcer.core.startup.digest import sha256_hex
from enforcer.core.state.cache import stamp
from enforcer.core.supervisor.hooks import RunHook, RunStart


class GuideHook(RunHook):
    """Finds or writes the guide. A run can do without one."""

    def __init__(self, start: RunStart) -> None:
        super().__init__(start)
        with contextlib.suppress(OSError):
            start.command.environment["ENFORCER_GUIDE"] = path = _guide(
                start.policy, start.run_context, start.policy_hash
            )
            start.readable.append(path)


def _guide(policy: Policy, run_context: RunContext, policy_hash: str) -> str:
    """Return the guide's file. It is named for all that it is made from, so a warm launch imports nothing more."""
    sources = ascii([source.data for source in policy.sources])
    names = {"HOME", "WORKSPACE", *(rest.partition("}")[0].partition(":")[0] for rest in sources.split("${")[1:])}
    values = list(map(run_context.context.variables.get, sorted(names)))
    mandate = policy.governance and policy.governance.mandate_policy
    routes = [route.name for route in policy.network.routes] if policy.network else []
    rest = (
        routes,
        policy.permissive and policy.permissive.mode,
        mandate and [source.data for source in mandate.sources],
    )
    key = ascii(
        (policy_hash, [source.path for source in policy.sources], values, rest, stamp("features/guidance/guide.py"))
    )
    path = f"{guide_directory(run_context.dirs)}/{sha256_hex(key.encode())[:32]}.md"
    try:
        os.utime(path, follow_symlinks=False)
    except FileNotFoundError:
        from enforcer.features.guidance import guide, guide_store

        guide_store.put(guide.guide(policy), path)
    return path

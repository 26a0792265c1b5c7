"""The command as it is started: its program, its directory and its variables."""

import contextlib
import os
import stat

from enforcer.core.base import paths
from enforcer.core.base.errors import NotFoundError, RefusedError
from enforcer.core.policy.model import Policy
from enforcer.core.sandbox.command import Command
from enforcer.core.sandbox.run_context import HOMELESS_CACHE, RunContext
from enforcer.core.sandbox.scan.own_files import guide_directory
from enforcer.core.startup.digest import sha256_hex
from enforcer.core.startup.light import NamedTuple, signal
from enforcer.core.state.cache import stamp


class Invocation(NamedTuple):
    command: Command
    withheld: list[str]  # the names of variables
    guide: str  # its file, if it could be written
    policy_hash: str


def invocation(policy: Policy, run_context: RunContext, argv: list[str]) -> Invocation:
    environment, withheld = policy.environment.apply(run_context.environment)
    cwd = run_context.start
    if cwd != run_context.cwd:
        environment["PWD"] = cwd
    sources = ascii([source.data for source in policy.sources])
    digest, guide = sha256_hex(sources.encode()), ""
    with contextlib.suppress(OSError):  # a run can do without
        guide = environment["ENFORCER_GUIDE"] = _guide(policy, run_context, sources, digest)
    program = _find_program(argv[0], run_context.cwd, cwd, environment.get("PATH", os.defpath))
    _check_standard_streams()
    blocked = frozenset(signal.pthread_sigmask(signal.SIG_BLOCK, ()))
    return Invocation(Command(program, argv, environment, cwd, blocked), withheld, guide, digest)


def _guide(policy: Policy, run_context: RunContext, sources: str, digest: str) -> str:
    """Its file is named for all that it is made from, so that a warm launch need import nothing to find it."""
    names = {"HOME", "WORKSPACE", *(rest.partition("}")[0].partition(":")[0] for rest in sources.split("${")[1:])}
    values = list(map(run_context.context.variables.get, sorted(names)))
    mandate = policy.governance and policy.governance.mandate_policy
    routes = [route.name for route in policy.network.routes] if policy.network else []
    rest = (
        routes,
        policy.permissive and policy.permissive.mode,
        mandate and [source.data for source in mandate.sources],
    )
    key = ascii((digest, [source.path for source in policy.sources], values, rest, stamp("features/guidance/guide.py")))
    path = f"{guide_directory(run_context.places)}/{sha256_hex(key.encode())[:32]}.md"
    try:
        os.utime(path, follow_symlinks=False)
    except FileNotFoundError:
        from enforcer.features.guidance import guide, guide_store

        guide_store.put(guide.guide(policy), path)
    return path


def with_temporary(command: Command, temporary: str) -> Command:
    """Where a private directory stands in for /tmp, the variables that the policy aims at /tmp follow it."""
    if not temporary:
        return command
    moved = {
        name: temporary + value[4:] for name, value in command.environment.items() if value.startswith(HOMELESS_CACHE)
    }
    from enforcer.core.plan.java_options import temporary_options

    java = temporary_options(temporary)
    moved["JDK_JAVA_OPTIONS"] = f"{java} {command.environment.get('JDK_JAVA_OPTIONS', '')}".strip()
    return command._replace(
        environment=command.environment | moved | dict.fromkeys(("TMPDIR", "TMP", "TEMP"), temporary)
    )


def _find_program(name: str, asked_in: str, runs_in: str, search_path: str) -> str:
    if "/" not in name:
        if program := next(paths.on_search_path(name, search_path), None):
            return program
    elif os.path.exists(name):
        return name if asked_in == runs_in else os.path.join(asked_in, name)
    raise NotFoundError(f"{name}: command not found")


def _check_standard_streams() -> None:
    if any(stat.S_ISDIR(os.fstat(fd).st_mode) for fd in (0, 1, 2)):
        raise RefusedError("a standard stream is a directory, which would lead out of the sandbox's file view")

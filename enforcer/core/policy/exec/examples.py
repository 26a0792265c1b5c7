"""An imagined exec, to try rules on without a disk. Good for advice, and never for a verdict."""

from enforcer.core.base import paths
from enforcer.core.policy.exec.request import ExecRequest, NoLineage, Program


def example(argv: list[str]) -> ExecRequest:
    path = argv[0] if "/" in argv[0] else f"/usr/bin/{argv[0]}"
    program = Program((path,), (path,), path, [paths.base(path), *argv[1:]])
    return ExecRequest(program, (), "/", -1, NoLineage(), {})

"""``enforcer deny``."""

from enforcer.features.approvals.cli.approve import answer


def main(arguments: list[str]) -> int:
    return answer("deny", arguments)

"""``enforcer deny``."""

from enforcer.cli.approve import answer


def main(arguments: list[str]) -> int:
    return answer("deny", arguments)

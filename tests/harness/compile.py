"""Static builds of the C programs in tests/e2e/programs, which reach the kernel with no loader and no runtime."""

import pytest

from tests.harness.machine import CHECKOUT, system

__all__ = ["compiled", "program"]

SOURCES = CHECKOUT / "tests/e2e/programs"


@pytest.fixture(scope="session")
def compiled(scratch):
    """A function from a program's name to its binary, built on first use."""

    def binary(name):
        output = scratch / f"program-{name}"
        if not output.exists():
            system("gcc", "-static", "-pthread", "-Wall", "-Werror", "-o", output, SOURCES / f"{name}.c")
        return output.read_bytes()

    return binary


@pytest.fixture
def program(box, compiled):
    """A function that puts one of the programs in the workspace, under its own name."""
    return lambda name: box.write(name, compiled(name), 0o755)

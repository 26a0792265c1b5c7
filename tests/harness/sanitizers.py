"""Builds of the native broker's code with AddressSanitizer and UndefinedBehaviorSanitizer."""

from tests.harness.machine import CHECKOUT, system

NATIVE = CHECKOUT / "native"
FLAGS = (
    *("-std=gnu11", "-O1", "-g", "-pthread", "-Wall", "-Werror", f"-I{NATIVE}"),
    *("-fsanitize=address,undefined", "-fno-sanitize-recover=all", CHECKOUT / "tests/native/sanitizer_options.c"),
)


def build(output, *arguments, compiler="gcc"):
    system(compiler, *FLAGS, *arguments, "-o", output)
    return output

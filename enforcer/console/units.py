"""Argument types for the options that take a duration or a size."""

import argparse
import contextlib
import math

from enforcer.core.base.units import parse_duration, parse_size


def age(text: str) -> float:
    """Return an age in seconds.

    These options choose what to delete, so ``30`` and ``6M``, which could mean days and months, are refused.
    """
    with contextlib.suppress(ValueError):
        if text == "0" or text[-1:].islower():
            return parse_duration(text)
    raise argparse.ArgumentTypeError("expected an age such as 90m, 12h or 30d")


def seconds(text: str) -> int:
    """Return a duration, rounded up to whole seconds."""
    try:
        return math.ceil(parse_duration(text))
    except ValueError as error:
        raise argparse.ArgumentTypeError(str(error)) from None


def size(text: str) -> int:
    """Return a size in bytes."""
    try:
        return parse_size(text)
    except ValueError as error:
        raise argparse.ArgumentTypeError(str(error)) from None

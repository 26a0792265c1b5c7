"""A process that stays up between rounds, so that starting it is no part of what is timed."""

import subprocess

PIPES = {"stdin": subprocess.PIPE, "bufsize": 0}


def rounds_of(process):
    """A function that has the worker do one batch: a byte asks for it, and a byte says that it is done."""

    def batch():
        process.stdin.write(b".")
        assert process.stdout.read(1) == b".", process.stderr.read()

    return batch

"""Work in rounds. A worker stays up between them, so that starting it is no part of what is timed."""

import random
import subprocess
import time

PIPES = {"stdin": subprocess.PIPE, "bufsize": 0}


def rounds_of(process):
    """A function that has the worker do one batch: a byte asks for it, and a byte says that it is done."""

    def batch():
        process.stdin.write(b".")
        assert (answer := process.stdout.read(1)) == b".", answer or process.stderr.read()

    return batch


def repeating(script):
    """A worker whose batch is a shell script."""
    return "bash", "-ec", f"while read -rn1; do {{ {script}; }} > /dev/null < /dev/null; printf .; done"


def in_turn(benchmark, works, ours, rounds):
    """The seconds that each work took in each round. ``ours`` comes last, after the others in a shuffled order."""
    times, chance = {name: [] for name in works}, random.Random(0)
    others = [name for name in works if name != ours]

    def run_others():
        for name in chance.sample(others, len(others)):
            start = time.perf_counter()
            works[name]()
            times[name].append(time.perf_counter() - start)

    benchmark.pedantic(works[ours], setup=run_others, rounds=rounds, warmup_rounds=2)
    times[ours] = benchmark.stats.stats.data
    return {name: each[-rounds:] for name, each in times.items()}

"""Renaming a large tree and removing a deep one, under the broker."""

import statistics

import pytest

from bench.trees import fill
from tests.harness.attempts import prepare, python

RENAME = """
import os, time
for _ in range(5):
    start = time.perf_counter()
    os.rename("node_modules", "x")
    print(time.perf_counter() - start)
    os.rename("x", "node_modules")
"""
WRITE_MEANWHILE = """
import os, time
for _ in range(5):
    if (child := os.fork()) == 0:
        os._exit(os.rename("node_modules", "x") or 0)
    slowest = 0
    while not os.waitpid(child, os.WNOHANG)[0]:
        start = time.perf_counter()
        open("file", "w").close()
        slowest = max(slowest, time.perf_counter() - start)
    print(slowest)
    os.rename("x", "node_modules")
"""
REMOVE = """
import os, time
top = os.getcwd()
for _ in range({levels}):
    os.mkdir("a")
    os.chdir("a")
os.chdir(top)
start = time.perf_counter()
assert os.system("rm -rf a") == 0
print(time.perf_counter() - start)
"""


def median_ms(box, code, flags=()):
    result = box.sh(python(code), flags=flags)
    assert result.status == 0, result
    return statistics.median(map(float, result.out.split())) * 1000


def test_renaming_a_large_tree(user_box, record):
    fill(user_box, "node_modules", 100_000)
    record("mv node_modules x, 100,000 files", median_ms(user_box, RENAME), "ms", at_most=500)
    record("the slowest write meanwhile", median_ms(user_box, WRITE_MEANWHILE), "ms", at_most=25)


@pytest.mark.parametrize(("broker", "at_most"), [("Python", 2.5), ("native", None)])
def test_removing_a_deep_tree(user_box, record, broker, at_most):
    """The kernel and the native broker take a step for each component of a path. Python must not."""
    flags = ["--without", "native_broker"] if broker == "Python" else []
    try:
        each = {depth: median_ms(user_box, REMOVE.format(levels=depth), flags) / depth for depth in (250, 1500, 2500)}
    finally:
        prepare(user_box, "rm -rf a")
    details = {f"ms_a_level_at_{depth}": value for depth, value in each.items()}
    name = f"rm -rf, {broker} broker, a level at depth"
    record(f"{name} 1,500 / at 250", each[1500] / each[250], at_most=at_most, details=details)
    record(f"{name} 2,500, past PATH_MAX / at 250", each[2500] / each[250])

"""A redirected exec, against starting the replacement directly under the same policy."""

from bench.worker import PIPES, rounds_of

BATCH, ROUNDS = 25, 40
POLICY = """
[meta]
extends = ["balanced"]

[[rule]]
id = "steer"
action = "redirect"
exe_basename = "false"
redirect_to = { command = "true" }
"""


def test_a_redirected_exec(user_box, command, compiled, compare):
    policy = user_box.write(user_box.home / "policy.toml", POLICY)
    run = [command, "run", "--policy", policy, "--", compiled("spawner"), str(BATCH)]
    transparent, direct = (user_box.spawn([*run, f"/usr/bin/{name}"], **PIPES) for name in ("false", "true"))
    compare(f"{BATCH} redirected execs / direct", rounds_of(transparent), rounds_of(direct), rounds=ROUNDS, at_most=3)

"""What a mandate and a signature add to a warm launch."""

import subprocess

from tests.harness.governing import MANDATE, keygen, mandate, signed  # noqa: F401

ORDINARY = """\
[meta]
extends = ["connected"]
[filesystem]
deny_globs = ["**/*.pem", "~/payroll"]
[network]
denied_hosts = ["paste.example"]
[[rule]]
id = "no-nc"
action = "deny"
exe_basename = "nc"
"""


def launch(box, *flags):
    quiet = {"stdout": subprocess.DEVNULL, "stderr": subprocess.DEVNULL}
    assert box.spawn([box.command, "run", *flags, "--", "true"], **quiet).wait() == 0


def test_launch_under_a_mandate(user_box, mandate, compare):  # noqa: F811
    def under():
        mandate(ORDINARY)
        launch(user_box)
        MANDATE.unlink()

    compare("warm `run -- true`, under a mandate / without", under, lambda: launch(user_box), rounds=20, at_most=2.5)


def test_signed_launch(user_box, compare):
    keygen(user_box)
    chosen = ("--policy", signed(user_box, user_box.outside / "p.toml", '[meta]\nextends = ["balanced"]\n'))
    ours, baseline = (lambda mode=mode: launch(user_box, *chosen, "--signing", mode) for mode in ("enforce", "off"))
    compare("warm `run -- true`, signed / not", ours, baseline, rounds=20, at_most=2.5)

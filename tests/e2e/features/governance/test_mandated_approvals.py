"""A mandate's question and its demand for a code, in a run that is going."""

import base64
import subprocess
import time

from cryptography.hazmat.primitives.hashes import SHA1
from cryptography.hazmat.primitives.twofactor.totp import TOTP

from tests.harness.live import Shell
from tests.harness.sessions import *  # noqa: F403

ASKS = """\
[meta]
default_action = "allow"
approval_totp = true
[[rule]]
id = "r"
action = "ask"
exe_basename = "touch"
"""
NO_CODES = '[meta]\nextends = ["balanced"]\napproval_totp = false\n'


def test_neither_the_policy_nor_a_patch_does_away_with_the_code(user, mandate):
    enrolling = user.start("totp", "enrol", stdin=subprocess.PIPE)
    seed = [enrolling.stdout.readline() for _ in range(3)][2].strip()
    codes, now = TOTP(base64.b32decode(seed), 6, SHA1(), 30), time.time()
    assert user.box.finish(enrolling, codes.generate(now)).status == 0
    mandate(ASKS)
    shell = Shell(user, policy=NO_CODES, flags=["--allow-command", "touch"])
    patch = user.box.write("patch.toml", "[meta]\napproval_totp = false\napproval_timeout = 60\n")
    assert "needs a code" in user("policy", "patch", shell.id, "--patch-file", patch).err
    assert shell.patch("--patch-file", patch, "--code", codes.generate(now + 30).decode()) == {"approvals": "applied"}
    shell.send("touch made")
    assert "needs a code" in user("approve", shell.questions()[0]).err
    shell.answer("deny")
    assert shell.result()[0] == 126 and not (user.box.workspace / "made").exists()

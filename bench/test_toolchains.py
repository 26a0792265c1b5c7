"""What a toolchain's profile adds to a warm launch."""

import subprocess

from tests.harness.internet import GOOD


def test_warm_launch_with_a_mirror(user_box, command, internet, compare):
    user_box.write(user_box.home / ".config/pip/pip.conf", f"[global]\nindex-url = https://{GOOD.name}/simple\n")

    def runs(*flags):
        def run():
            argv = (command, "run", *flags, "--", "true")
            assert user_box.spawn(argv, stdout=subprocess.DEVNULL, stderr=subprocess.DEVNULL).wait() == 0

        return run

    compare("warm `run --profile python` / `run`", runs("--profile", "python"), runs(), rounds=30, at_most=1.3)

"""A warm launch by root, with the eBPF layers that this kernel has, against a rootless one."""

import subprocess

from tests.harness.layers import LAYERS


def test_warm_root_launch(user_box, command, compare):
    def runs(as_root):
        def run():
            quiet = {"stdout": subprocess.DEVNULL, "stderr": subprocess.DEVNULL}
            assert user_box.spawn([command, "run", "--", "true"], as_root=as_root, **quiet).wait() == 0

        return run

    user_box.layer = LAYERS["root-cgroup"]
    user_box.run("true")  # fails if the programs are not in use
    compare("warm launch as root / rootless", runs(True), runs(False), rounds=40, at_most=1.5)

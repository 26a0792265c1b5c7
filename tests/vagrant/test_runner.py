"""The QEMU runner, with real guests."""

import subprocess
import sys

import pytest

from vagrant.host import CHECKOUT

pytestmark = pytest.mark.timeout(600)


def run(*options, script):
    line = [sys.executable, "-B", "-m", "vagrant.run", "--kernel", "6.12", *map(str, options), "--", "sh", "-c", script]
    return subprocess.run(line, cwd=CHECKOUT, capture_output=True, text=True, check=False)


def test_a_command_runs_on_the_other_kernel_and_changes_only_the_share(tmp_path):
    script = f"""
        uname -r | cut -d. -f1,2; pwd; id -u; ls /sys/class/net; echo "$GREETING" >&2
        echo kept > {tmp_path}/share/kept; echo lost > {tmp_path}/lost; cat {tmp_path}/lost
        sleep 1000 &
        exit 7"""
    done = run("--share", tmp_path / "share", "--env", "GREETING=it's me", script=script)
    assert (done.returncode, done.stdout) == (7, f"6.12\n{CHECKOUT}\n0\nlo\nlost\n"), done.stderr
    assert done.stderr.endswith("it's me\n")
    assert (tmp_path / "share/kept").read_text() == "kept\n"
    assert not (tmp_path / "lost").exists()


@pytest.mark.parametrize(
    ("options", "script", "message"),
    [
        (("--append", "rdinit=/missing"), "true", "did not boot"),
        (("--timeout", 1), "sleep 1000", "still running after 1 s"),
        ((), "/run/guest/busybox reboot -f", "died before the command ended"),
    ],
    ids=["no boot", "hang", "death"],
)
def test_a_broken_guest_is_a_failure(options, script, message):
    done = run(*options, script=script)
    assert done.returncode == 125
    assert message in done.stderr

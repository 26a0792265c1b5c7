"""A warm launch in an empty workspace, against the same interpreter doing nothing."""

import subprocess


def test_warm_launch(user_box, command, compare):
    def runs(*argv):
        def run():  # a wait with a timeout would poll, and round the time up
            assert user_box.spawn(argv, stdout=subprocess.DEVNULL, stderr=subprocess.DEVNULL).wait() == 0

        return run

    ours, baseline = runs(command, "run", "--", "true"), runs(command.with_name("python"), "-c", "pass")
    compare("warm `run -- true` / `python -c pass`", ours, baseline, rounds=60, at_most=5)

"""Whether or not directory opens are trapped, a shell's ``*`` expands and a hidden directory cannot be listed."""

import pytest

from tests.harness.live import Shell
from tests.harness.sessions import *  # noqa: F403

SETTINGS = {
    "default": (),
    "exact": ("--exact",),
    "deny": ("--deny", "x"),
    "no-userns": ("--without", "userns"),
    "no-landlock": ("--without", "landlock"),
    "python-broker": ("--without", "native_broker"),
    "python-broker-exact": ("--without", "native_broker", "--exact"),
}
SHELLS = {"dash": ("dash",), "busybox": ("busybox", "sh")}

GLOBS = """
round=0 failed=0
while [ $round -lt 1500 ]; do
    true & set -- *
    [ "$*" = "a b" ] || failed=$((failed + 1))
    round=$((round + 1))
done
wait
echo $round $failed
"""


@pytest.mark.parametrize(
    ("shell", "setting"), [*(("dash", setting) for setting in SETTINGS), ("busybox", "default"), ("busybox", "exact")]
)
def test_a_glob_never_fails_when_a_child_ends(user_box, shell, setting):
    user_box.write("a"), user_box.write("b")
    result = user_box.run(*SHELLS[shell], "-c", GLOBS, flags=SETTINGS[setting])
    assert (result.status, result.out) == (0, "1500 0\n"), result.err


# Each signal is sent again until it has had its effect, since the shell may not be waiting yet.
SIGNALS = """
exec 3<> fifo
(exit 3) & wait $!; echo "wait $?"
sleep 0.05 & { sleep 0.1; echo text; } | { true & read -r line; echo "read $? $line"; }; wait
trap 'child=ended' CHLD; true & wait; /bin/true; trap - CHLD; echo "child $child"
trap 'caught=yes' USR1
while kill -s USR1 $$; do sleep 0.02; done & sender=$!
wait $sender; echo "wait $? $caught"
read -r line <&3; echo "read $(($? != 0))"
kill $sender
"""


@pytest.mark.parametrize("shell", SHELLS)
def test_wait_read_and_trap_work_where_the_handler_is_made_to_restart(user_box, shell):
    box = user_box
    assert box.bare("mkfifo fifo").status == 0
    expected = box.finish(box.spawn([*SHELLS[shell], "-c", SIGNALS])).out
    assert expected == "wait 3\nread 0 text\nchild ended\nwait 138 yes\nread 1\n"
    assert box.run(*SHELLS[shell], "-c", SIGNALS, flags=SETTINGS["exact"]).out == expected


def listings(directory):
    """Return ways to list a directory: with O_DIRECTORY, without it, and through a descriptor that gives no access."""
    opens = ("d, os.O_DIRECTORY", "d, 0", "f'/dev/fd/{os.open(d, os.O_PATH)}', os.O_DIRECTORY")
    code = (f"import os, sys; d = sys.argv[1]; print(*os.listdir(os.open({each})))" for each in opens)
    return f"echo {directory}/*; " + "; ".join(f'/usr/bin/python3 -ISc "{each}" {directory} 2>&-' for each in code)


@pytest.mark.parametrize("setting", SETTINGS)
@pytest.mark.parametrize("rules", ["profile", "profile-in-a-grant", "user"])
def test_a_hidden_directory_cannot_be_listed_even_if_it_appears_later(user, setting, rules):
    box = user.box
    flags, hidden = {
        "profile": ((), ("../.ssh", "../.aws")),
        "profile-in-a-grant": (("--read", box.home), ("../.ssh", "../.aws")),
        "user": (("--deny", "shut", "--deny", "later", "--deny", "**/vault/**"), ("shut", "later", "new/vault")),
    }[rules]
    box.write(f"{hidden[0]}/secret"), box.write("open/public")
    shell = Shell(user, flags=(*SETTINGS[setting], *flags))
    for directory in hidden:
        box.write(f"{directory}/secret")
    script = "; ".join(map(listings, (*hidden, "open")))
    assert box.bare(script).out.count("secret") == 4 * len(hidden)
    out = shell(script)[1]
    assert (out.count("secret"), out.count("public")) == (0, 4), out

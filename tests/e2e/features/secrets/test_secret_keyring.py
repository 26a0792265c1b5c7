"""``enforcer secret`` against GNOME Keyring."""

import os
import signal
import subprocess
import termios

import pytest

from tests.harness.keyring import ASK, start

VALUE = "plain canary 7431"
POLICY = '[meta]\nextends = ["balanced"]\n[[secret]]\nenv = "OUT"\ncredential_key = "openai"\ndeliver = "env"\n'


@pytest.fixture
def daemon(user_box):
    return start(user_box)


def secret(box, *arguments, value=b""):
    return box.finish(box.spawn([box.command, "secret", *arguments], stdin=subprocess.PIPE), value)


def delivered(box, **env):
    return box.run("printenv", "OUT", policy=POLICY, env=env)


def test_set_use_list_and_remove(user_box, daemon):
    assert secret(user_box, "set", "openai", value=f"{VALUE}\n".encode()).status == 0
    assert secret(user_box, "list").out == "openai\n" and secret(user_box, "list", "--json").out == '["openai"]\n'
    assert delivered(user_box, OPENAI_API_KEY="the variable").out == f"{VALUE}\n"
    assert user_box.run("printenv", "K", flags=["--inject-keychain", "openai=K"]).out == f"{VALUE}\n"

    ping = f"{ASK} org.freedesktop.DBus.Peer.Ping"
    assert user_box.bare(ping).status == 0
    assert user_box.sh(ping, flags=["--allow-socket", user_box.home / "runtime/bus"]).status != 0  # in any run

    assert secret(user_box, "rm", "openai").status == 0 and secret(user_box, "list").out == ""
    assert secret(user_box, "rm", "openai").status == 1
    missing = delivered(user_box)
    assert missing.status == 125 and "OPENAI_API_KEY is not set" in missing.err and "secret set openai" in missing.err


def test_a_keyring_that_is_locked_hangs_or_has_gone_falls_back_to_the_variable(user_box, daemon):
    assert secret(user_box, "set", "openai", value=VALUE.encode()).status == 0
    service = ASK.removesuffix("/collection/login")
    lock = f"{service} org.freedesktop.Secret.Service.Lock array:objpath:{ASK.split()[-1]}"
    assert user_box.bare(lock).status == 0
    assert delivered(user_box, OPENAI_API_KEY="the variable").out == "the variable\n"
    daemon.send_signal(signal.SIGSTOP)
    hung = delivered(user_box, OPENAI_API_KEY="the variable", ENFORCER_SECRET_TIMEOUT="1")
    assert hung.out == "the variable\n" and "no answer within 1 s" in hung.err
    daemon.kill()
    daemon.wait()
    gone = delivered(user_box, OPENAI_API_KEY="the variable")
    assert gone.out == "the variable\n" and "using OPENAI_API_KEY in place of keyring:openai" in gone.err


def test_a_typed_value_is_not_echoed(user_box, daemon):
    ours, theirs = os.openpty()
    process = user_box.spawn([user_box.command, "secret", "set", "openai"], stdin=theirs)
    assert process.stderr.read(len("value of openai: ")) == b"value of openai: "
    assert not termios.tcgetattr(theirs)[3] & termios.ECHO
    os.write(ours, f"{VALUE}\n".encode())
    assert user_box.finish(process).status == 0 and delivered(user_box).out == f"{VALUE}\n"
    os.close(ours)
    os.close(theirs)


def test_a_host_with_no_keyring(user_box):
    quiet = delivered(user_box, OPENAI_API_KEY="the variable")
    assert (quiet.out, quiet.err) == ("the variable\n", "")
    refused = secret(user_box, "set", "openai", value=VALUE.encode())
    assert refused.status == 1 and "no keyring" in refused.err and secret(user_box, "list").out == ""


@pytest.mark.parametrize(
    ("arguments", "status"),
    [(["set", "key", VALUE], 2), (["set", "../key"], 2), (["set"], 2), (["list", "key"], 2), (["set", "key"], 1)],
)
def test_bad_use(user_box, arguments, status):
    result = secret(user_box, *arguments)
    assert result.status == status and result.err.count("\n") == 1 and VALUE not in result.err


def test_settings_that_the_sandbox_can_write_are_not_obeyed(user_box):
    marker, directory = user_box.outside / "marker", user_box.home / ".config/python_keyring"
    user_box.write(directory / "planted.py", f"open('{marker}', 'w')")
    user_box.write(directory / "keyringrc.cfg", f"[backend]\ndefault-keyring=planted.Keyring\nkeyring-path={directory}")
    refused = user_box.run("true", policy=POLICY, flags=["--allow", directory.parent])
    assert "the sandbox can write" in refused.err and not marker.exists()
    delivered(user_box)
    assert marker.exists()

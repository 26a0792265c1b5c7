"""GNOME Keyring, on a session bus of the test's own."""

from tests.harness.box import wait_until

BUS = """<busconfig><type>session</type><listen>unix:path={}</listen><policy context="default">
<allow send_destination="*"/><allow receive_sender="*"/><allow own="*"/></policy></busconfig>"""
ASK = "dbus-send --session --print-reply --dest=org.freedesktop.secrets /org/freedesktop/secrets/collection/login"


def start(box):
    runtime = box.mkdir(box.home / "runtime")
    runtime.chmod(0o700)
    config = box.write(runtime / "bus.conf", BUS.format(runtime / "bus"))
    bus = box.spawn(["dbus-daemon", f"--config-file={config}", "--nofork", "--print-address"])
    box.env |= {
        "XDG_RUNTIME_DIR": str(runtime),
        "DBUS_SESSION_BUS_ADDRESS": bus.stdout.readline().decode().strip(),
    }
    with open(box.write(runtime / "password", "password")) as password:
        argv = ["gnome-keyring-daemon", "--foreground", "--unlock", "--components=secrets"]
        process = box.spawn(argv, stdin=password)
    locked = "org.freedesktop.DBus.Properties.Get string:org.freedesktop.Secret.Collection string:Locked"
    wait_until(lambda: "false" in box.bare(f"{ASK} {locked}").out)
    return process

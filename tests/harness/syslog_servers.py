"""A real rsyslog and a real journald, each with sockets of its own in the harness's namespaces."""

import json
import subprocess

from tests.harness.box import wait_until
from tests.harness.machine import PATH

PORT = 5514
_CONFIG = """\
global(workDirectory="{directory}")
module(load="imuxsock" SysSock.Use="off")
module(load="imudp")
module(load="imtcp")
input(type="imuxsock" Socket="{directory}/log")
input(type="imudp" address="127.0.0.1" port="{port}")
input(type="imtcp" address="127.0.0.1" port="{port}")
template(name="row" type="string" string="%inputname% %programname% %pri-text% %msg%\\n")
action(type="omfile" file="{directory}/received" template="row")
"""
# It knows only its usual paths, so it gets a mount namespace with its own /run and /var/log, and no kernel log.
_JOURNALD = """\
mount -t tmpfs tmpfs /var/log && mount --bind "$1" /run && mount --bind /dev/null /dev/kmsg &&
mkdir -p /run/systemd/journal /run/systemd/journald.conf.d &&
printf '[Journal]\\nStorage=volatile\\nReadKMsg=no\\nAudit=\\nForwardToWall=no\\nForwardToSyslog=no\\n' \
  > /run/systemd/journald.conf.d/zz.conf &&
exec /usr/lib/systemd/systemd-journald
"""


class Rsyslog:
    def __init__(self, directory):
        self.directory = directory
        self.process = None
        self.sinks = {
            "imuxsock": f"syslog://{directory}/log",
            "imudp": f"syslog+udp://127.0.0.1:{PORT}",
            "imtcp": f"syslog+tcp://127.0.0.1:{PORT}",
        }
        (directory / "config").write_text(_CONFIG.format(directory=directory, port=PORT))

    def start(self):
        argv = ["rsyslogd", "-n", "-i", "NONE", "-f", self.directory / "config"]
        self.process = subprocess.Popen(argv, env={"PATH": PATH})
        wait_until(self._listens)

    def _listens(self):
        tables = (open(f"/proc/self/net/{name}").read() for name in ("tcp", "udp"))  # noqa: SIM115
        wanted = (f":{PORT:04X} 00000000:0000" in table for table in tables)
        return all(wanted) and (self.directory / "log").exists()

    def stop(self):
        if self.process:
            self.process.terminate()
            self.process.wait()

    def rows(self, source):
        """The priority and the event of each of the enforcer's messages that came in by one input."""
        received = self.directory / "received"
        lines = received.read_text().split("\n")[:-1] if received.exists() else []
        rows = (line.split(" ", 3) for line in lines if line.startswith(f"{source} "))
        return [(priority, json.loads(message)) for _, program, priority, message in rows if program == "enforcer"]


class Journald:
    def __init__(self, directory):
        self.directory = directory
        self.sink = f"journald://{directory}/systemd/journal/socket"
        argv = ["unshare", "--mount", "sh", "-c", _JOURNALD, "sh", directory]
        self.process = subprocess.Popen(argv, env={"PATH": PATH})
        wait_until((directory / "systemd/journal/socket").exists)

    def stop(self):
        self.process.terminate()
        self.process.wait()

    def entries(self):
        argv = ["journalctl", "-D", self.directory / "log/journal", "-a", "-o", "json", "SYSLOG_IDENTIFIER=enforcer"]
        listed = subprocess.run(argv, env={"PATH": PATH}, capture_output=True, check=False)
        return [json.loads(line) for line in listed.stdout.splitlines()]

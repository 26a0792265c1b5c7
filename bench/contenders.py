"""The rows of the peers' table. Each sandbox may write the workspace, and may not touch the rest of the home.

``command(argv, host)`` is the command line that runs ``argv`` in it. With a ``host``, its proxy allows that one alone.
"""

import json
import shutil
import subprocess
import sysconfig
from pathlib import Path
from typing import ClassVar

from tests.harness.internet import SITES
from tests.harness.machine import PATH, UID

BARE, OURS = "bare", "enforcer rootless"
ROOT_STATE = Path("/var/lib/enforcer")


class Bare:
    name = BARE
    as_root = False
    has_proxy = True  # or is the baseline for those that have
    env: ClassVar = {}

    def __init__(self, box):
        self.box = box

    def command(self, argv, host):
        return argv

    def spawn(self, argv, host=None, **options):
        return self.box.spawn(self.command(argv, host), as_root=self.as_root, env=self.env, **options)

    def logged_execs(self):
        """None if it has no gate."""


class Enforcer(Bare):
    """`balanced`, with the gate and the session's audit log, as a user gets it."""

    def __init__(self, box, layer):
        super().__init__(box)
        self.name, self.as_root, self.layer = f"enforcer {layer.name}", layer.as_root, layer

    def command(self, argv, host, *flags):
        return [
            self.box.command,
            "run",
            *self.layer.flags,
            *flags,
            *(["--allow-domain", host] if host else []),
            "--",
            *argv,
        ]

    def lacks(self):
        """The layer's mechanisms that this host does not give it."""
        self.box.log.unlink(missing_ok=True)
        result = self.box.finish(
            self.box.spawn(self.command(["true"], None, "--audit", self.box.log), as_root=self.as_root)
        )
        assert result.status == 0, result
        (config,) = (each for each in self.box.events() if each["event"] == "sandbox_config")
        return self.layer.uses - set(config["layers"])

    def logged_execs(self):
        logs = [*self.box.home.glob(".local/state/enforcer/sessions/*/audit.jsonl"), *ROOT_STATE.rglob("audit.jsonl")]
        return sum(log.read_bytes().count(b'"event":"execve"') for log in logs)


class Released(Bare):
    """The released enforcer, rootless. A target that is a gain over it is measured in the same run."""

    COMMIT = "9dee865"
    name = f"enforcer at {COMMIT}"

    def __init__(self, box, program):
        super().__init__(box)
        self._program = program

    def command(self, argv, host):
        return [self._program, "run", *(["--allow-domain", host] if host else []), "--", *argv]


class Peer(Bare):
    has_proxy = False

    def __init__(self, box, directory):
        super().__init__(box)
        self.directory = directory


class Bubblewrap(Peer):
    name = "bubblewrap"

    def command(self, argv, host):
        home, workspace = self.box.home, self.box.workspace
        mounts = ["--ro-bind", "/", "/", "--dev", "/dev", "--proc", "/proc", "--tmpfs", "/tmp", "--tmpfs", home]
        isolation = ["--unshare-all", "--die-with-parent", "--new-session"]
        return [self.directory / "usr/bin/bwrap", *mounts, "--bind", workspace, workspace, *isolation, "--", *argv]


class Firejail(Peer):
    """It is setuid and has fixed paths, so it is installed in a mount namespace that ends with the test."""

    name = "firejail"
    as_root = True  # to enter the namespace, as the user

    def __init__(self, box, directory):
        super().__init__(box, directory)
        shutil.copytree(directory / "etc/firejail", "/etc/firejail", dirs_exist_ok=True)  # the harness's own /etc
        libraries = f"/usr/lib/{sysconfig.get_config_var('MULTIARCH')}"
        script = f"""
            mount -t tmpfs -o mode=755 tmpfs /run
            install -Dm 4755 {directory}/usr/bin/firejail /run/bin/firejail
            cp -r --preserve=mode --parents -t /run -- {libraries[1:]}
            mount -t overlay -o lowerdir=/run{libraries}:{libraries} overlay {libraries}
            echo; read _
        """
        argv = ["unshare", "--mount", "--propagation", "private", "sh", "-ec", script]
        self._keeper = box.spawn(argv, as_root=True, stdin=subprocess.PIPE, cwd=directory)
        assert self._keeper.stdout.readline(), self._keeper.stderr.read()

    def command(self, argv, host):
        enter = ["nsenter", f"-t{self._keeper.pid}", "-m", f"-S{UID}", f"-G{UID}", f"--wdns={self.box.workspace}"]
        files = [
            f"--whitelist={self.box.workspace}",
            "--private-tmp",
            "--private-dev",
            "--keep-var-tmp",
            "--writable-var",
        ]
        isolation = ["--net=none", "--seccomp", "--caps.drop=all", "--nonewprivs"]
        return [*enter, "/run/bin/firejail", "--quiet", "--noprofile", *files, *isolation, "--", *argv]


class SandboxRuntime(Peer):
    name = "sandbox-runtime"
    has_proxy = True

    def __init__(self, box, directory):
        super().__init__(box, directory)
        self.env = {"PATH": f"{PATH}:{directory}/usr/bin"}
        self._settings = {}

    def command(self, argv, host):
        if host not in self._settings:
            workspace = str(self.box.workspace)
            files = {"denyRead": [str(self.box.outside)], "allowWrite": [workspace, "/tmp"], "denyWrite": []}
            # The sites are on this machine's own addresses, to which a name may lead only if they are listed too.
            allowed = [entry for site in SITES if site.name == host for entry in (site.name, site.ipv4)]
            settings = {"network": {"allowedDomains": allowed, "deniedDomains": []}, "filesystem": files}
            self._settings[host] = self.box.write(self.box.home / f"srt-{host}.json", json.dumps(settings))
        return [self.directory / "node_modules/.bin/srt", "--settings", self._settings[host], "--", *argv]


class Faraday(Peer):
    """With its gate, its audit log and Landlock."""

    name = "faraday"
    has_proxy = True

    def __init__(self, box, directory):
        super().__init__(box, directory)
        self.env = {"PYTHONPATH": str(directory), "FARADAY_LOG": "error"}  # it logs to standard output
        self._log = box.log.with_name("faraday.jsonl")
        policy = f"""
            [meta]
            version = 1
            default_action = "allow"
            [filesystem]
            read_globs = ["/etc/**", "/proc/**"]
            allow_globs = ["{box.workspace}/**", "/tmp/**", "/dev/null"]
            require_enforced = false
        """
        self._policy = box.write(box.home / "faraday.toml", policy)

    def command(self, argv, host):
        flags = ["--policy", self._policy, "--audit", self._log, *(["--allow-domain", host] if host else [])]
        return [self.directory / "usr/bin/faraday", "run", *flags, "--", *argv]

    def logged_execs(self):
        return self._log.read_bytes().count(b'"exe"') if self._log.exists() else 0


PEERS = (Bubblewrap, Firejail, SandboxRuntime, Faraday)

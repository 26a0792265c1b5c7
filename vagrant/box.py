"""Build the Vagrant box: a small Debian of this machine's release, without a kernel."""

import io
import json
import platform
import sys
import tarfile
import tempfile
from pathlib import Path

from vagrant.archive import KEYRING, mirror
from vagrant.host import BUILD, CHECKOUT, call, locked

FOLDER = BUILD / "vagrant"
BOX = FOLDER / "enforcer.box"
KEY = FOLDER / "key"

_GIGABYTES = 4
_PACKAGES = ("systemd-sysv", "udev", "kmod", "openssh-server", "sudo", "python3-venv", "libseccomp2", "procps")
_FILES = {
    "etc/hostname": "enforcer\n",
    "etc/hosts": "127.0.0.1 localhost enforcer\n::1 localhost\n",
    "etc/sudoers.d/vagrant": "vagrant ALL=(ALL) NOPASSWD: ALL\n",
    "etc/systemd/network/management.network": "[Match]\nName=eth0\n[Network]\nDHCP=ipv4\n",
    # Vagrant loads these to mount the checkout, which holds the modules; the initramfs has them already.
    "etc/modprobe.d/9p.conf": "install 9p /bin/true\ninstall 9pnet_virtio /bin/true\n",
}


def build() -> None:
    """Does nothing while the box is there; delete it after a change to tests/packages.txt."""
    with locked(FOLDER):
        if BOX.exists():
            return
        print("Building the Vagrant box", file=sys.stderr)
        if not KEY.exists():
            call("ssh-keygen", "-q", "-t", "ed25519", "-N", "", "-C", "vagrant", "-f", KEY)
        with tempfile.TemporaryDirectory(dir=FOLDER) as name:
            scratch = Path(name)
            _bootstrap(scratch / "root")
            _configure(scratch / "root")
            _pack(scratch / "root", scratch).rename(BOX)


def _bootstrap(root: Path) -> None:
    # The same release, so that the checkout's virtual environment works inside.
    suite = platform.freedesktop_os_release()["VERSION_CODENAME"]
    listed = (CHECKOUT / "tests/packages.txt").read_text().splitlines()
    wanted = [*_PACKAGES, *(line for line in listed if line and not line.startswith("#"))]
    options = ("--variant=minbase", f"--keyring={KEYRING}", f"--include={','.join(wanted)}")
    # Its mounts must not outlive it, whatever happens.
    call("unshare", "--mount", "--pid", "--fork", "debootstrap", *options, suite, root, mirror())
    for package in (root / "var/cache/apt/archives").glob("*.deb"):
        package.unlink()


def _configure(root: Path) -> None:
    for name, text in _FILES.items():
        (root / name).parent.mkdir(parents=True, exist_ok=True)
        (root / name).write_text(text)
    call("chroot", root, "useradd", "--create-home", "--shell", "/bin/bash", "--password", "*", "vagrant")
    call("chroot", root, "systemctl", "enable", "systemd-networkd")
    (root / "home/vagrant/.ssh").mkdir(mode=0o700)
    (root / "home/vagrant/.ssh/authorized_keys").write_text(KEY.with_suffix(".pub").read_text())
    call("chroot", root, "chown", "-R", "vagrant:", "/home/vagrant")


def _pack(root: Path, scratch: Path) -> Path:
    call("mkfs.ext4", "-q", "-d", root, scratch / "raw", f"{_GIGABYTES}G")
    call("qemu-img", "convert", "-f", "raw", "-O", "qcow2", scratch / "raw", scratch / "box.img")
    metadata = json.dumps({"provider": "libvirt", "format": "qcow2", "virtual_size": _GIGABYTES}).encode()
    with tarfile.open(scratch / "box", "w") as box:
        entry = tarfile.TarInfo("metadata.json")
        entry.size = len(metadata)
        box.addfile(entry, io.BytesIO(metadata))
        box.add(scratch / "box.img", "box.img")
    return scratch / "box"

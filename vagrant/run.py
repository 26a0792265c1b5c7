"""Run a command as root on another kernel, in a QEMU guest that needs no disk image.

    .venv/bin/python -m vagrant.run --kernel 6.12 -- cat /sys/kernel/security/lsm
    .venv/bin/python -m vagrant.run --kernel 6.1 --cpus 2 --share build/out -- sh -c 'dmesg > build/out/dmesg'
    .venv/bin/python -m vagrant.run --kernel 5.10 --append lsm=yama,bpf -- .venv/bin/python -m enforcer doctor

`make guest-setup` installs the tools, and a kernel is fetched into build/kernels on first use. The guest sees this
machine's files at their usual paths, and the command starts in the checkout with a cleared environment and no input.
Whatever it writes is lost, except in the --share folder. A file that the host changes meanwhile may look stale.
There is no network beyond loopback. /proc, /sys, /dev, cgroup v2, securityfs, tracefs and bpffs are mounted, and
modules load on demand. Any number of guests can run at once.

The exit status is the command's, or 125 if the guest did not boot, died or ran out of time.
"""

import argparse
import sys
from pathlib import Path

from vagrant import boot, host, image, kernels
from vagrant.errors import MatrixError
from vagrant.qemu import Guest

GUEST_FAILED = 125


def main() -> int:
    options = _parser().parse_args()
    try:
        if options.share:
            options.share.mkdir(parents=True, exist_ok=True)
        guest = Guest(
            image.fetch(kernels.named(options.kernel)),
            cpus=options.cpus,
            memory=options.memory,
            kvm=host.has_kvm() and not options.icount,
            icount=options.icount,
            share=options.share and options.share.resolve(),
            parameters=options.append,
        )
        job = boot.Job(options.command, options.timeout, dict(options.env))
        return boot.run(guest, job, sys.stdout.buffer, sys.stderr.buffer)
    except MatrixError as error:
        print(f"vagrant.run: {error}", file=sys.stderr)
        return GUEST_FAILED
    except KeyboardInterrupt:
        return 130


def _parser() -> argparse.ArgumentParser:
    parser = argparse.ArgumentParser(
        "python -m vagrant.run", description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter
    )
    add = parser.add_argument
    add("--kernel", required=True, choices=kernels.KERNELS)
    add("--cpus", type=int, default=1)
    add("--memory", type=int, default=Guest.memory, metavar="MIB")
    add("--icount", action="store_true", help="emulate, with a clock that counts one nanosecond per instruction")
    add("--share", type=Path, metavar="DIR", help="a folder that the guest can write, at the same path")
    add("--env", type=_setting, action="append", default=[], metavar="NAME=VALUE")
    add("--append", default="", metavar="TEXT", help="more boot parameters")
    add("--timeout", type=float, default=900, metavar="SECONDS", help="for the command (default: %(default)s)")
    add("command", nargs="+", metavar="COMMAND")
    return parser


def _setting(text: str) -> tuple[str, str]:
    name, equals, value = text.partition("=")
    if not (name and equals):
        raise argparse.ArgumentTypeError(f"{text!r} is not NAME=VALUE")
    return name, value


if __name__ == "__main__":
    sys.exit(main())

"""Unpack packages of any Debian suite into a folder, without installing them.

.venv/bin/python -m vagrant.unpack trixie build/apparmor apparmor libc6
"""

import argparse
import sys
import tempfile
from pathlib import Path

from vagrant.archive import Archive
from vagrant.errors import MatrixError
from vagrant.host import call


def main() -> int:
    parser = argparse.ArgumentParser("python -m vagrant.unpack", description=__doc__)
    parser.add_argument("suite")
    parser.add_argument("folder", type=Path)
    parser.add_argument("packages", nargs="+")
    options = parser.parse_args()
    options.folder.mkdir(parents=True, exist_ok=True)
    try:
        with tempfile.TemporaryDirectory() as scratch:
            for package in Archive([options.suite], Path(scratch)).download(options.packages, Path(scratch, "debs")):
                call("dpkg", "--extract", str(package), str(options.folder))
    except MatrixError as error:
        print(f"vagrant.unpack: {error}", file=sys.stderr)
        return 1
    return 0


if __name__ == "__main__":
    sys.exit(main())

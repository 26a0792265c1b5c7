"""Tabulate what open and close cost on each kernel and layer, inside a sandbox and beside one.

    python -m vagrant.overhead [KERNEL...]

The guests are emulated with a clock that counts instructions, so the ratios are of instruction counts, not of time.
"""

import io
import json
import subprocess
import sys
import tempfile
from pathlib import Path

from tests.harness.install import build_wheel, install
from vagrant import boot, image, kernels
from vagrant.errors import MatrixError
from vagrant.host import CHECKOUT
from vagrant.qemu import Guest

_SECONDS = 3600
# The flags that leave root with one layer for its file rules, and what the kernel must offer for that.
_LAYERS = {
    "landlock": ("--without bpf", "landlock"),
    "bpf_lsm": ("", "bpf_lsm"),
    "bpf_cgroup": ("--without bpf_lsm", "landlock"),
}
_TARGETS = {"inside": 1.7, "outside": 1.05}
_SCRIPT = """
set -e
mkdir -p /srv/home/project/src && cd /srv/home/project && cp {opener} . && : > src/file
export HOME=/srv/home
echo "bare $(./opener $PWD/src/file)"
"""
_STEP = """
echo "{layer} $({enforcer} run --quiet {flags} -- ./opener $PWD/src/file) $(./opener $PWD/src/file)"
"""


def main() -> int:
    try:
        chosen = [kernels.named(name) for name in sys.argv[1:] or kernels.KERNELS]
        with tempfile.TemporaryDirectory(prefix="enforcer-overhead.", dir="/var/tmp") as name:
            folder = Path(name)
            enforcer = install(build_wheel(folder / "dist"), folder / "venv")  # type: ignore[no-untyped-call]
            subprocess.run(["gcc", "-O2", "-static", "-o", folder / "opener", CHECKOUT / "bench/opener.c"], check=True)
            rows = [row for kernel in chosen for row in _measure(kernel, enforcer, folder / "opener")]
    except MatrixError as error:
        print(f"vagrant.overhead: {error}", file=sys.stderr)
        return 1
    (CHECKOUT / "build/bench-kernels.json").write_text(json.dumps(rows, indent=2) + "\n")
    print("open+close against bare, in instructions under emulation\n\nkernel  layer       inside  outside")
    missed = False
    for kernel, layer, ratios in rows:
        over = [place for place, target in _TARGETS.items() if ratios[place] > target]
        missed = missed or bool(over)
        print(f"{kernel:8}{layer:12}{ratios['inside']:6.3f}{ratios['outside']:9.3f}", *["  MISSED"] * bool(over))
    return int(missed)


def _measure(kernel: kernels.Kernel, enforcer: Path, opener: Path) -> list[tuple[str, str, dict[str, float]]]:
    """Each layer's programs stay loaded after its run, so the one that burdens other processes goes last."""
    offered = sorted((name for name, (_, needs) in _LAYERS.items() if needs in kernel.layers), key="bpf_lsm".__eq__)
    if not offered:
        return []
    steps = (_STEP.format(layer=name, enforcer=enforcer, flags=_LAYERS[name][0]) for name in offered)
    job = boot.Job(["sh", "-c", _SCRIPT.format(opener=opener) + "".join(steps)], _SECONDS)
    output = io.BytesIO()
    if status := boot.run(Guest(image.fetch(kernel), icount=True), job, output, sys.stderr.buffer):
        raise MatrixError(f"{kernel.name}: the measurement ended with status {status}")
    (_, bare), *lines = (line.split() for line in output.getvalue().decode().splitlines())
    if any(len(line) != 3 for line in lines):
        raise MatrixError(f"{kernel.name}: a layer gave no figure")
    return [
        (kernel.name, layer, {"inside": int(inside) / int(bare), "outside": int(outside) / int(bare)})
        for layer, inside, outside in lines
    ]


if __name__ == "__main__":
    sys.exit(main())

"""Compile C with bcc. The system's Python runs this file, as only it has the package; it imports nothing of ours.

Standard input is JSON: ``text``, ``flags`` and ``functions``. Standard output is each function's code, in hex.
"""

import importlib
import json
import sys

NO_BCC = 3


def main() -> int:
    request = json.load(sys.stdin)
    try:
        compiler = importlib.import_module("bcc").BPF  # PyPI's unrelated package of that name has no BPF
    except (ImportError, AttributeError, OSError):
        return NO_BCC
    module = compiler(text=request["text"].encode(), cflags=request["flags"])
    json.dump({name: module.dump_func(name.encode()).hex() for name in request["functions"]}, sys.stdout)
    return 0


if __name__ == "__main__":
    sys.exit(main())

"""``enforcer policy sign``."""

import os
import time

from enforcer.api.load import PolicyOptions, open_context
from enforcer.console.parser import Parser
from enforcer.core.base import paths
from enforcer.core.base.atomic_write import replace_file
from enforcer.core.base.errors import EnforcerError
from enforcer.core.base.text import printable
from enforcer.core.startup.digest import sha256_hex
from enforcer.features.governance.signing import signatures
from enforcer.features.governance.signing.modes import read_signed
from enforcer.features.governance.signing.serials import MAX_SERIAL
from enforcer.features.governance.signing.staging import promoted_path
from enforcer.features.identity import keys

_EXAMPLES = """\
  enforcer policy sign agent.toml base.toml
  enforcer policy sign --key ./fleet-key/private.key --signer "release job" agent.toml

Each file that a policy extends, and each of its local threat lists, needs a signature of its own.
Once a version has run, an older one is refused. To go back to an older one, sign it again."""


def main(arguments: list[str]) -> int:
    parser = Parser("policy sign", "[options] FILE...", "Write FILE.sig, a signature of the file's bytes.", _EXAMPLES)
    parser.add_argument("files", metavar="FILE", nargs="+", help="a policy, or a list that one names")
    parser.add_argument("--key", metavar="FILE", help="the private key (default: the one that keygen made)")
    parser.add_argument("--signer", metavar="TEXT", default="", help="a note of who signed, which is not verified")
    parser.add_argument("--name", metavar="TEXT", help="which policy this is a version of (default: from its path)")
    parser.add_argument("--serial", metavar="N", type=int, help="its version (default: the time, in microseconds)")
    options = parser.parse_intermixed_args(arguments)
    if options.name is not None and not (0 < len(options.name) <= 200 and options.name.isprintable()):
        parser.error("--name takes 1 to 200 printable characters")
    if options.name and len(options.files) > 1:
        parser.error("--name is for one file; sign the others separately")
    if options.serial is not None and not 1 <= options.serial <= MAX_SERIAL:
        parser.error(f"--serial takes a number from 1 to {MAX_SERIAL}")
    if options.key is None:
        options.key = keys.default_private_key(open_context(PolicyOptions()).dirs.state)
    key = keys.load_private_key(options.key)
    serial = options.serial or time.time_ns() // 1000
    signed = {
        name: signatures.sign(read_signed(name), key, options.name or _default_name(name), serial, options.signer[:200])
        for name in options.files
    }
    for name, signature in signed.items():
        try:
            replace_file(os.path.abspath(name) + signatures.SUFFIX, signature)
        except OSError as error:
            raise EnforcerError(f"cannot write {name}{signatures.SUFFIX}: {error.strerror}") from None
        print(printable(f"signed: {name}"))
    return 0


def _default_name(file: str) -> str:
    """Return a name that tells two projects' files apart, and does not give away the signer's directories."""
    path = promoted_path(os.path.abspath(file))
    return f"{printable(paths.base(path))}@{sha256_hex(os.fsencode(paths.parent(path)))[:12]}"

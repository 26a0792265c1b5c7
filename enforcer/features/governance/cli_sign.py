"""``enforcer policy sign``."""

import os

from enforcer.api.load import PolicyOptions, open_context
from enforcer.console.parser import Parser
from enforcer.core.base.atomic_write import replace_file
from enforcer.core.base.errors import EnforcerError
from enforcer.core.base.text import printable
from enforcer.features.governance.signing import signatures
from enforcer.features.governance.signing.modes import read_signed
from enforcer.features.identity import keys

_EXAMPLES = """\
  enforcer policy sign agent.toml base.toml
  enforcer policy sign --key ./fleet-key/private.key --signer "release job" agent.toml

Each file that a policy extends, and each of its local threat lists, needs a signature of its own."""


def main(arguments: list[str]) -> int:
    parser = Parser("policy sign", "[options] FILE...", "Write FILE.sig, a signature of the file's bytes.", _EXAMPLES)
    parser.add_argument("files", metavar="FILE", nargs="+", help="a policy, or a list that one names")
    parser.add_argument("--key", metavar="FILE", help="the private key (default: the one that keygen made)")
    parser.add_argument("--signer", metavar="TEXT", default="", help="a note of who signed, which is not verified")
    options = parser.parse_intermixed_args(arguments)
    if options.key is None:
        options.key = keys.default_private_key(open_context(PolicyOptions()).dirs.state)
    key = keys.load_private_key(options.key)
    signed = {name: signatures.sign(read_signed(name), key, options.signer[:200]) for name in options.files}
    for name, signature in signed.items():
        try:
            replace_file(os.path.abspath(name) + signatures.SUFFIX, signature)
        except OSError as error:
            raise EnforcerError(f"cannot write {name}{signatures.SUFFIX}: {error.strerror}") from None
        print(printable(f"signed: {name}"))
    return 0

"""``enforcer policy import``."""

import sys

from enforcer.api.load import PolicyOptions, open_context
from enforcer.console.parser import Parser
from enforcer.core.base.errors import PolicyError
from enforcer.core.base.text import notice
from enforcer.features.importers.document import MAX_BYTES
from enforcer.features.importers.formats import FORMATS, translate

_EXAMPLES = """\
  enforcer policy import ~/.srt-settings.json > agent.toml
  enforcer policy import --approximate agentsh.yaml > agent.toml

The comments at the top of the result list whatever is stricter than the source, or was not carried over."""


def main(arguments: list[str]) -> int:
    parser = Parser("policy import", "FILE [options]", "Print a policy made from another sandbox's.", _EXAMPLES)
    parser.add_argument("file", metavar="FILE", help="YAML or JSON; - for standard input")
    parser.add_argument("--from", dest="format", choices=FORMATS, help="the format (default: told from its keys)")
    text = "where the source cannot be met exactly, grant a little more instead of less, and list it"
    parser.add_argument("--approximate", action="store_true", help=text)
    options = parser.parse_args(arguments)
    try:
        with sys.stdin.buffer if options.file == "-" else open(options.file, "rb") as file:
            raw = file.read(MAX_BYTES + 1)
    except OSError as error:
        raise PolicyError(f"{options.file}: cannot read it: {error.strerror}") from None
    context = open_context(PolicyOptions()).context
    text, draft = translate(options.file, raw, context, options.format or "", options.approximate)
    sys.stdout.buffer.write(text.encode() + b"\n")
    sys.stdout.flush()
    for heading, notes in draft.notes.items():
        if notes:
            notice(f"{heading}: {len(notes)}, listed at the top of the policy")
    if draft.would_approximate and not options.approximate:
        notice("some grants were left out because ours would be wider; --approximate keeps them")
    return 0

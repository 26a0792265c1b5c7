"""``enforcer policy verify``."""

import json
import os

from enforcer.api.load import library_of
from enforcer.console.parser import Parser
from enforcer.core.base.errors import PolicyError
from enforcer.core.base.text import notice, printable
from enforcer.core.policy.load.sources import Gatherer
from enforcer.core.policy.load.table import BUILT_IN, Table
from enforcer.core.sandbox.run_context import Site, find_site, governed
from enforcer.features.governance.signing.modes import ENFORCE, read_signed
from enforcer.features.threat_feeds.section import local_lists

_EXAMPLES = """\
  enforcer policy verify agent.toml
  enforcer policy verify --trust-store ./fleet-key --json agent.toml

exit status: 0 if a trusted key has signed the file, all that it extends and its local threat lists; else 1."""


def main(arguments: list[str]) -> int:
    parser = Parser("policy verify", "[options] FILE", "Check a policy's signatures, as a run would.", _EXAMPLES)
    parser.add_argument("file", metavar="FILE", help="a policy file, or the name of one in a policy folder")
    parser.add_argument("--trust-store", metavar="DIR", help="the folder of keys that may sign it")
    parser.add_argument("--json", action="store_true", help="print one JSON object")
    options = parser.parse_args(arguments)
    if options.trust_store == "":
        parser.error("--trust-store: the value is empty")
    site = governed(find_site(None, None, os.environ))
    assert site.governor
    try:
        site.governor.take_flags(ENFORCE, options.trust_store, (), False)
        signers = _signers(options.file, site)
    except PolicyError as error:
        if options.json:
            print(json.dumps({"ok": False, "error": str(error)}))
        notice(str(error))
        return 1
    labels = {key.id: f" ({key.label})" * bool(key.label) for key in site.governor.signing.store.entries()}
    lines = (printable(f"signature ok: {path}, by {key}{labels.get(key, '')}") for path, key in signers.items())
    print(json.dumps({"ok": True, "signers": signers}) if options.json else "\n".join(lines))
    return 0


def _signers(reference: str, site: Site) -> dict[str, str]:
    assert site.governor
    gatherer = Gatherer(library_of(site), site.context)
    gatherer.add_policy(os.path.abspath(reference) if os.path.isfile(reference) else reference)
    signers = {source.path: source.signer for source in gatherer.sources if source.rank != BUILT_IN}
    if not signers:
        raise PolicyError(f"{reference} is a built-in profile, which has no signature")
    for feeds in filter(None, (Table(source, source.data).table("threat_feeds") for source in gatherer.sources)):
        for path in local_lists(feeds, site.context):
            signers[path] = site.governor.signing.vouch(path, path, read_signed(path), [])
    return signers

"""The automaton that BPF LSM runs keeps the mandate's patterns against a run's exceptions."""

from enforcer.core.plan.files.lsm import kernel_rules
from enforcer.core.plan.files.view import View
from enforcer.core.plan.scan import Scan, rule_id
from enforcer.core.policy.files.dfa import Extras, compile_dfa
from enforcer.core.policy.files.intersect import intersect_files
from enforcer.core.policy.files.rules import HIDE, PROTECT, READ, WRITE
from enforcer.core.policy.match.globset import GlobSet
from tests.harness.plans import WORKSPACE, grant, restriction


def test_no_exception_of_the_runs_lifts_them(shelf):
    mandate = shelf.load(profiles=["connected"], filesystem={HIDE: ["**/*.pem"]}).files
    own = shelf.load(filesystem={HIDE: ["!**/*.pem", "!.env"], PROTECT: ["!.mcp.json", "!old"]}).files
    old = f"{WORKSPACE}/old/.vscode"
    asked = [(READ, "a/b.pem"), (READ, ".env"), (WRITE, ".mcp.json"), (WRITE, "old/.vscode/tasks.json"), (WRITE, "x")]

    def allowed(files):
        pattern = GlobSet(files.patterns[PROTECT]).match(old)
        found = (restriction(PROTECT, old, rule_id=rule_id(PROTECT, pattern)),) if pattern else ()
        scan = Scan(WORKSPACE, (grant(WORKSPACE),), found)
        kept, extras = kernel_rules(files, View(files, scan, {}), scan, brokered=True, terminal=False)
        dfa = compile_dfa(kept, Extras(*extras))
        return [(access, name) for access, name in asked if dfa.allows(access, f"{WORKSPACE}/{name}")]

    assert allowed(own) == asked
    assert allowed(intersect_files(own, mandate, (), shelf.context)[0]) == [(WRITE, "x")]

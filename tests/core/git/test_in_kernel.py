"""What BPF LSM keeps of the profiles' protection, when the broker follows new checkouts."""

from enforcer.core.plan.files.lsm import kernel_rules
from enforcer.core.plan.files.view import View
from enforcer.core.plan.interception import Traps, plan_interception
from enforcer.core.plan.scan import Scan, rule_id
from enforcer.core.policy.files.dfa import Extras, compile_dfa
from enforcer.core.policy.files.rules import PROTECT, READ, WRITE
from enforcer.core.policy.match.globset import GlobSet
from tests.harness.plans import CONFINED, WORKSPACE, grant, host, restriction


def test_the_kernel_keeps_the_top_and_what_was_there(shelf):
    files = shelf.load(profiles=["strict"], filesystem={PROTECT: ["**/mine", "!old/.vscode/free"]}).files
    old = f"{WORKSPACE}/old/.vscode"
    found = restriction(PROTECT, old, rule_id=rule_id(PROTECT, GlobSet(files.patterns[PROTECT]).match(old)))
    scan = Scan(WORKSPACE, (grant(WORKSPACE),), (found,))
    kept, extras = kernel_rules(files, View(files, scan, {}), scan, brokered=True, terminal=False)
    dfa = compile_dfa(kept, Extras(*extras))
    closed = {".mcp.json", ".vscode/tasks.json", ".claude/hooks/x", "old/.vscode/tasks.json", "new/mine", "HEAD"}
    left_to_the_broker = {"new/.mcp.json", "new/.vscode/tasks.json", ".claude/trees/a/.mcp.json", "old/.vscode/free"}
    assert {name for name in closed | left_to_the_broker if not dfa.allows(WRITE, f"{WORKSPACE}/{name}")} == closed
    assert not dfa.allows(READ, f"{WORKSPACE}/new/.env")


def test_the_broker_sees_removals_and_modes_where_the_kernel_leaves_it_names(shelf):
    scan = Scan(WORKSPACE, (grant(WORKSPACE),))
    calls = {"unlink", "unlinkat", "rmdir", "chmod", "fchmod", "fchmodat", "fchmodat2"}
    traps = plan_interception(shelf.load(profiles=["strict"]), host(bpf=True), scan, Traps()).traps()
    assert calls <= set(traps) and "OPEN" not in traps
    assert calls.isdisjoint(plan_interception(shelf.load(CONFINED), host(bpf=True), scan, Traps()).traps())

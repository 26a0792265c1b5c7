"""The copy of a run's settings that comes with a new automaton."""

import os

from enforcer.core.ebpf import layout
from enforcer.core.linux import bpf
from tests.core.ebpf.rig import dfa_of
from tests.core.ebpf.test_network import DENY_ALL, dial_all


def test_the_slot_holds_the_new_automaton_and_the_hooks_still_find_the_run(run, tmp_path):
    def settings():
        fd = run._slot_table.open_inner("runs", run._slot.slot)
        with bpf.map_memory(fd, layout.RUN_SIZE) as memory:
            os.close(fd)
            return bytes(memory)

    dfa, before = dfa_of(tmp_path, allow_globs=["."]), settings()
    run.set_routes(DENY_ALL)
    run.replace_automaton(dfa)
    assert settings()[: layout.AT_WIDTH] == before[: layout.AT_WIDTH]
    assert settings()[layout.AT_CLASSES :].startswith(dfa.classes + dfa.cells)
    assert dial_all(run, ("192.0.2.7", 443)) == ["EPERM"] and len(run.events()) == 1

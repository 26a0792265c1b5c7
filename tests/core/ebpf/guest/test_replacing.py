"""Replacing a run's automaton while it is in use."""

import os
from concurrent.futures import ThreadPoolExecutor

from tests.core.ebpf.rig import confined, dfa_of, outcome


def test_no_verdict_is_wrong_in_between(run, tmp_path):
    for name in ("open", "hidden", "later"):
        (tmp_path / name).write_text("text")
    before = dfa_of(tmp_path, allow_globs=["."], deny_globs=["hidden"])
    after = dfa_of(tmp_path, allow_globs=["."], deny_globs=["hidden", "later", "**/*.pem"])

    def read(name):
        return outcome(lambda: os.close(os.open(name, os.O_RDONLY)))

    def body():
        seen = {(read("open"), read("hidden"), read("later"))}
        os.write(started[1], b".")
        while not os.path.exists("done"):
            seen.add((read("open"), read("hidden"), read("later")))
        return seen, read("later")

    started = os.pipe()
    child = confined(run, before, tmp_path, body)
    with ThreadPoolExecutor() as pool:
        result = pool.submit(child.finish)
        try:
            os.read(started[0], 1)
            for dfa in (after, before) * 3 + (after,):
                run.replace_automaton(dfa)
        finally:
            (tmp_path / "done").touch()
        seen, last = result.result()
    assert ("ok", "EACCES", "ok") in seen and {each[:2] for each in seen} == {("ok", "EACCES")} and last == "EACCES"

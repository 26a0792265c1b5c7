"""``[meta] only_existing_programs``."""

import pytest

from tests.harness.attempts import prepare

POLICY = '[meta]\nextends = ["balanced"]\nonly_existing_programs = {}\n'
LOADER = "$(ls /lib64/ld-linux-x86-64.so.2 /lib/ld-linux-aarch64.so.1 2>/dev/null)"
MEMFD = "import os; fd = os.memfd_create('x'); os.write(fd, open('/bin/echo', 'rb').read()); "
MEMFD += "os.execve(fd, ['x', 'memfd'], {})"
ATTEMPTS = {
    "copy": "cp /bin/echo a; ./a copy",
    "backdated": "cp /bin/echo b; touch -d 2001-01-01 b; ./b backdated",
    "renamed": "cp /bin/echo c; mv c old-c; ./old-c renamed",
    "linked": "cp /bin/echo d; ln d d2; ./d2 linked",
    "overwritten": "./old-e >/dev/null; cat /bin/echo > old-e; touch -r /bin/echo old-e; ./old-e overwritten",
    "memfd": f'python3 -c "{MEMFD}"',
    "script": "printf '#!/bin/sh\\necho script' > f; chmod +x f; ./f",
    "interpreter": "cp /bin/sh shell; ./old-script",
    "loader": f"cp /bin/echo g; {LOADER} ./g loader",
    "other-loader": "cp /bin/echo h; ./old-ld ./h other-loader",
    "own-loader": f"cp {LOADER} ld; ./old-linked",
}
OLD = f"""rm -f ./*; cp /bin/true old-c; cp /bin/true old-e; cp /bin/echo old-echo; cp {LOADER} old-ld
printf '#!%s/shell\\necho interpreter' "$PWD" > old-script; chmod +x old-script; cp ~/linked old-linked; sleep 0.02"""


@pytest.mark.layers("rootless", "root-cgroup")
def test_no_program_made_or_changed_by_the_run_starts(box):
    source = box.write(box.home / "p.c", '#include <stdio.h>\nint main() { puts("own-loader"); }')
    prepare(box, f"gcc -o ~/linked -Wl,--dynamic-linker=$PWD/ld {source}")
    script = "\n".join([*ATTEMPTS.values(), "./old-echo old; ln -s /bin/echo link; ./link symlink"])
    prepare(box, OLD)
    assert box.sh(script, policy=POLICY.format("false")).out.split() == [*ATTEMPTS, "old", "symlink"]
    prepare(box, OLD)
    result = box.sh(script, policy=POLICY.format("true"))
    assert result.out.split() == ["old", "symlink"]
    assert [each["rule_id"] for each in result.denied("execve")] == ["meta.only_existing_programs"] * len(ATTEMPTS)


def test_the_plan_and_the_printed_policy_show_it(user_box):
    policy = "[meta]\nonly_existing_programs = true\n"
    assert "rule:meta.only_existing_programs" in user_box.enforcer("check", "--plan", policy=policy).out
    assert "only_existing_programs = true" in user_box.enforcer("check", "--print-policy", policy=policy).out

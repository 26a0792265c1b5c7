"""Write the specimens of version 1 of the stored formats, with the code that defines that version.

    mkdir /var/tmp/v1 && git archive 9dee865 | tar -x -C /var/tmp/v1
    sudo .venv/bin/python -m tests.specimens.write_v1 /var/tmp/v1

The result stands for what users have on their disks, so it is never written again. A new version gets a new script.
"""

import json
import sys
import tarfile
from pathlib import Path

from tests.harness import machine
from tests.harness.box import Box
from tests.harness.install import install
from tests.harness.layers import LAYERS
from tests.specimens.home import neutral_home

POLICY = """\
[meta]
extends = ["balanced"]

[[rule]]
id = "no-uname"
action = "deny"
exe_basename = "uname"

[filesystem]
deny_globs = ["private.txt"]
trash_globs = ["notes"]

[network]
allowed_hosts = ["docs.example.org"]

[env]
set = { GREETING = "hello" }

[limits]
timeout = "1.5h"
"""
SCRIPT = """
set -e
mkdir notes
echo 'first draft' > notes/draft.txt
echo 'not for agents' > private.txt
printf '#!/bin/sh\\necho built\\n' > build.sh; chmod 755 build.sh
ln -s notes/draft.txt latest
git init -q -b main; git add build.sh
git -c user.name=Alice -c user.email=alice@example.org commit -qm 'Add the build script'
enforcer policy keygen --label alice
enforcer policy sign ~/.config/enforcer/policies/agent.toml
enforcer run --policy ~/.config/enforcer/policies/agent.toml --signing enforce --checkpoint --git-snapshot -- \\
    sh -c 'uname; rm notes/draft.txt latest; echo "echo changed" >> build.sh; exit 3' || test $? = 3
enforcer backup -o ~/backup.tar.gz --verify
"""
# What this version reads from the specimens. Later versions must find at least as much.
READINGS = {
    "policy": "check --policy ~/.config/enforcer/policies/agent.toml --json",
    "sessions": "ps -a --json",
    "report": "report --json last",
    "checkpoints": "checkpoint list --json",
    "trash": "trash list --json",
}
KEPT = (".config/enforcer", ".local/state/enforcer", "backup.tar.gz")


def main(source):
    target = Path(__file__).with_name("v1")
    target.mkdir()
    with machine.isolated() as scratch, neutral_home() as home:
        machine.system(sys.executable, "-B", "-m", "hatchling", "build", "-t", "wheel", "-d", scratch, cwd=source)
        box = Box(install(next(scratch.glob("*.whl")), home.parent / "venv"), LAYERS["rootless"], home)
        box.env["PATH"] += f":{box.command.parent}"
        box.write(home / ".config/enforcer/policies/agent.toml", POLICY)
        result = box.bare(SCRIPT)
        assert result.status == 0, result
        readings = {name: json.loads(box.bare(f"enforcer {line}").out) for name, line in READINGS.items()}
        (target / "readings.json").write_text(json.dumps(readings, indent=1) + "\n")
        # An archive, because git keeps neither modes nor empty directories.
        with tarfile.open(target / "home.tar.gz", "w:gz") as archive:
            for name in KEPT:
                archive.add(home / name, name)


if __name__ == "__main__":
    main(sys.argv[1])

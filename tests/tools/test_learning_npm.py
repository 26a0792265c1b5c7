"""A real npm project is learned, and then runs under its policy from a fresh checkout."""

import json

from tests.harness.internet import CA, GOOD, OTHER
from tests.harness.registries import Mirror
from tests.harness.sessions import *  # noqa: F403


def project(box, registry):
    scripts = {"test": "answer && node test.js"}
    box.write("package.json", json.dumps({"name": "p", "dependencies": {"tiny": "1.0.0"}, "scripts": scripts}))
    box.write("test.js", "console.log(require('tiny').answer)")
    box.env |= {"npm_config_registry": registry, "NODE_EXTRA_CA_CERTS": CA}
    box.env |= {"npm_config_audit": "false", "npm_config_update_notifier": "false"}


def test_npm_install_and_test(owner, internet):
    box = owner.box
    files = {"index.js": "exports.answer = 42", "cli.js": "#!/usr/bin/env node\nconsole.log('cli')"}
    registry = Mirror(internet).npm("tiny", files, bin={"answer": "cli.js"}, scripts={"install": "node index.js"})
    project(box, registry)
    script = "npm install && npm test"
    assert box.sh(script, flags=["--learn"], as_root=box.layer.as_root).out.split()[-2:] == ["cli", "42"]
    policy = owner("policy", "generate", "last", "--pin").out
    print(policy)
    assert len(policy.splitlines()) < 80 and str(box.home) not in policy

    box.workspace = box.mkdir(box.home / "second checkout")
    project(box, registry)
    internet.forget()
    result = box.sh(script, policy=policy, flags=["--fail-on-deny", "--exact"])
    assert (result.status, result.out.split()[-2:]) == (0, ["cli", "42"]) and internet.reached(OTHER), result

    notes = box.write(box.outside / "notes", "NOTES")
    news = f"id -un; echo $(< {notes}); exec 3<>/dev/tcp/www.{GOOD.name}/80 && echo connected"
    assert len(box.bare(news).out.split()) == 3
    result = box.sh(news, policy=policy, flags=["--exact"])
    assert not result.out.strip() and all(map(result.denied, ("execve", "file", "dns")))

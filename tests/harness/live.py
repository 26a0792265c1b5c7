"""A confined shell that takes commands while its run goes on."""

import json
import select
import subprocess

from tests.harness.box import TIMEOUT, wait_until


class Shell:
    def __init__(self, owner, **options):
        self.owner, self.box = owner, owner.box
        self.process = self.box.start_run("bash", stdin=subprocess.PIPE, bufsize=0, **options)
        assert self("true") == (0, "")
        self.id = self.box.events()[0]["session"]

    def send(self, script):
        self.process.stdin.write(f'{{ {script}\n}} </dev/null; echo "<$?>"\n'.encode())

    def result(self):
        """The status and output of what was sent."""
        out = b""
        while not out.endswith(b">\n"):
            assert select.select([self.process.stdout], [], [], TIMEOUT)[0], out
            more = self.process.stdout.read(1)
            assert more, self.box.finish(self.process)
            out += more
        text, _, status = out.decode().rpartition("<")
        return int(status[:-2]), text

    def __call__(self, script):
        self.send(script)
        return self.result()

    def questions(self, count=1):
        """Once so many wait, the ids of all that do."""

        def waiting():
            events = [each for each in self.events() if each["event"] == "approval"]
            ended = {each["request"] for each in events if "outcome" in each}
            found = [each["request"] for each in events if each["request"] not in ended]
            return [found] * (len(found) == count)

        return wait_until(waiting)[0]

    def answer(self, verb, *flags):
        result = self.owner(verb, self.questions()[0], *flags)
        assert result.status == 0, result

    def events(self):
        return [json.loads(line) for line in self.box.log.read_bytes().split(b"\n")[:-1]]

    def outcomes(self):
        return [each["outcome"] for each in self.events() if "outcome" in each]

    def patch(self, *flags, verb=("policy", "patch"), **options):
        """The axes that are not unchanged. The whole answer is kept in ``last``."""
        result = self.owner(*verb, self.id, *flags, "--json", **options)
        assert result.out, result
        self.last = json.loads(result.out)
        return {axis: each["status"] for axis, each in self.last["axes"].items() if each["status"] != "unchanged"}

    def end(self):
        return self.box.finish(self.process, b"exit 0\n")

"""Press Tab in a real interactive shell."""

import os
import pty
import select

from tests.harness.box import TIMEOUT
from tests.harness.machine import PATH

SHELLS = {
    "bash": (["bash", "--norc", "-i"], "source <(enforcer completion bash)"),
    "zsh": (["zsh", "-f", "-i"], "autoload compinit; compinit -D -u; source <(enforcer completion zsh)"),
}


def environment(box):
    return {"PATH": f"{box.command.parent}:{PATH}", "TERM": "dumb"}


def cases(box):
    """What is typed, and what Tab makes of it."""
    session = box.run("true").of("sandbox_config")[0]["session"]
    box.write("agent.toml")
    return {
        "policy sch": "policy schema",
        "run --profile=conn": "run --profile=connected",
        "check --policy age": "check --policy agent.toml",
        f"log {session[:4]}": f"log {session}",
    }


def completed(box, shell, typed):
    """Each line after Tab. Ctrl-A then turns it into a command that writes it down."""
    argv, setup = SHELLS[shell]
    ours, theirs = pty.openpty()
    process = box.spawn(["setsid", "-wc", *argv], stdin=theirs, stdout=theirs, stderr=theirs, env=environment(box))
    os.close(theirs)
    lines = [setup, *(f"enforcer {text}\t\x01echo >> lines " for text in typed), "exit"]
    try:
        os.write(ours, "\n".join([*lines, ""]).encode())
        while select.select([ours], [], [], TIMEOUT)[0] and os.read(ours, 4096):
            pass
    except OSError:  # the shell has closed the terminal
        process.wait(TIMEOUT)
    finally:
        os.close(ours)
    return [line.removeprefix("enforcer ") for line in (box.workspace / "lines").read_text().splitlines()]

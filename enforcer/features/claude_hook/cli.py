"""``enforcer hook``.

- Once the options are parsed, any failure to answer exits with the status that blocks the call.
- The hook gives up, and blocks, at half of Claude Code's timeout, since a timeout would let the call go ahead.
- The policy is read in the project's directory, if Claude Code names that, and not in the agent's.
"""

import argparse
import os
import signal
import sys

from enforcer.console.options import add_policy_options, print_policy
from enforcer.console.parser import Parser
from enforcer.core.base.errors import EnforcerError
from enforcer.core.base.text import notice, printable
from enforcer.core.policy.verdict import ALLOW
from enforcer.features.claude_hook import protocol, settings

_DEADLINE_SECONDS = settings.TIMEOUT_SECONDS // 2
_EXAMPLES = """\
  enforcer hook claude --install
  enforcer hook claude --install --scope local --policy ./agent.toml --keep-prompts

Without --install it answers one tool call from standard input, and exits 2, which blocks the call, on any failure.
It is weaker than `enforcer run -- claude`: Claude Code itself, its MCP servers and its other hooks stay unconfined."""


def main(arguments: list[str]) -> int:
    summary = "Sandbox the commands of a Claude Code that runs unconfined, and judge its file tools."
    parser = Parser("hook", "claude [--install] [options]", summary, _EXAMPLES)
    add = parser.add_argument
    add("agent", choices=("claude",), help="the agent")
    add("--install", action="store_true", help="add the hook, with these options, to Claude Code's settings")
    add("--scope", choices=("user", "project", "local"), help="which settings to install in (default: user)")
    add("--settings", metavar="FILE", help="install in this file, which you pass to `claude --settings`")
    add("--keep-prompts", action="store_true", help="leave what the policy allows to Claude Code's own permissions")
    add_policy_options(parser)
    options = parser.parse_args(arguments)
    if options.scope and (options.settings or not options.install):
        parser.error("--scope goes with --install, and not with --settings")
    if options.install or options.print_policy:
        return _install(options)
    if os.isatty(0):
        parser.error("Claude Code calls this; add --install to set it up")
    signal.signal(signal.SIGALRM, _give_up)
    signal.alarm(_DEADLINE_SECONDS)
    try:
        print(_answer(options).encode(), flush=True)
    except (Exception, KeyboardInterrupt) as error:
        notice(f"the call is blocked: {error if isinstance(error, EnforcerError | OSError) else repr(error)}")
        return protocol.BLOCKING_STATUS
    return 0


def _give_up(*_: object) -> None:
    notice(f"the call is blocked: it could not be judged in {_DEADLINE_SECONDS} s")
    os._exit(protocol.BLOCKING_STATUS)


def _answer(options: argparse.Namespace) -> protocol.HookAnswer:
    call = protocol.read_call(sys.stdin.buffer.read(protocol.MAX_BYTES + 1))
    if call.tool not in protocol.TOOLS:
        return protocol.HookAnswer()
    from enforcer.features.claude_hook.policies import HookPolicies

    call = call._replace(cwd=os.path.abspath(call.cwd))
    # The agent chooses its directory, so neither the workspace nor the policy's path may depend on that.
    os.chdir(os.environ.get("CLAUDE_PROJECT_DIR") or call.cwd)
    os.environ["PWD"] = os.getcwd()
    policies = HookPolicies(options)
    if call.tool in protocol.SHELL_TOOLS and "ws" not in call.arguments:
        from enforcer.features.claude_hook.shell import answer_command

        answer = answer_command(policies, call)
    else:
        from enforcer.features.claude_hook.tools import answer_tool

        answer = answer_tool(policies, call)
    return answer._replace(decision="") if call.planning and answer.decision == ALLOW else answer


def _install(options: argparse.Namespace) -> int:
    from enforcer.features.claude_hook.policies import HookPolicies, own_command, spelled

    policies = HookPolicies(options, installing=True)  # a hook with a bad policy would block every call
    if options.print_policy:
        return print_policy(policies.load())
    path = os.path.abspath(options.settings or policies.directories.settings(options.scope or "user"))
    own = ["--keep-prompts"] if options.keep_prompts else []
    if options.settings:
        own.append(f"--settings={path}")
    changed = settings.install(path, [*own_command(), "hook", "claude", *own, *spelled(policies.options)])
    print(printable(f"{'installed the hook in' if changed else 'the hook is already in'} {path}"), flush=True)
    if settings.read(path).get("disableAllHooks"):
        notice("these settings have disableAllHooks, so Claude Code will not call it")
    if not options.keep_prompts:
        notice("Claude Code will not ask about a command, file or page that the policy allows; see --keep-prompts")
    policies.load().notify(["restart Claude Code to use it; `enforcer run -- claude` confines more than a hook can"])
    return 0

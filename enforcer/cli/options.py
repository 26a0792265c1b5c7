"""The options that choose and extend a policy, shared by every command that loads one."""

import argparse
import os
from typing import Any

from enforcer.plan.host import BPF_CGROUP, BPF_LSM, LAYERS
from enforcer.policy.selection import Selection

# A flag that adds its value to a list in the policy: spellings, value's name, section, key, help.
_LIST_FLAGS = (
    (("-r", "--read"), "GLOB", "filesystem", "read_globs", "grant reading and executing"),
    (("-w", "--write"), "GLOB", "filesystem", "write_globs", "grant writing only"),
    (("-a", "--allow"), "GLOB", "filesystem", "allow_globs", "grant reading, writing and executing"),
    (("--deny",), "GLOB", "filesystem", "deny_globs", "hide; beats every grant"),
    (("--protect",), "GLOB", "filesystem", "protect_globs", "keep readable but unchangeable"),
    (("--unhide",), "GLOB", "filesystem", "deny_globs", "make an exception to a denied pattern"),
    (("--unprotect",), "GLOB", "filesystem", "protect_globs", "make an exception to a protected pattern"),
    (("--allow-socket",), "PATH", "filesystem", "unix_sockets", "allow a Unix socket of the host"),
    (("--allow-domain",), "HOST", "network", "allowed_hosts", "allow a host, *.DOMAIN or HOST:PORT"),
    (("--deny-domain",), "HOST", "network", "denied_hosts", "deny a host; beats every allowed one"),
    (("--allow-local-port",), "PORT", "network", "allowed_local_ports", "allow a port on the host's loopback"),
)
_EXCEPTION_FLAGS = ("--unhide", "--unprotect")


def add_policy_options(parser: argparse.ArgumentParser) -> None:
    add = parser.add_argument
    add("--policy", metavar="FILE", help="a policy file, or the name of one in a policy folder (or ENFORCER_POLICY)")
    add("--profile", metavar="NAME", action="append", default=[], help="strict, balanced, connected, claude, hardened")
    add("--no-agent-profile", action="store_true", help="don't add a known agent's profile")
    add("--workspace", metavar="DIR", help="the project's directory (default: the current one)")
    for spellings, value, _, _, text in _LIST_FLAGS:
        kind = int if value == "PORT" else str
        add(*spellings, dest=spellings[-1], metavar=value, type=kind, action="append", default=[], help=text)
    add("--block-net", action="store_true", help="allow no connection at all")
    add("--env", metavar="NAME[=VALUE]", action="append", default=[], help="pass or set a variable")
    add("--allow-command", metavar="NAME", action="append", default=[], help="allow a program, ahead of the rules")
    add("--block-command", metavar="NAME", action="append", default=[], help="deny a program, ahead of the rules")
    add("--user", metavar="USER", help="root only: whom to run as (default: who ran sudo, else the workspace's owner)")
    add_without_option(parser)
    add("--print-policy", action="store_true", help="print the merged policy and stop")
    add("--quiet", action="store_true", help="print no notices")


def add_without_option(parser: argparse.ArgumentParser) -> None:
    choices = (*LAYERS, "bpf")
    text = f"act as if the host lacked a layer: {', '.join(choices)}"
    parser.add_argument("--without", metavar="LAYER", choices=choices, action="append", default=[], help=text)


def layers_without(options: argparse.Namespace) -> list[str]:
    return [layer for name in options.without for layer in ((BPF_LSM, BPF_CGROUP) if name == "bpf" else (name,))]


def selection(options: argparse.Namespace, command: str) -> Selection:
    policy = options.policy if options.policy is not None else os.environ.get("ENFORCER_POLICY") or None
    return Selection(policy, tuple(options.profile), "" if options.no_agent_profile else command, _as_policy(options))


def _as_policy(options: argparse.Namespace) -> dict[str, Any]:
    """The flags, in the shape of a policy file."""
    data: dict[str, Any] = {}
    for spellings, _, section, key, _ in _LIST_FLAGS:
        flag = spellings[-1]
        for value in getattr(options, flag):
            data.setdefault(section, {}).setdefault(key, []).append(f"!{value}" if flag in _EXCEPTION_FLAGS else value)
    if options.block_net:
        data.setdefault("network", {})["block"] = True
    for name, assigned, value in (text.partition("=") for text in options.env):
        if assigned:
            data.setdefault("env", {}).setdefault("set", {})[name] = value
        else:
            data.setdefault("env", {}).setdefault("pass", []).append(name)
    for flag, action, names in (("block", "deny", options.block_command), ("allow", "allow", options.allow_command)):
        for name in dict.fromkeys(names):
            rule = {"id": f"--{flag}-command {name}", "action": action, "exe" if "/" in name else "exe_basename": name}
            data.setdefault("rule", []).append(rule)
    return data

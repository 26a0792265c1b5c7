"""The options that choose and extend a policy, shared by every command that loads one."""

import os

from enforcer.core.plan.host import BPF_CGROUP, BPF_LSM, LAYERS
from enforcer.core.policy.load.selection import Selection
from enforcer.core.startup.light import TYPE_CHECKING, Any

if TYPE_CHECKING:
    from argparse import ArgumentParser, Namespace

    from enforcer.console.fast_parser import FastParser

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
    (("--publish",), "PORT", "network", "published_ports", "show a server inside on the host's loopback"),
)
_SECRET_FLAGS = (
    ("--inject-keychain", "KEY=ENV", "disclose a stored secret to CMD, in a variable"),
    ("--trusted-secret", "KEY=NAME", "let one program fetch a stored secret, once"),
    ("--trusted-secret-exec", "NAME=PROGRAM", "that program (default: CMD)"),
    ("--trusted-secret-fd-env", "NAME=ENV", "also put the address to fetch from in ENV, and the nonce in ENV_NONCE"),
)
_EXCEPTION_FLAGS = ("--unhide", "--unprotect")


def add_policy_options(parser: "ArgumentParser | FastParser") -> None:
    add = parser.add_argument
    add("--policy", metavar="FILE", help="a policy file, or the name of one in a policy folder (or ENFORCER_POLICY)")
    add(
        "--profile",
        metavar="NAME",
        action="append",
        default=[],
        help="strict, balanced or connected, then any of an agent's, a toolchain's and the others in docs/policy.md",
    )
    add("--no-agent-profile", action="store_true", help="don't add a known agent's profile")
    add("--workspace", metavar="DIR", type=_filled, help="the project's directory (default: the current one)")
    for spellings, value, _, _, text in _LIST_FLAGS:
        kind = int if value == "PORT" else str
        add(*spellings, dest=spellings[-1], metavar=value, type=kind, action="append", default=[], help=text)
    text = "allow an endpoint of a gateway route, ahead of its rules"
    add("--allow-endpoint", metavar="NAME:METHOD:PATH", type=_endpoint, action="append", default=[], help=text)
    add("--exact", action="store_true", help="broker every open: no glob is widened, and every denial is logged")
    add("--block-net", action="store_true", help="allow no connection at all")
    add("--env", metavar="NAME[=VALUE]", action="append", default=[], help="pass or set a variable")
    for flag, value, text in _SECRET_FLAGS:
        add(flag, metavar=value, action="append", default=[], help=text)
    for flag, verb in (("--allow-command", "allow"), ("--block-command", "deny")):
        text = f"{verb} a program, ahead of the rules"
        add(flag, metavar="NAME", type=program_name, action="append", default=[], help=text)
    text = "allow exactly this program and these arguments, ahead of the rules"
    add("--allow-command-line", metavar="LINE", action="append", default=[], help=text)
    text = "root only: whom to run as (default: who ran sudo, else the workspace's owner)"
    add("--user", metavar="USER", type=_filled, help=text)
    add("--signing", choices=("enforce", "warn", "off"), help="whether policy files must be signed (default: off)")
    add("--trust-store", metavar="DIR", type=_filled, help="the folder of keys that may sign them")
    add_without_option(parser)
    add("--audit", metavar="FILE", type=_filled, help="run: append events there as well as to the run's own log")
    add("--fail-on-deny", action="store_true", help="run: exit 3 if CMD succeeds but something was denied")
    add("--print-policy", action="store_true", help="print the merged policy and stop")
    add("--quiet", action="store_true", help="print no notices")


def _mistake(message: str) -> Exception:
    from argparse import ArgumentTypeError

    return ArgumentTypeError(message)


def _filled(value: str) -> str:
    """An unset shell variable must not count as having chosen the default."""
    if not value:
        raise _mistake("the value is empty")
    return value


def program_name(name: str) -> str:
    if "/" not in name and (" " in name or "," in name):
        raise _mistake(f"'{name}' is not one program's name; repeat the flag for more, or write a rule with argv_regex")
    return name


def _endpoint(text: str) -> list[str]:
    if len(parts := text.split(":", 2)) < 3 or not all(parts):
        raise _mistake(f"'{text}' is not NAME:METHOD:PATH, such as openai:POST:/v1/responses")
    return parts


def add_without_option(parser: "ArgumentParser | FastParser") -> None:
    choices = (*LAYERS, "bpf")
    text = f"act as if the host lacked a layer: {', '.join(choices)}"
    parser.add_argument("--without", metavar="LAYER", choices=choices, action="append", default=[], help=text)


def layers_without(options: "Namespace") -> list[str]:
    return [layer for name in options.without for layer in ((BPF_LSM, BPF_CGROUP) if name == "bpf" else (name,))]


def selection(options: "Namespace", command: str) -> Selection:
    policy = options.policy if options.policy is not None else os.environ.get("ENFORCER_POLICY") or None
    flags = _as_policy(options)
    if any(getattr(options, flag[2:].replace("-", "_")) for flag, _, _ in _SECRET_FLAGS):
        from enforcer.features.secrets.flags import secret_tables

        flags["secret"] = secret_tables(options)
    return Selection(policy, tuple(options.profile), "" if options.no_agent_profile else command, flags)


def _as_policy(options: "Namespace") -> dict[str, Any]:
    """The flags, in the shape of a policy file."""
    data: dict[str, Any] = {}
    for spellings, _, section, key, _ in _LIST_FLAGS:
        flag = spellings[-1]
        for value in getattr(options, flag):
            data.setdefault(section, {}).setdefault(key, []).append(f"!{value}" if flag in _EXCEPTION_FLAGS else value)
    for name, method, path in options.allow_endpoint:
        route = data.setdefault("network", {}).setdefault("routes", {}).setdefault(name, {})
        route.setdefault("endpoint_rules", []).append({"method": method, "path": path})
    if options.exact:
        data.setdefault("filesystem", {})["mode"] = "exact"
    if options.block_net:
        data.setdefault("network", {})["block"] = True
    for name, assigned, value in (text.partition("=") for text in options.env):
        if assigned:
            data.setdefault("env", {}).setdefault("set", {})[name] = value
        else:
            data.setdefault("env", {}).setdefault("pass", []).append(name)
    for flag, action, names in (("block", "deny", options.block_command), ("allow", "allow", options.allow_command)):
        for name in dict.fromkeys(names):
            data.setdefault("rule", []).append(command_rule(flag, action, name))
    for line in dict.fromkeys(options.allow_command_line):
        import re

        rule = {"id": f"--allow-command-line {line}", "action": "allow", "exe_basename": line.partition(" ")[0]}
        data.setdefault("rule", []).append(rule | {"argv_regex": rf"^{re.escape(line)}\Z"})
    return data


def command_rule(flag: str, action: str, name: str) -> dict[str, str]:
    return {"id": f"--{flag}-command {name}", "action": action, "exe" if "/" in name else "exe_basename": name}

"""``enforcer why``."""

import argparse
import json
import os

from enforcer.api import explain_connect
from enforcer.api.load import Loaded, load_policy
from enforcer.console.options import add_policy_options, layers_without
from enforcer.console.parser import Parser
from enforcer.core.base import paths
from enforcer.core.base.text import printable
from enforcer.core.plan.build import Plan
from enforcer.core.plan.files.path_rules import EXECUTE
from enforcer.core.plan.host import LANDLOCK, SECCOMP_NOTIFY, USERNS
from enforcer.core.policy.exec.evaluator import ExecEvaluator
from enforcer.core.policy.exec.request import ExecRequest, Lineage, NoLineage, Program
from enforcer.core.policy.verdict import ALLOW, DEFAULT_RULE, DENY, REDIRECT, Verdict
from enforcer.core.sandbox.probe import host as probe_host
from enforcer.core.sandbox.scan.scan import plan_here
from enforcer.features.gateway import why as gateway_why

_QUESTIONS = (
    "exec -- CMD [ARG...] | read PATH | write PATH | connect HOST[:PORT] | endpoint NAME:METHOD:PATH | "
    "package ECOSYSTEM:NAME@VERSION | last [ID]"
)
_EXAMPLES = """\
  enforcer why read ~/.ssh/id_ed25519
  enforcer why --policy ./agent.toml exec -- git push
  enforcer why --profile connected --json connect example.com:443
  enforcer why --policy ./agent.toml connect --program git github.com:22
  enforcer why --session last exec --ancestry bash,node -- curl example.com
  enforcer why last

exit status: 0 for allow or redirect, 1 for deny or ask, 125 for a bad policy.
`why last` exits 1 if there are denials to explain."""


def _parse(arguments: list[str]) -> argparse.Namespace:
    summary = "Say what would happen on this host, without doing it; or explain a session's latest denials."
    parser = Parser("why", f"[options] [--json] {_QUESTIONS}", summary, _EXAMPLES)
    add_policy_options(parser)
    parser.add_argument("--json", action="store_true", help="print action, rule_id, reason and remedy as JSON")
    parser.add_argument("--program", metavar="NAME", help="connect: the program that would, by name or path")
    parser.add_argument("--ancestry", metavar="A,B", help="exec: the programs above it, outermost first")
    parser.add_argument("--registry", metavar="URL", help="package: where it would come from, if there are several")
    parser.add_argument("--session", metavar="ID", help="ask that session's policy")
    parser.add_argument(
        "question",
        choices=("exec", "read", "write", "connect", "endpoint", "package", "last"),
        help="the kind of action",
    )
    parser.add_argument("subject", nargs="*", help="the command, path, host or session")
    split = arguments.index("--") if "--" in arguments else len(arguments)
    options = parser.parse_intermixed_args(arguments[:split])
    options.subject = subject = options.subject + arguments[split + 1 :]
    if options.question == "last" and not subject:
        subject.append("last" if options.session is None else options.session)
    if not subject or not subject[0] or (len(subject) > 1 and options.question != "exec"):
        parser.error(f"expected {_QUESTIONS}")
    if options.program is not None and (options.question != "connect" or not options.program):
        parser.error("--program takes a name or a path, and goes with connect")
    if options.ancestry is not None and options.question != "exec":
        parser.error("--ancestry goes with exec")
    return options


def _load(options: argparse.Namespace) -> Loaded:
    if options.session is None:
        return load_policy(options, options.subject[0] if options.question == "exec" else "")
    from enforcer.api.sessions import store as sessions_store
    from enforcer.api.sessions.join import load_session
    from enforcer.cli.policy.show import notify_pending

    loaded, session = load_session(options)
    if not options.quiet:
        notify_pending(sessions_store.find(session))
    return loaded


def main(arguments: list[str]) -> int:
    options = _parse(arguments)
    subject = options.subject
    if options.question == "last":
        from enforcer.cli.why.last import explain

        return explain(subject[0], options.json)
    loaded = _load(options)
    if options.print_policy:
        return loaded.print_policy()
    host = probe_host.probed_host(layers_without(options), loaded.run_context.cache)
    path = _path(loaded, options.question, subject[0])
    plan = plan_here(loaded.policy, loaded.run_context, host, asked=paths.resolve(path) if path else "")
    loaded.notify(f"this host would refuse to run the policy: {refusal}" for refusal in plan.refusals)
    details: dict[str, str] = {}
    if options.question == "connect":
        verdict, details = explain_connect.answer(loaded, plan, subject[0], options.program or "")
    elif options.question == "endpoint":
        verdict = gateway_why.answer(plan, subject[0])
    elif options.question == "package":
        from enforcer.features.packages import why as packages_why

        verdict, details = packages_why.answer(loaded, subject[0], options.registry)
    elif options.question == "exec":
        verdict = _exec(loaded, plan, path, subject, _lineage(loaded, options.ancestry), details)
    else:
        verdict = _file(plan, options.question, path)
    if verdict.allowed and (plan.policy.files.trash or plan.policy.auto_checkpoints):
        from enforcer.features.recovery import why as recovery_why

        details |= recovery_why.details(plan, options.question, path, subject)
    if options.json:
        print(json.dumps(verdict._asdict() | details))
    else:
        print(printable(f"{verdict.action}: {verdict.reason} [{verdict.rule_id}]"))
        for key, value in details.items():
            print(printable(f"{key}: {value}"))
        if verdict.remedy:
            print(printable(f"to allow it: {verdict.remedy}"))
    return 0 if verdict.action in (ALLOW, REDIRECT) else 1


def _path(loaded: Loaded, question: str, subject: str) -> str:
    if question in ("connect", "endpoint", "package"):
        return ""
    if question == "exec" and "/" not in subject:
        return next(paths.on_search_path(subject, _search_path(loaded)), "")
    if subject == "~" or subject.startswith("~/"):
        subject = loaded.run_context.account.home + subject[1:]
    return os.path.join(loaded.run_context.cwd, subject)


def _search_path(loaded: Loaded) -> str:
    return loaded.policy.environment.apply(loaded.run_context.environment)[0].get("PATH", os.defpath)


def _lineage(loaded: Loaded, ancestry: str | None) -> Lineage:
    if ancestry is None:
        return NoLineage()
    from enforcer.cli.why.ancestry import FakeAncestry

    return FakeAncestry(ancestry, _search_path(loaded))


def _unless_off(plan: Plan, layer: str, verdict: Verdict) -> Verdict:
    """With require_enforced = false, a run goes ahead without the rules that it cannot enforce."""
    if verdict.allowed or plan.refusals or plan.host.has(layer):
        return verdict
    return Verdict(ALLOW, verdict.rule_id, f"{verdict.reason}, but that is not enforced: it {plan.host.lack(layer)}")


def _file(plan: Plan, access: str, path: str) -> Verdict:
    verdict = plan.rules.evaluate(access, paths.resolve(path), os.path.isdir(path))
    if plan.interception.everything:
        return verdict
    by_landlock = verdict.rule_id == DEFAULT_RULE and access != "write"  # read-only mounts stop writes too
    return _unless_off(plan, LANDLOCK if by_landlock else USERNS, verdict)


def _exec(loaded: Loaded, plan: Plan, path: str, argv: list[str], lineage: Lineage, details: dict[str, str]) -> Verdict:
    if os.path.isfile(path) and not probe_host.unsupported():
        verdict = _unless_off(plan, SECCOMP_NOTIFY, _exec_file(loaded, path, argv, lineage, details))
        return verdict if not verdict.allowed or (access := _file(plan, EXECUTE, path)).allowed else access
    # There is no file to look at, so the name is all there is to evaluate.
    names = (path or f"/usr/bin/{argv[0]}",)
    program = Program(names, names, names[0], [paths.base(names[0]), *argv[1:]])
    request = ExecRequest(program, (), loaded.run_context.cwd, loaded.run_context.account.uid, lineage, {names[0]: ""})
    verdict = _unless_off(
        plan, SECCOMP_NOTIFY, ExecEvaluator(plan.policy.rules, plan.policy.default_action).evaluate(request)
    )
    return verdict._replace(reason=f"{verdict.reason} (judged by its name alone)")


def _exec_file(loaded: Loaded, path: str, argv: list[str], lineage: Lineage, details: dict[str, str]) -> Verdict:
    from enforcer.core.supervisor.exec.decider import ExecDecider
    from enforcer.core.supervisor.intercept.path_lookup import Lookup
    from enforcer.core.supervisor.loop import finish
    from enforcer.features.redirects.why import explain

    lookup = Lookup(os.open("/", os.O_PATH), os.getpid(), loaded.run_context.cwd)
    decider = ExecDecider(loaded.policy, _search_path(loaded), loaded.run_context.account.uid)
    try:
        return finish(explain(decider, lookup, lookup.find(path), argv, lineage, details))
    except OSError as error:
        return Verdict(DENY, "<error>", f"the exec could not be judged: {error.strerror}")

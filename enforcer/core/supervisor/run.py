"""One run from end to end: open its log, plan, launch, supervise, and record the exit."""

import contextlib
import gc
import os
from collections.abc import Callable, Collection, Iterable

from enforcer import __version__
from enforcer.core.audit.writer import AuditLog
from enforcer.core.base import paths
from enforcer.core.base.errors import EnforcerError, RefusedError
from enforcer.core.plan.build import Plan
from enforcer.core.plan.host import BPF_CGROUP, BPF_LSM, LANDLOCK, USERNS, Host
from enforcer.core.plan.limits import by_cgroup
from enforcer.core.policy.load.selection import agent_of, agents_in
from enforcer.core.policy.model import Policy
from enforcer.core.policy.redaction import Redactor
from enforcer.core.policy.verdict import DENY
from enforcer.core.sandbox.command import COMMAND, FORWARDED
from enforcer.core.sandbox.launch import Launch, Sandbox
from enforcer.core.sandbox.probe import host as probe_host
from enforcer.core.sandbox.probe.errors import MissingLayerError
from enforcer.core.sandbox.run_context import RunContext
from enforcer.core.sandbox.scan.scan import plan_here
from enforcer.core.startup.light import TYPE_CHECKING, signal
from enforcer.core.supervisor.control.run_record import LOG, RunRecord
from enforcer.core.supervisor.control.stored_policy import snapshot
from enforcer.core.supervisor.invocation import invocation, with_temporary

if TYPE_CHECKING:
    from enforcer.core.ebpf.cgroup_rules import CgroupRules
    from enforcer.core.ebpf.engine import Engine
    from enforcer.core.supervisor.hooks import RunHook
    from enforcer.features.learning.record.recorder import Recorder

Notify = Callable[[Iterable[str]], None]


class Run:
    def __init__(
        self,
        policy: Policy,
        run_context: RunContext,
        argv: list[str],
        audit: str | None,
        notify: Notify,
        joining: str = "",
    ) -> None:
        """``joining`` is the id of an earlier session to add this run to."""
        self.on_launch: Callable[[int], None] = lambda command: None  # given a pidfd, just before the command starts
        self._policy = policy
        self._run_context = run_context
        self.recorder: Recorder | None = None
        self.run_hooks: list[RunHook] = []
        self._mode = {"mode": policy.permissive.mode} if policy.permissive else {}
        self._notify = notify
        self._command, self._withheld, self._guide, self._policy_hash = invocation(policy, run_context, argv)
        if policy.approval_totp:
            from enforcer.features.approvals import totp

            totp.require(run_context.places.state)
        self._copies = [_checked_log(os.path.join(run_context.cwd, audit), run_context)] if audit is not None else []
        self.redactor = redactor = Redactor({**os.environ, **policy.environment.fixed})
        self._agents = None
        if agent_of(argv[0]) or agents_in(policy.sources):
            from enforcer.features.agents.supervisor import AgentRuns

            self._agents = AgentRuns(run_context, notify)
        self._secrets = None
        if policy.secrets:
            from enforcer.features.secrets.supervisor import RunSecrets

            self._secrets = RunSecrets(policy, run_context, self._command, redactor)
            self._withheld = [name for name in self._withheld if name not in self._secrets.names]
        stored = "" if joining else snapshot(policy, run_context.context.variables, run_context.account.uid, redactor)
        command = " ".join(redactor.argv(argv))[:1000]
        facts = {"command": command, "workspace": run_context.context.workspace, "user": run_context.account.name}
        self.entry = RunRecord(run_context.places.state, joining, facts | self._mode, stored)
        self._log_path = f"{self.entry.path}/{LOG}"
        try:
            self._log = AuditLog(self.entry.session, [self._log_path, *self._copies], redactor, policy.log_cap)
        except EnforcerError as error:
            self.entry.close(error.status)
            raise
        self._log.notify = notify
        if policy.sinks:
            from enforcer.features.audit_sinks.sender import Sinks

            self._log.sinks = Sinks(policy.sinks, self.entry.session)

    @property
    def denied(self) -> int:
        return self._log.summary.counts[DENY] + (self.recorder.would_deny if self.recorder else 0)

    def summary(self) -> list[str]:
        return self._log.summary.lines(self._log_path)

    def run(self, without: Collection[str]) -> int:
        status, dropped = EnforcerError.status, 0
        try:
            with contextlib.ExitStack() as held:
                plan, sandbox, run = self._launch(without, held)
                try:
                    supervise = self._prepare(plan, sandbox, run)
                except BaseException:
                    sandbox.init.end()
                    raise
                gc.freeze()
                gc.enable()
                try:
                    status = supervise()
                finally:
                    dropped = run.dropped if run else 0
        except EnforcerError as error:
            status = error.status
            raise
        finally:
            if self._agents:
                self._agents.end()
            self.entry.close(status)
            ending = {"status": status, "verdicts": self._log.summary.counts, "dropped": dropped}
            if self._log.sinks:
                self._log.sinks.finish(self._log, ending)
            else:
                self._log.event("exit", ending)
        return status

    def _prepare(self, plan: Plan, sandbox: Sandbox, run: "CgroupRules | None") -> Callable[[], int]:
        """Returns what lets the command go, and waits for its status."""
        from enforcer.core.supervisor.supervisor import Supervisor
        from enforcer.core.supervisor.wiring import Wiring

        self._announce(plan)
        for run_hook in self.run_hooks:
            run_hook.before(plan, self._log)
        offers = self._secrets.offers if self._secrets else None
        links = Wiring(plan, self._command, sandbox, self._run_context, self._log, run, offers)
        supervisor = Supervisor(links)
        self.recorder = links.recorder
        links.open_control(self.entry, supervisor.wind_down, self._notify)
        if self._agents:
            links.loop.every(self._agents.watch_seconds, self._agents.watch)
        self.on_launch(sandbox.fds(COMMAND)[0])
        if not self.run_hooks:
            return supervisor.run
        from enforcer.core.supervisor.hooks import RunHandle, with_hooks

        return lambda: with_hooks(
            supervisor.run, self.run_hooks, RunHandle(links.loop, sandbox.init, links.created_files)
        )

    def _launch(
        self, without: Collection[str], held: contextlib.ExitStack
    ) -> "tuple[Plan, Sandbox, CgroupRules | None]":
        """Plan for the layers hoped for; when one turns out to be missing, plan again without it."""
        program = os.path.join(self._command.cwd, self._command.program)
        signal.signal(signal.SIGCHLD, signal.SIG_DFL)  # if the caller ignores it, there would be no status to collect
        host, engine = probe_host.with_ebpf(probe_host.assumed_host(without), without, self._run_context.cache)
        host = probe_host.for_policy(host, self._policy, self._run_context.account.uid)
        while True:
            plan = plan_here(
                self._policy, self._run_context, host, program, filter(os.path.isfile, self._copies), guide=self._guide
            )
            if plan.refusals:
                raise RefusedError("; ".join(plan.refusals) + _nested(host, self._run_context))
            if self._agents:
                self._agents.prepare(plan, self._command)
            signal.pthread_sigmask(signal.SIG_BLOCK, FORWARDED)
            run, cgroup = _make_cgroup(plan, engine, held)
            command = self._secrets.equip(self._command, plan.scan.secret_socket) if self._secrets else self._command
            try:
                launch = Launch(plan, with_temporary(command, plan.scan.temporary), self._run_context, cgroup)
                __import__("enforcer.core.supervisor.supervisor")  # while init works
                return plan, launch.built(), run
            except MissingLayerError as missing:
                held.close()
                host = host.without(missing.layer, missing.detail)

    def _announce(self, plan: Plan) -> None:
        fields: dict[str, object] = {
            "layers": plan.layers,
            "hostname": os.uname().nodename,
            "user": self._run_context.account.name,
            "policy_hash": self._policy_hash,
            "command": self._log.redactor.argv(self._command.argv),
            "workspace": self._run_context.context.workspace,
            "version": __version__,
        }
        fields |= self._policy.governance.fields if self._policy.governance else {}
        self._log.event("sandbox_config", fields | self._mode)
        self._notify(plan.notices)
        if self._secrets:
            self._secrets.announce(self._log)
        if self._withheld:
            self._notify([f"variables withheld (--env NAME passes one): {', '.join(self._withheld)}"])


def _nested(host: Host, run_context: RunContext) -> str:
    """Inside another sandbox every layer is missing, and that is the cause to name."""
    if host.has(USERNS) or host.has(LANDLOCK):
        return ""
    from enforcer.core.sandbox.probe.layers import try_gate

    return f"; {failure}" if (failure := try_gate(run_context.cache)) else ""


def _make_cgroup(
    plan: Plan, engine: "Engine | None", held: contextlib.ExitStack
) -> "tuple[CgroupRules | None, int | None]":
    """The run as eBPF knows it, and the cgroup that it is to be born in, as far as it needs either."""
    run = engine.register() if engine and not {BPF_LSM, BPF_CGROUP}.isdisjoint(plan.layers) else None
    if run:
        held.callback(run.close)
    if not by_cgroup(plan.policy.limits, plan.host):
        return run, run.cgroup_fd if run else None
    from enforcer.core.sandbox.setup.cgroup import LimitGroup, limit_group

    group = run or held.enter_context(contextlib.closing(LimitGroup()))
    limit_group(group.cgroup_path, plan)
    return run, group.cgroup_fd


def _checked_log(path: str, run_context: RunContext) -> str:
    for link in paths.trace(path).links:
        if paths.within(link, run_context.context.workspace):
            raise EnforcerError(f"--audit: {link} is a symlink that an earlier run could have planted; name its target")
    return path

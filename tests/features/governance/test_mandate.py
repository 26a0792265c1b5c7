"""No policy gets past a mandate: whatever the narrowed policy allows, each of the two allows alone."""

import random

import pytest

from enforcer.core.base.errors import PolicyError
from enforcer.core.policy.context import Context
from enforcer.core.policy.exec.evaluator import ExecEvaluator
from enforcer.core.policy.exec.request import ExecRequest, NoLineage, Program
from enforcer.core.policy.files.rules import GRANT_KEYS, MODES, READ, RESTRICTION_KEYS, SOCKETS, UNSTATED, WRITE, Files
from enforcer.core.policy.match.globs import Pattern
from enforcer.core.policy.match.globset import GlobSet
from enforcer.core.policy.model import AUDIT_ONLY, LEARN
from enforcer.core.policy.network.ask_evaluator import evaluator_for, if_approved
from enforcer.core.policy.network.mandate_evaluator import plain_evaluator
from enforcer.core.policy.network.rules import Client
from enforcer.core.policy.network.section import Network
from enforcer.core.policy.table import Source
from enforcer.core.sections.merge import intersect, merge
from enforcer.core.sections.section import Intersection
from enforcer.features.approvals.section import approvals_of
from enforcer.features.gateway.dlp.section import dlp_of
from enforcer.features.gateway.section.endpoints import evaluate_endpoint
from enforcer.features.learning.record.permissive import make_permissive
from enforcer.registry import FEATURES

OUTSIDE = {"A_ONE": "first-value", "A_TWO": "second-value", "B_TOKEN": "third-value"}
CONTEXT = Context({**OUTSIDE, "HOME": "/h", "WORKSPACE": "/h/w", "SANDBOX_CACHE": "/h/cache"}, str, features=FEATURES)
BOOTSTRAP = [(Pattern("/b/a", "/b/a", "/b/a", ("**",)), (READ,))]
PATHS = [f"/{a}{b}{c}" for a in "ab" for b in ("", "/a", "/b") for c in ("", "/a", "/b.x", "/a/b.x", "/b/a/a")]
GLOBS = [
    "/",
    "/a",
    "/b",
    "/a/a",
    "/a/b",
    "/b/a",
    "/a/*",
    "/*/a/**",
    "/a/**/*.x",
    "/**/a",
    "/a/a/b.x",
    "/b/?/a",
    "/a/a/a",
]
PROGRAMS = ["git", "curl", "make"]
HOSTS = ["a.test", "x.a.test", "b.test", "10.0.0.1", "8.8.8.8", "localhost"]
PATTERNS = ["*", "*:443", "*.a.test", "a.test", "a.test:80", "b.test", "10.0.0.1", "localhost:80"]
RANGES = ["10.0.0.0/8", "8.8.8.8/32", "0.0.0.0/0"]
CLIENTS = [Client(1, (f"/bin/{name}",), (name,), (name,)) for name in PROGRAMS[:2]]
ENDPOINTS = [(method, path) for method in ("GET", "POST") for path in (("v1",), ("v1", "x"), ("admin",))]
ACTIONS = ["allow", "deny", "ask"]
ROUNDS = 60
STRICTNESS = ["allow", "ask", "redirect", "deny"]


class Author(random.Random):
    """Writes policies from a few names, so that two of them overlap in every way."""

    def some(self, items, most=3):
        return self.sample(list(items), self.randint(1, min(most, len(items))))

    def table(self, chance=0.45, **keys):
        return {key: value for key, value in keys.items() if self.random() < chance}

    def flag(self):
        return self.random() < 0.5

    def policy(self, mandate):
        base = Source("base", "\n", {"meta": {"default_action": "allow"}})
        sources = [Source(f"s{rank}", "\n", self.source(mandate), rank) for rank in self.some([1, 2, 3], 2)]
        return merge([base, *sorted(sources, key=lambda source: source.rank)], CONTEXT)

    def source(self, mandate):
        limits = {key: self.some([*GLOBS[1:], *(f"!{glob}" for glob in GLOBS)]) for key in RESTRICTION_KEYS}
        switches = ("private_tmp", "no_bootstrap_reads", "require_enforced", "hide_metadata")
        files = {key: self.some(GLOBS) for key in (*GRANT_KEYS, SOCKETS)} | {key: self.flag() for key in switches}
        return self.table(
            0.7,
            meta=self.table(
                default_action=self.choice(ACTIONS),
                require_race_free=self.flag(),
                approval_totp=self.flag(),
                only_existing_programs=self.flag(),
            ),
            rule=[self.rule(str(number)) for number in range(self.randint(1, 3))],
            filesystem=self.table(**files, **limits, mode=self.choice(MODES)),
            network=self.network(mandate),
            syscalls=self.table(deny=self.some(["ptrace", "splice"]), allow=self.some(["ptrace", "splice", "perf"])),
            env=self.table(
                drop=self.some(["A_*", "A_ONE", "<secret-looking>"]),
                set={self.choice(["A_ONE", "COPY"]): self.choice(["plain", "${B_TOKEN}"])},
                **{"pass": self.some(["*", *OUTSIDE])},
            ),
            limits=self.table(pids=self.randint(1, 9), timeout=self.randint(1, 9)),
            dlp=self.table(mode=self.choice(["audit", "redact", "block"]), patterns=self.some(["email", "phone"])),
        )

    def rule(self, name):
        action = self.choice([*ACTIONS, "redirect"])
        target = {"redirect_to": {"command": "/bin/make"}} if action == "redirect" else {}
        keys = self.table(0.7, exe_basename=self.some(PROGRAMS, 2), argv_contains="push")
        return {"id": name, "action": action, **keys, **target}

    def network(self, mandate):
        def rule(name):
            keys = self.table(hosts=self.some(PATTERNS), cidrs=self.some(RANGES), program="git", ports=[443])
            return {"id": name, "action": self.choice(ACTIONS), **keys}

        endpoints = [
            {"method": self.choice(["GET", "*"]), "path": path, "action": self.choice(["allow", "deny"])}
            for path in self.some(["/v1/**", "/v1/x", "/**"])
        ]
        route = {"upstream": self.choice(["https://a.test", "https://b.test"])}
        route |= self.table(endpoint_rules=endpoints, allow_direct=self.flag(), intercept=self.flag())
        lists = {key: self.some(PATTERNS) for key in ("allowed_hosts", "denied_hosts", "private_hosts")}
        return self.table(
            **lists,
            allowed_cidrs=self.some(RANGES),
            allowed_local_ports=self.some([80, 443]),
            published_ports=self.some([3000, 4000]),
            kernel_pin=self.flag(),
            default_action=self.choice(["deny", "ask"]),
            rule=[rule("x"), rule("y")],
            routes={self.choice(["one", "two"]): route},
        ) | self.table(
            0.08,
            block=self.flag(),
            upstream_proxy=self.choice(["http://b.test:80", "http://proxy.test:80"]),
            connect_redirect=[{"name": "r", "match": "a.test", "redirect_to": f"10.0.0.{1 + mandate}:80"}],
        )


def opens(files: Files):
    """The set of (access, path) that the rules allow."""
    found = set()
    limits = [GlobSet(files.patterns[key]) for key in RESTRICTION_KEYS]
    for access in (READ, WRITE):
        grants = [each for key, given in GRANT_KEYS.items() if access in given for each in files.patterns[key]]
        granted = GlobSet(grants + [each for each, given in BOOTSTRAP if files.bootstrap_reads and access in given])
        for path in PATHS:
            hidden, protected, noexec = (each.match(path) for each in limits)
            if (granted.match(path) or not files.confined) and not hidden and not (access == WRITE and protected):
                found |= {(access, path), *[("execute", path)] * (access == READ and not noexec)}
    sockets = GlobSet(files.patterns[SOCKETS])
    return found | {("connect", path) for path in PATHS if sockets.match(path)}


def check_files(both, own, mandate):
    allowed = opens(own) & opens(mandate)
    assert opens(both) <= allowed
    grants = (each for files in (own, mandate) for key in (*GRANT_KEYS, SOCKETS) for each in files.patterns[key])
    if sum(not each.plain for each in grants) < 2:  # then nothing is lost either
        assert opens(both) == allowed
    for key in ("private_tmp", "require_enforced", "hide_metadata", "confined"):
        assert getattr(both, key) >= getattr(mandate, key)
    strictness = ["static", "auto", UNSTATED, "exact"].index
    assert strictness(both.mode) >= strictness(mandate.mode) * mandate.confined


def check_execs(both, own, mandate):
    judges = [ExecEvaluator(policy.rules, policy.default_action) for policy in (both, own, mandate)]
    for name in PROGRAMS:
        for argv in ([name], [name, "push"]):
            program = Program((f"/bin/{name}",), (f"/bin/{name}",), f"/bin/{name}", argv)
            verdict, mine, mandates = (
                evaluator.evaluate(ExecRequest(program, (), "/", 1, NoLineage(), {})) for evaluator in judges
            )
            assert verdict.action == max(mine.action, mandates.action, key=STRICTNESS.index)
            if mandates.action != "allow":  # the command itself is excused from <default>
                assert verdict.rule_id != "<default>"
            if mandates.action == "deny":
                assert verdict.rule_id.startswith("mandate:") and not verdict.remedy


def reaches(network: Network):
    """What can be dialled, and what can be asked of each upstream through the gateway."""
    evaluator, found = evaluator_for(network), set()
    for client in CLIENTS:
        for host, port in ((host, port) for host in HOSTS for port in (80, 443)):
            if evaluator.connect(host, port, client).allowed and not evaluator.intercepts(host, port):
                found |= {(client, host, port), *((client, host, port, each) for each in ENDPOINTS)}
                found |= {
                    (client, host, port, ip) for ip in HOSTS[3:5] if not evaluator.resolved(host, port, ip, client)
                }
                found |= {
                    (client, host, port, "as", name)
                    for name in HOSTS[:3]
                    if not evaluator.claimed(host, port, name, client)
                }
        for route in (route for route in network.routes if evaluator.for_route(route, client).allowed):
            asked = (each for each in ENDPOINTS if evaluate_endpoint(route.name, route.rules, *each).allowed)
            found |= {(client, route.upstream.host, route.upstream.port, each) for each in asked}
    return found


def check_network(both, own, mandate):
    if mandate is None:
        assert both == own
        return
    found = reaches(both)
    assert found <= reaches(mandate) and reaches(if_approved(both)) <= reaches(if_approved(mandate))
    if own and not mandate.routes:
        assert found <= reaches(own) and (own.routes or found == reaches(own) & reaches(mandate))
    assert both.kernel_pin >= mandate.kernel_pin and both.block >= mandate.block
    assert set(both.published_ports) <= set(mandate.published_ports) and both.redirects == mandate.redirects
    proxy = both.upstream and both.upstream.endpoint("a.test", 443, plain=False)
    if mandate.upstream:
        assert proxy == mandate.upstream.tunnels
    elif proxy:
        assert plain_evaluator(mandate).connect(proxy.host, proxy.port).allowed


def check_the_rest(both, own, mandate):
    inside, withheld = both.environment.apply(OUTSIDE)[0], mandate.environment.apply(OUTSIDE)[1]
    pinned = mandate.environment.fixed
    assert inside.keys().isdisjoint(withheld) and inside.items() >= pinned.items()
    assert {OUTSIDE[name] for name in withheld}.isdisjoint(inside[name] for name in inside.keys() - pinned.keys())
    assert both.denied_syscalls >= own.denied_syscalls | mandate.denied_syscalls
    assert all(0 < limit <= most for limit, most in zip(both.limits, mandate.limits, strict=True) if most)
    assert approvals_of(both).totp >= approvals_of(mandate).totp
    assert both.require_race_free >= mandate.require_race_free
    assert both.only_existing_programs >= mandate.only_existing_programs
    if dlp_of(mandate):
        order = ["audit", "redact", "block"].index
        assert set(dlp_of(both).patterns) >= set(dlp_of(mandate).patterns) and order(dlp_of(both).mode) >= order(
            dlp_of(mandate).mode
        )


@pytest.mark.parametrize("seed", range(4))
def test_no_policy_gets_past_the_mandate(seed):
    author, met = Author(seed), 0
    for _ in range(ROUNDS):
        own, mandate = author.policy(mandate=False), author.policy(mandate=True)
        if mode := author.choice([LEARN, AUDIT_ONLY, *[""] * 6]):
            own = make_permissive(own, mode, CONTEXT, [80, 443], private_tmp=False)
        try:
            both = intersect(Intersection(own, mandate, CONTEXT, OUTSIDE, BOOTSTRAP, []))
        except PolicyError as error:
            assert "redirect" in str(error) or "route" in str(error)
            continue
        met += 1
        check_files(both.files, own.files, mandate.files)
        check_execs(both, own, mandate)
        check_network(both.network, own.network, mandate.network)
        check_the_rest(both, own, mandate)
    assert met > ROUNDS * 0.8

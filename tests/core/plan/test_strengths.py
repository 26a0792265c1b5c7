"""What a plan claims, and when it refuses, on hosts with fewer layers or an older Landlock."""

import pytest

from enforcer.core.plan.host import LANDLOCK, NFTABLES, SECCOMP_NOTIFY, USERNS
from enforcer.core.plan.strength import ADVISORY, BROKER, KERNEL, OFF
from tests.harness.plans import CONFINED, OPEN, host, plan

NO_NETWORK = "\n[network]\nblock = true\n"
RULE = '\n[[rule]]\nid = "no-curl"\naction = "deny"\nexe_basename = "curl"\n'
LIMIT = '[filesystem]\ndeny_globs = "key"\n'
WILDCARD = '[filesystem]\nread_globs = "src/**/*.py"\n'
AUTO, EXACT = 'mode = "auto"\n', 'mode = "exact"\n'


def entries(made):
    return {entry.rule: entry for entry in made.entries}


@pytest.mark.parametrize("text", [CONFINED, LIMIT, WILDCARD])
def test_file_rules_are_exact_and_logged_by_default(text):
    made = plan(text)
    assert made.interception.everything and made.interception._replace(listings=True) == plan(text + EXACT).interception
    assert not any(entry.silent for entry in made.entries if "_globs" in entry.rule or entry.rule == "filesystem")
    assert not plan(text + AUTO).interception.everything


def test_with_no_file_rule_nothing_is_brokered_unless_the_mode_is_stated():
    assert not plan(OPEN).interception.writes
    assert plan(OPEN + "[filesystem]\n" + EXACT).interception.everything


@pytest.mark.parametrize(
    ("text", "without"), [(CONFINED, [SECCOMP_NOTIFY]), ("[meta]\nrequire_race_free = true\n" + WILDCARD, [])]
)
def test_the_default_yields_to_auto_where_exact_is_refused(text, without):
    default, auto, exact = (plan(text + mode, host(*without)) for mode in ("", AUTO, EXACT))
    assert exact.refusals and not default.refusals
    assert (default.entries, default.notices) == (auto.entries, auto.notices)


def test_a_full_host_enforces_everything():
    made = plan(CONFINED + AUTO + 'deny_globs = "key"' + NO_NETWORK + RULE)
    assert not made.refusals
    assert set(made.layers) == {LANDLOCK, USERNS, NFTABLES, SECCOMP_NOTIFY}
    assert {entry.strength for entry in made.entries if not entry.rule.startswith("rule:")} == {KERNEL}
    assert entries(made)["rule:no-curl"].strength == ADVISORY
    assert entries(made)["deny_globs:key"].silent


@pytest.mark.parametrize(
    ("abi", "sockets", "abstract"),
    [(0, BROKER, BROKER), (5, BROKER, BROKER), (6, BROKER, KERNEL), (8, BROKER, KERNEL), (9, KERNEL, KERNEL)],
)
def test_host_sockets_by_landlock_abi(abi, sockets, abstract):
    made = plan(OPEN, host(abi=abi))
    assert entries(made)["host sockets"].strength == sockets
    assert entries(made)["host abstract sockets"].strength == abstract
    assert not made.refusals
    assert bool(plan(OPEN, host(SECCOMP_NOTIFY, abi=abi)).refusals) == (abi < 6)
    assert not plan(OPEN + NO_NETWORK, host(abi=abi)).refusals  # abstract sockets belong to a network namespace


def test_the_first_abi_admits_that_it_cannot_move_files():
    assert "EXDEV" in entries(plan(CONFINED + AUTO, host(abi=1)))["filesystem"].note
    assert "EXDEV" not in entries(plan(CONFINED + AUTO, host(abi=2)))["filesystem"].note


@pytest.mark.parametrize(
    ("text", "layer", "rule"),
    [(CONFINED, LANDLOCK, "filesystem"), (RULE, SECCOMP_NOTIFY, "rule:no-curl"), (LIMIT, USERNS, "deny_globs:key")],
)
def test_a_rule_without_its_layer_stops_the_run(text, layer, rule):
    made = plan(text.replace("[filesystem]", '[filesystem]\nmode = "static"') + NO_NETWORK, host(layer))
    assert entries(made)[rule].strength == OFF
    assert layer not in made.layers
    assert any(f"needs {layer}" in refusal for refusal in made.refusals)


@pytest.mark.parametrize(("text", "layer"), [(LIMIT, LANDLOCK), (CONFINED, SECCOMP_NOTIFY), (CONFINED, NFTABLES)])
def test_a_layer_that_no_rule_needs_may_be_missing(text, layer):
    assert not plan(text + NO_NETWORK, host(layer)).refusals


def test_require_enforced_false_turns_a_refusal_into_a_notice():
    made = plan(CONFINED + 'require_enforced = false\nmode = "static"' + NO_NETWORK, host(LANDLOCK))
    assert not made.refusals
    assert any(notice.startswith("NOT ENFORCED: filesystem") for notice in made.notices)


@pytest.mark.parametrize(("rules", "abi", "named"), [("", 9, []), (RULE, 9, ["no-curl"]), ("", 8, [])])
def test_require_race_free_refuses_what_is_advisory(rules, abi, named):
    refusals = plan("[meta]\nrequire_race_free = true\n" + CONFINED + rules, host(abi=abi)).refusals
    assert all(name in refusal for name, refusal in zip(named, refusals, strict=True))


def test_a_widened_grant_is_marked():
    made = plan(WILDCARD + AUTO)
    assert entries(made)["read_globs:src/**/*.py"].note == "widened to /h/w/src"
    assert any("widened to all of /h/w/src" in notice for notice in made.notices)


@pytest.mark.parametrize(("abi", "strength"), [(5, ADVISORY), (6, KERNEL)])
def test_without_namespaces_signals_and_clean_up_rest_on_landlocks_scopes(abi, strength):
    made = plan(CONFINED + NO_NETWORK, host(USERNS, abi=abi))
    assert not made.refusals
    assert {entries(made)[rule].strength for rule in ("signals to the host", "no process outlives the run")} == {
        strength
    }
    assert {entries(made)[rule].strength for rule in ("filesystem", "network", "host sockets")} == {BROKER}


@pytest.mark.parametrize(
    ("text", "without", "abi", "strength"),
    [(OPEN, [], 8, ADVISORY), (OPEN, [USERNS], 8, KERNEL), (OPEN, [], 5, KERNEL), (OPEN + NO_NETWORK, [], 5, ADVISORY)],
)
def test_datagram_sockets_are_denied_where_neither_masks_nor_scopes_close_the_hosts(text, without, abi, strength):
    made = plan(text, host(*without, abi=abi))
    assert entries(made)["host datagram sockets"].strength == strength
    assert ("UNIX_DATAGRAMS" in made.interception.denials()) == (strength == KERNEL)

"""A policy file keeps the defaults, unless it says `extends = []`."""

import pytest

from enforcer.api.render import render
from enforcer.core.policy.files.rules import GRANT_KEYS, HIDE, PROTECT
from enforcer.core.policy.load.defaults import profiles_in
from enforcer.core.policy.match.globset import GlobSet
from enforcer.core.policy.network.evaluator import NetworkEvaluator
from enforcer.core.policy.table import Source
from enforcer.core.policy.verdict import BY_DEFAULTS, DEFAULT_RULE, DENY, Verdict
from enforcer.features.governance.signing.reload import reload_sources
from enforcer.features.learning.record.permissive import make_permissive
from enforcer.features.live_policy.patch import patched
from tests.api.test_render import meaning

NOTHING = "[meta]\nextends = []\n"
HOSTS = "[network]\nallowed_hosts = ['x.example']\n"
GRANTS = "[filesystem]\nallow_globs = ['out']\n"
RULES = "[[rule]]\nid = 'ls'\naction = 'allow'\nexe_basename = 'ls'\n"
DENY_LIST = "[network]\ndenied_hosts = ['bad.example']\n"
FEEDS = "[threat_feeds]\nlocal_lists = ['/list.txt']\n"
ADD_ON = "[meta]\nextends = ['hardened', 'python']\n"
FIRST_FILES = {
    "empty": "",
    "hosts": HOSTS,
    "grants": GRANTS,
    "rules": RULES,
    "deny-list": DENY_LIST,
    "feeds": FEEDS,
    "add-on": ADD_ON,
    "denials": "[filesystem]\ndeny_globs = ['x']\n",
    "switch": "[filesystem]\nprivate_tmp = false\n",
    "variables": "[env]\ndrop = ['X']\n",
    "sandboxes": "[[sandbox]]\ncommand_regex = 'x'\naction = 'deny'\n",
}
first_files = pytest.mark.parametrize("text", FIRST_FILES.values(), ids=FIRST_FILES)


@pytest.fixture(autouse=True)
def as_written(shelf):
    shelf.keeps_defaults = True


def grants(policy):
    return {(key, pattern.prefix) for key in GRANT_KEYS for pattern in policy.files.patterns[key]}


def connect(policy, host):
    return NetworkEvaluator(policy.network).connect(host, 443)


def protections(policy):
    hidden, protected = (GlobSet(policy.files.patterns[key]) for key in (HIDE, PROTECT))
    return [
        *(bool(hidden.match(path)) for path in ("/h/.ssh/id_ed25519", "/h/w/.env")),
        *(bool(protected.match(path)) for path in ("/h/.bashrc", "/h/w/.git/hooks/pre-commit")),
        policy.environment.drops("AWS_SECRET_ACCESS_KEY", "dummy"),
        bool(policy.network) and not connect(policy, "other.example").allowed,
    ]


@first_files
def test_a_first_file_keeps_every_protection(shelf, text):
    assert all(protections(shelf.load(text)))


def test_the_defaults_have_every_pattern_of_the_default_profile(shelf):
    for key in (HIDE, PROTECT):
        assert set(shelf.load(GRANTS).files.patterns[key]) >= set(shelf.load().files.patterns[key])


@pytest.mark.parametrize("extends", ["[]", "['./bare.toml']", "['hardened', './bare.toml']", "['nothing', 'hardened']"])
def test_starting_from_nothing(shelf, extends):
    shelf.write("bare.toml", NOTHING)
    policy = shelf.load(f"[meta]\nextends = {extends}\n{RULES}")
    assert not any(protections(policy)) and not policy.files.confined


@pytest.mark.parametrize("text", [DENY_LIST, FEEDS])
def test_a_deny_list_opens_the_other_hosts_only_from_nothing(shelf, text):
    assert connect(shelf.load(NOTHING + text), "other.example").allowed
    assert shelf.load(text).network.user_written  # so a notice says that no host is allowed


def test_a_file_without_grants_gets_the_default_ones_and_flags_add_to_them(shelf):
    assert grants(shelf.load(HOSTS)) == grants(shelf.load())
    assert shelf.load(HOSTS).environment == shelf.load().environment
    flags = {"filesystem": {"read_globs": ["/notes"]}}
    assert grants(shelf.load(HOSTS, **flags)) == grants(shelf.load(**flags))
    assert grants(shelf.load(ADD_ON)) == grants(shelf.load(profiles=["python"]))


@pytest.mark.parametrize("text", [GRANTS, "[filesystem]\nread_globs = []", "[filesystem]\nno_bootstrap_reads = true"])
def test_own_grants_are_never_widened(shelf, text):
    shelf.write("base.toml", text)
    for policy in (shelf.load(text), shelf.load("[meta]\nextends = './base.toml'")):
        assert grants(policy) == grants(shelf.load(NOTHING + text))
        assert policy.files.confined and not policy.files.private_tmp and not policy.environment.fixed


def test_an_allow_list_stays_one(shelf):
    assert shelf.load(RULES).default_action == shelf.load(RULES, command="claude").default_action == "deny"
    assert shelf.load(HOSTS).default_action == "allow"


def test_a_base_profile_takes_the_place_of_the_defaults(shelf):
    strict = grants(shelf.load(profiles=["strict"]))
    assert grants(shelf.load(HOSTS, profiles=["strict"])) == strict
    assert grants(shelf.load("[meta]\nextends = 'strict'")) == strict


def test_an_exception_lifts_a_default(shelf):
    policy = shelf.load("[filesystem]\ndeny_globs = ['!.env']\n[env]\npass = ['AWS_SECRET_ACCESS_KEY']")
    assert protections(policy) == [True, False, True, True, False, True]


@pytest.mark.parametrize("text", [HOSTS, GRANTS, NOTHING + HOSTS, "[meta]\nextends = ['balanced', 'claude']"])
def test_the_agents_profile_applies_once_with_any_policy(shelf, text):
    policy = shelf.load(text, command="/bin/claude")
    assert profiles_in(policy.sources).count("claude") == 1
    assert connect(policy, "api.anthropic.com").allowed and not connect(policy, "other.example").allowed


@pytest.mark.parametrize("text", [RULES, DENY_LIST, FEEDS])
def test_the_agents_profile_closes_nothing_that_was_open(shelf, text):
    policy = shelf.load(NOTHING + text, command="claude")
    assert ("allow_globs", "/") in grants(policy) and connect(policy, "other.example").allowed
    assert ("allow_globs", "/") not in grants(shelf.load(NOTHING + GRANTS + text, command="claude"))


def test_only_a_denial_that_the_defaults_cause_says_so(shelf):
    def said(text):
        policy = shelf.load(text)
        hidden = GlobSet(policy.files.patterns[HIDE]).match("/h/w/.env")
        denials = [Verdict(DENY, rule_id, "denied") for rule_id in (f"{HIDE}:{hidden.text}", DEFAULT_RULE)]
        verdicts = [*map(policy.files.attributed, denials), connect(policy, "other.example")]
        return [verdict.reason.endswith(BY_DEFAULTS) for verdict in verdicts]

    assert said(RULES) == said(DENY_LIST) == [True, True, True]
    assert said(GRANTS + HOSTS) == [True, False, False]
    assert said("[filesystem]\ndeny_globs = '.env'") == [False, True, True]
    assert said("[meta]\nextends = 'balanced'") == [False, False, False]


@pytest.mark.parametrize("options", [{}, {"command": "claude"}, {"filesystem": {"read_globs": ["/notes"]}}], ids=str)
@pytest.mark.parametrize("head", ["", NOTHING], ids=["defaults", "nothing"])
@pytest.mark.parametrize(
    "text", [HOSTS, GRANTS, RULES, DENY_LIST, FEEDS], ids=["hosts", "grants", "rules", "deny", "feed"]
)
def test_it_means_the_same_when_printed_or_read_again(shelf, text, head, options):
    policy = shelf.load(head + text, **options)
    again = reload_sources(policy.sources, shelf.library, shelf.context)
    assert [(source.name, source.data) for source in again] == [(source.name, source.data) for source in policy.sources]
    assert meaning(shelf.load(render(policy, shelf.context))) == meaning(policy)


def test_reading_a_changed_file_again_works_the_defaults_out_afresh(shelf):
    def after(before, now, **options):
        sources = shelf.load(before, **options).sources
        shelf.write("policy.toml", now)
        return [source.data for source in reload_sources(sources, shelf.library, shelf.context)]

    for before, now in ((HOSTS, GRANTS), (GRANTS, HOSTS), (NOTHING + RULES, HOSTS), (HOSTS, NOTHING + HOSTS)):
        assert after(before, now) == [source.data for source in shelf.load(now).sources]
    expected = [source.data for source in shelf.load(HOSTS, command="claude").sources]
    assert after(NOTHING + RULES, HOSTS, command="claude") == expected


@first_files
def test_a_patch_keeps_the_defaults(shelf, text):
    before = shelf.load(text)
    data = {"filesystem": {"read_globs": ["/notes"]}, "network": {"denied_hosts": ["a.example"]}}
    after = patched(before, Source("patch", "", data), shelf.context).policy
    assert all(protections(after)) and after.default_action == before.default_action
    assert grants(after) == grants(before) | {("read_globs", "/notes")}


@pytest.mark.parametrize("mode", ["learn", "audit-only"])
@pytest.mark.parametrize("text", [GRANTS, NOTHING + GRANTS, NOTHING + "[network]\nkernel_pin = false"])
def test_the_permissive_modes_keep_metadata_closed(shelf, text, mode):
    policy = make_permissive(shelf.load(text), mode, shelf.context, (), False)
    assert policy.network.kernel_pin and connect(policy, "10.0.0.1").allowed
    for host in ("169.254.169.254", "169.254.0.1", "fe80::1", "fd00:ec2::254", "metadata.google.internal"):
        assert connect(policy, host).rule_id == "<metadata>"

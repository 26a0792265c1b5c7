"""Which sources apply, in what order, and who wins."""

import pytest

from enforcer.core.policy.match.globset import GlobSet

OPEN = '[meta]\ndefault_action = "allow"\n'


def rule(name, action="deny"):
    return f'[[rule]]\nid = "{name}"\naction = "{action}"\n'


def names(policy):
    return [
        source.name.removeprefix("profile ").rpartition("/")[2] for source in policy.sources if not source.is_default
    ]


@pytest.mark.parametrize(
    ("options", "expected"),
    [
        ({}, "strict balanced"),
        ({"profiles": ["strict"]}, "strict"),
        ({"profiles": ["connected", "balanced"]}, "strict balanced connected"),
        ({"profiles": ["hardened"]}, "strict balanced hardened"),
        ({"command": "/opt/bin/claude"}, "strict balanced claude"),
        ({"text": OPEN, "command": "claude"}, "claude policy.toml"),
        ({"text": OPEN, "profiles": ["hardened"]}, "hardened policy.toml"),
        ({"policy": "strict"}, "strict"),
    ],
)
def test_selection(shelf, options, expected):
    shelf.keeps_defaults = True
    assert names(shelf.load(**options)) == expected.split()


@pytest.mark.parametrize("name", ["balance", "../profiles/strict"])
def test_an_unknown_profile(shelf, name):
    assert f"unknown profile '{name}'" in shelf.error(profiles=[name])


def test_a_bare_name_is_the_users_then_the_systems(shelf):
    assert "write ./team" in shelf.error(policy="team")
    for directory in ("system", "user"):
        shelf.write(f"{directory}/team.toml", rule(directory))
        assert shelf.load(policy="team").rules[0].id == directory


def test_a_kept_policy_may_take_the_name_of_the_profile_it_extends(shelf):
    shelf.write("user/strict.toml", '[meta]\nextends = "strict"\n' + rule("mine"))
    assert names(shelf.load(policy="strict")) == ["strict", "strict.toml"]


def test_rules_run_from_the_strongest_source_and_each_file_comes_once(shelf):
    shelf.write("lib/base.toml", rule("base"))
    for name in "ab":
        shelf.write(f"lib/{name}.toml", '[meta]\nextends = "base.toml"\n' + rule(name))
    text = '[meta]\nextends = ["lib/a.toml", "lib/b.toml"]\n' + rule("own")
    policy = shelf.load(text, rule=[{"id": "flag", "action": "deny"}])
    assert [each.id for each in policy.rules] == ["flag", "own", "b", "a", "base"]


def test_a_cycle(shelf):
    shelf.write("a.toml", '[meta]\nextends = "policy.toml"')
    assert "extends itself" in shelf.error('[meta]\nextends = "a.toml"')


def test_extends_goes_16_deep(shelf):
    shelf.write("0.toml", OPEN)
    files = [shelf.write(f"{depth}.toml", f'[meta]\nextends = "{depth - 1}.toml"') for depth in range(1, 18)]
    assert len(names(shelf.load(policy=files[15]))) == 17
    assert "more than 16 deep" in shelf.error(policy=files[16])


def test_an_error_names_the_extended_file(shelf):
    shelf.write("a.toml", "\n[network]\nblok = true")
    assert shelf.error('[meta]\nextends = "a.toml"').startswith("a.toml:3: ")


def test_lists_join_and_a_later_scalar_wins(shelf):
    shelf.write("a.toml", "[meta]\non_supervisor_timeout_ms = 9\n[network]\nallowed_hosts = 'a'\nkernel_pin = false")
    text = "[meta]\nextends = 'a.toml'\n[network]\nallowed_hosts = 'b'\nkernel_pin = true\nblock = false"
    policy = shelf.load(text, network={"allowed_hosts": ["c"], "block": True})
    assert [pattern.host for pattern in policy.network.allowed_hosts] == ["a", "b", "c"]
    assert (policy.timeout_ms, policy.network.kernel_pin, policy.network.block) == (9, True, True)


@pytest.mark.parametrize(
    ("text", "expected"),
    [
        ("[network]", "allow"),
        (rule("r", "allow"), "deny"),
        (rule("r"), "deny"),
        (OPEN + rule("r"), "allow"),
        ("[meta]\nextends = 'balanced'\n" + rule("r", "allow"), "allow"),
        ("[meta]\nextends = 'balanced'\ndefault_action = 'block'", "deny"),
    ],
)
def test_the_default_action_which_flags_leave_alone(shelf, text, expected):
    assert shelf.load(text).default_action == expected
    assert shelf.load(text, rule=[{"id": "flag", "action": "allow"}]).default_action == expected


@pytest.mark.parametrize(
    ("text", "flags", "confined"),
    [
        ("", {}, False),
        ("[filesystem]", {}, True),
        ("[filesystem]\ndeny_globs = 'a'", {}, False),
        ("", {"read_globs": ["a"]}, True),
        ("", {"deny_globs": ["a"]}, False),
        ("", {"unix_sockets": ["a"]}, False),
        ("[filesystem]", {"deny_globs": ["a"]}, True),
    ],
)
def test_what_confines_files(shelf, text, flags, confined):
    policy = shelf.load(OPEN + text, **({"filesystem": flags} if flags else {}))
    assert (policy.files.confined, policy.network) == (confined, None)


def test_a_denied_domain_does_not_open_a_profile(shelf):
    assert shelf.load(network={"denied_hosts": ["a.test"]}).network.allowed_hosts == ()


@pytest.mark.parametrize("key", ["deny_globs", "protect_globs", "noexec_globs"])
@pytest.mark.parametrize("pattern_at", range(3))
@pytest.mark.parametrize("exception_at", range(3))
def test_an_exception_lifts_its_own_source_and_weaker_ones(shelf, key, pattern_at, exception_at):
    base, own, flags = lists = [[], [], []]
    lists[exception_at].append("!a.key")
    lists[pattern_at].append("*.key")
    shelf.write("base.toml", f"[filesystem]\n{key} = {base}")
    policy = shelf.load(f"[meta]\nextends = 'base.toml'\n[filesystem]\n{key} = {own}", filesystem={key: flags})
    found = GlobSet(policy.files.patterns[key])
    assert found.match("/h/w/b.key/below")
    assert bool(found.match("/h/w/a.key")) == (exception_at < pattern_at)


@pytest.mark.parametrize(
    ("flags", "hidden", "shown"),
    [
        (
            {},
            "w/.env w/a/.env.local w/.envrc w/.npmrc .ssh/id .aws/x",
            "w/.env.example w/node_modules/a/.env w/.env/bin",
        ),
        ({"deny_globs": ["**/.env*"]}, "w/.env.example w/node_modules/.env", "w/env"),
        ({"deny_globs": ["!.env", "!~/.ssh/config"]}, "w/a/.env .ssh/id", "w/.env .ssh/config"),
        ({"read_globs": ["~"]}, "other/.env .ssh/vendor/key .ssh/.env.example", "other/.env.example"),
    ],
)
def test_what_the_profiles_hide(shelf, flags, hidden, shown):
    found = GlobSet(shelf.load(filesystem=flags).files.patterns["deny_globs"])
    assert [path for path in f"{hidden} {shown}".split() if found.match(f"/h/{path}")] == hidden.split()

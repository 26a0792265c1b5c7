"""What a toolchain's profile opens, and what cannot make it open more. tests/tools has the real builds."""

import os
import tomllib

import pytest

from enforcer.core.policy.match.hosts import parse_pattern
from enforcer.core.policy.network.evaluator import NetworkEvaluator
from enforcer.core.policy.network.section import Network
from tests.harness.clients import curl
from tests.harness.internet import GOOD, OTHER, SIX
from tests.harness.registries import FILES, Mirror

RUST, NODE = ["--profile", "rust"], ["--profile", "node"]
ONE_PER_STARTER = pytest.mark.parametrize("as_root", [False, True], ids=["rootless", "root"])


@pytest.fixture
def mirror(internet):
    return Mirror(internet)


def use_mirror(box, url, directory="~"):
    text = f'source.crates-io.replace-with = "corp"\nsource.corp.registry = "{url}"\n'
    return box.write(f"{directory.replace('~', str(box.home))}/.cargo/config.toml", text)


@ONE_PER_STARTER
def test_the_mirror_and_its_file_server_open_and_nothing_that_the_workspace_names(user_box, internet, mirror, as_root):
    box, url = user_box, mirror.cargo()
    use_mirror(box, url)
    use_mirror(box, f"sparse+https://{SIX.name}/", ".")
    box.write("bin/cargo", f"#!/bin/sh\ntouch ~/outside/ran # sparse+https://{SIX.name}/", 0o755)
    fetches = (f"{url.removeprefix('sparse+')}config.json", FILES, f"https://{SIX.name}", f"https://{GOOD.name}")
    script = "; ".join(f"{curl(each)} > /dev/null && echo yes || echo no" for each in fetches)
    assert box.bare(script).out.split() == ["yes"] * 4
    internet.forget()
    env = {"PATH": f"{box.workspace}/bin:{box.env['PATH']}"}
    result = box.sh(script, flags=[*RUST, "--without", "bpf"], env=env, as_root=as_root)
    assert result.out.split() == ["yes", "yes", "no", "no"], result
    assert not internet.reached(SIX) and not os.listdir(box.outside)


def test_only_a_run_asks_and_then_every_command_agrees(user_box, internet, mirror):
    use_mirror(user_box, mirror.cargo())
    for command in (["why", *RUST, "connect", OTHER.name], ["check", *RUST], ["run", *RUST, "--print-policy"]):
        assert "the first run will ask" in user_box.enforcer(*command).err
    assert not internet.connections and not internet.lookups
    assert [user_box.run("true", flags=RUST).status for _ in range(2)] == [0, 0]
    assert user_box.enforcer("why", *RUST, "connect", f"{OTHER.name}:443").status == 0
    printed = user_box.enforcer("check", *RUST, "--print-policy").out
    assert user_box.enforcer("why", "connect", f"{OTHER.name}:443", policy=printed).status == 0
    assert [path for path, _ in mirror.requests] == ["/cargo/config.json"]


@pytest.mark.parametrize("flags", [["--block-net"], ["--deny-domain", GOOD.name]])
def test_a_registry_that_the_policy_denies_is_not_asked(user_box, internet, mirror, flags):
    use_mirror(user_box, mirror.cargo())
    assert user_box.run("true", flags=[*RUST, *flags]).status == 0
    assert user_box.enforcer("why", *RUST, *flags, "connect", f"{GOOD.name}:8443").status == 1
    assert not internet.connections and not internet.lookups


def test_a_registry_that_is_down_gets_a_notice_and_stays_allowed(user_box, internet):
    use_mirror(user_box, f"sparse+https://{GOOD.name}:9/")
    assert "could not be asked" in user_box.run("true", flags=RUST).err
    result = user_box.enforcer("why", *RUST, "connect", f"{GOOD.name}:9")
    assert result.status == 0 and "could not be asked" in result.err and "refused" in result.err


def test_silent_registries_are_waited_for_together_and_once(user_box, internet):
    port = internet.serve(GOOD.ipv4, 0, lambda client: client.makefile("rb").read())
    use_mirror(user_box, f"sparse+http://{GOOD.ipv4}:{port}/")
    user_box.write(user_box.home / ".npmrc", f"registry=http://{GOOD.ipv4}:{port}/npm")
    for _ in range(2):
        assert "no answer in time" in user_box.run("true", flags=[*RUST, *NODE]).err
    assert len(internet.connections) == 2


@pytest.mark.parametrize("server", ["10.1.2.3:22", "localhost:2375", "169.254.169.254:80"])
def test_an_answer_opens_no_private_address(user_box, internet, mirror, server):
    mirror.page("/config.json", {"dl": f"http://{server}"})
    use_mirror(user_box, f"sparse+http://localhost:{internet.serve('127.0.0.1', 0, mirror.handle)}/")
    assert f"{server}, which is private and stays closed" in user_box.run("true", flags=RUST).err
    assert user_box.enforcer("why", *RUST, "connect", server).status == 1


def test_a_name_in_an_answer_may_not_come_to_resolve_to_a_private_address(user_box, mirror):
    use_mirror(user_box, mirror.cargo())
    assert user_box.run("true", flags=RUST).status == 0

    def denial(name, port, *flags):
        printed = tomllib.loads(user_box.enforcer("check", *RUST, *flags, "--print-policy").out)["network"]
        lists = {key: tuple(map(parse_pattern, printed.get(key, ()))) for key in ("allowed_hosts", "public_hosts")}
        return NetworkEvaluator(Network(**lists)).resolved(name, port, "10.1.2.3")

    assert denial(OTHER.name, 443).rule_id == "<private>"
    assert not denial(OTHER.name, 443, "--allow-domain", OTHER.name) and not denial(GOOD.name, 8443)


def test_a_registry_on_the_hosts_loopback(user_box, internet):
    url = f"http://localhost:{internet.serve('127.0.0.1', 0, internet.http)}/"
    user_box.write(user_box.home / ".npmrc", f"registry={url}")
    assert user_box.sh(curl(url)).status != 0
    assert user_box.sh('curl -f $(cut -d= -f2 "$npm_config_userconfig")', flags=NODE).status == 0


def test_settings_in_any_tree_that_the_run_can_write_name_nothing(user_box, internet):
    settings = user_box.write(user_box.outside / "npmrc", f"registry=http://{GOOD.name}")
    asking = ("connect", f"{GOOD.name}:80")
    env = {"NPM_CONFIG_USERCONFIG": str(settings)}
    assert user_box.enforcer("why", *NODE, *asking, env=env).status == 0
    result = user_box.enforcer("why", *NODE, "--write", user_box.outside, *asking, env=env)
    assert result.status == 1 and "is not trusted" in result.err


@ONE_PER_STARTER
def test_a_link_planted_in_the_cache_is_not_written_through(user_box, mirror, as_root):
    box, options = user_box, {"flags": [*RUST, "--without", "bpf"], "as_root": as_root}
    use_mirror(box, url := mirror.cargo())
    precious = box.write(box.outside / "config.toml", "mine")
    for plant in ('ln -sf ~/outside/config.toml "$CARGO_HOME"', 'rm -r "$CARGO_HOME"; ln -s ~/outside "$CARGO_HOME"'):
        assert box.sh(plant, **options).status == 0
        assert url in box.sh('cat "$CARGO_HOME/config.toml"', **options).out
        assert precious.read_text() == "mine" and os.listdir(box.outside) == ["config.toml"]


def test_root_reads_the_settings_with_the_users_rights(user_box, internet):
    roots = user_box.write(user_box.outside / "npmrc", f"registry=http://{GOOD.name}", 0o600)
    (user_box.home / ".npmrc").symlink_to(roots)
    for owner, status in ((roots.stat().st_uid, 0), (0, 1)):
        os.chown(roots, owner, owner)
        assert (
            user_box.enforcer("why", *NODE, "--without", "bpf", "connect", f"{GOOD.name}:80", as_root=True).status
            == status
        )


def test_a_registry_may_have_a_private_address(user_box, internet):
    use_mirror(user_box, "https://10.1.2.3:8081/index.git")  # a git index is never asked anything
    verdicts = [user_box.enforcer("why", *RUST, "connect", f"10.1.2.3:{port}") for port in (8081, 22)]
    assert [each.status for each in verdicts] == [0, 1] and "asked" not in verdicts[0].err


def test_the_user_can_share_a_login(user_box):
    settings = user_box.write(user_box.home / ".npmrc", "_authToken=hunter2")
    show = 'cat "${npm_config_userconfig:-$HOME/.npmrc}"'
    assert "hunter2" not in user_box.sh(show, flags=NODE).out
    sharing = ["--unhide", settings, "--read", settings, "--env", "npm_config_userconfig"]
    assert "hunter2" in user_box.sh(show, flags=[*NODE, *sharing]).out


@pytest.mark.parametrize("without", [[], ["--without", "userns"]], ids=["rootless", "no-userns"])
def test_the_enforcers_own_java_options_do_not_stop_a_secret(user_box, without):
    user_box.write("tool", '#!/bin/bash\n"$ENFORCER_SECRET_CLIENT" secret fetch db\n', 0o755)
    text = '[[secret]]\nname = "db"\nsecret = "env:DB"\ndeliver = "once"\nprogram = "./tool"\n'
    options = {"policy": f'meta.extends = ["balanced", "java"]\n{text}', "flags": ["--block-net", *without]}
    added = "; ".join(f'{name}="${name} -javaagent:x" ./tool' for name in ("JAVA_TOOL_OPTIONS", "JDK_JAVA_OPTIONS"))
    result = user_box.sh(f"{added}; ./tool", env={"DB": "plain canary"}, **options)
    assert [each["action"] for each in result.of("secret")] == ["deny", "deny", "allow"], result

"""Connections that wait for a person."""

import json

import pytest

from tests.harness.clients import curl, curl_direct, greeting, policy
from tests.harness.internet import GOOD, OTHER
from tests.harness.layers import NATIVE_LAYERS
from tests.harness.live import Shell
from tests.harness.sessions import *  # noqa: F403

pytestmark = pytest.mark.layers(*NATIVE_LAYERS)

URL, OTHER_URL = f"http://{GOOD.name}/", f"http://{OTHER.name}/"


def rule(conditions):
    return f"[[network.rule]]\nid = 'r'\naction = 'ask'\n{conditions}\n"


def test_each_connection_is_one_question_and_nothing_leaves_before_the_answer(owner, internet):
    shell = Shell(owner, policy=policy(allowed_hosts=[OTHER.name], default_action="'ask'"))
    shell(f"{curl_direct(URL)} > page & held=$!")
    shell.questions()
    assert not internet.lookups and not internet.connections
    assert shell(curl(OTHER_URL)) == (0, greeting(OTHER_URL))
    (question,) = owner.json("watch", "--list")
    assert (question["subject"], question["exe"]) == (f"connect {GOOD.name}:80", "/usr/bin/curl")
    shell.answer("approve")
    assert shell("wait $held; cat page") == (0, greeting(URL))
    shell.send(curl_direct(f"http://{GOOD.ipv4}/"))
    shell.answer("deny")
    assert shell.result()[0] == 22 and len(internet.reached(GOOD)) == 1
    assert shell.outcomes() == ["approved", "denied"]


def test_always_covers_one_host_and_port_and_a_hang_up_withdraws(user, internet):
    shell = Shell(user, policy=(text := policy(allowed_hosts=["*"]) + rule(f"hosts = ['{GOOD.name}']")))
    shell.send(curl(URL))
    shell.answer("approve", "--always")
    assert shell.result() == shell(curl_direct(URL)) == (0, greeting(URL))
    assert shell(curl(OTHER_URL, f"-H 'Host: {GOOD.name}'"))[1] != greeting(URL)
    shell(f"{curl(f'http://{GOOD.name}:8080/')} & held=$!")
    shell.questions()
    shell("kill $held")
    shell.questions(0)
    assert shell.outcomes() == ["approved", "withdrawn"] and (GOOD.ipv4, 8080) not in internet.connections
    assert json.loads(user.box.enforcer("why", "--json", "connect", GOOD.name, policy=text).out)["action"] == "ask"


def test_a_range_asks_about_the_names_that_resolve_into_it(user, internet):
    shell = Shell(user, policy=policy(allowed_hosts=["*"]) + rule(f"cidrs = ['{GOOD.ipv4}/32', '{GOOD.ipv6}/128']"))
    shell.send(curl(URL))
    shell.answer("deny")
    assert shell.result()[0] == 22 and not internet.reached(GOOD)
    shell.send(curl(URL))
    shell.answer("approve")
    assert shell.result() == (0, greeting(URL)) and shell.outcomes() == ["denied", "approved"]


def test_a_patch_settles_what_waits(user, internet):
    shell = Shell(user, policy=policy(default_action="'ask'"))
    shell.send(curl(URL))
    shell.questions()
    assert shell.patch("--add-net-allow", GOOD.name) == {"network": "applied"}
    assert shell.result() == (0, greeting(URL)) and shell.outcomes() == ["settled by a patch"]


def test_a_gateway_route_asks_and_follows_a_patch(user, internet):
    route = f"[network.routes.api]\nupstream = 'http://{GOOD.name}'\nbase_url_env = 'API'\n"
    shell = Shell(user, policy=policy() + route + rule(f"hosts = ['{GOOD.name}']"))
    shell.send("curl -fsS $API/a $API/b")
    shell.answer("approve")
    assert shell.result() == (0, greeting(URL) * 2) and shell.outcomes() == ["approved"]
    assert shell.patch("--add-net-deny", GOOD.name) == {"network": "applied"}
    assert shell("curl -fsS $API/c")[0] == 22 and len(internet.requests) == 2

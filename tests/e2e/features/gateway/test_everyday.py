"""What ordinary clients and networks do to the gateway."""

import gzip
import hashlib
import json
import re
import socket

from aiohttp import web

from tests.e2e.core.network.test_network_company import VARIABLES, company  # noqa: F401
from tests.harness.internet import GOOD
from tests.harness.mock_api import HOST, KEY, UPSTREAM, route

STATUS = "curl -s -o /dev/null -w '%{http_code} '"


def test_an_upload_that_the_upstream_drops_is_not_sent_again_in_part(keyed, internet):
    def drop(client):
        heads.append(client.recv(4096))
        for _ in range(32):
            client.recv(1 << 16, socket.MSG_WAITALL)

    heads = []
    policy = route(upstream=f"http://{HOST}:{internet.serve(GOOD.ipv4, 0, drop)}")
    result = keyed.sh(f"head -c 50000000 /dev/zero | {STATUS} -T - $API_BASE_URL/file", policy=policy)
    assert (result.out, len(heads)) == ("502 ", 1)


def test_a_request_that_the_upstream_may_have_acted_on_is_not_repeated(keyed, api):
    @api.on("/newest")
    async def delete(request, seen):
        request.transport.close()
        return web.Response()

    assert keyed.sh(f"{STATUS} -X DELETE $API_BASE_URL/newest", policy=route()).out == "502 "
    assert api.targets == ["DELETE /newest"]


def test_a_compressed_request_passes_as_it_is(keyed, api):
    keyed.write("packed", packed := gzip.compress(hashlib.shake_128().digest(2 << 20)))
    result = keyed.sh(f"{STATUS} -H Content-Encoding:gzip --data-binary @packed $API_BASE_URL/", policy=route())
    assert (result.out, api.seen[0].headers["Content-Encoding"], api.seen[0].body) == ("200 ", "gzip", packed)


def test_an_sdks_retries_are_screened_and_the_report_adds_up_its_tokens(keyed, with_libraries, api):
    @api.on("/v1/messages")
    async def messages(request, seen):
        if len(api.seen) == 1:
            return web.json_response({"error": {"message": KEY}}, status=529, headers={"retry-after-ms": "1"})
        usage = {"input_tokens": 1100, "output_tokens": 70}
        return web.json_response({"model": "claude-x", "content": [{"type": "text", "text": KEY}], "usage": usage})

    source = """
        import anthropic
        asked = {"model": "claude-x", "max_tokens": 9, "messages": [{"role": "user", "content": "ada@lovelace.org"}]}
        client = anthropic.Anthropic()
        for _ in range(2):
            print(client.messages.create(**asked).content[0].text)
    """
    policy = '[meta]\nextends = ["balanced"]\n[dlp]\n[network.routes.anthropic]\nprovider = "anthropic"\n'
    result = with_libraries(source, policy, ANTHROPIC_API_KEY=KEY, ANTHROPIC_BASE_URL=UPSTREAM)
    assert result.out.split() == ["*" * len(KEY)] * 2
    assert [json.loads(each.body)["messages"][0]["content"] for each in api.seen] == ["[REDACTED_EMAIL]"] * 3
    report = keyed.enforcer("report", "last")
    assert re.search(r" 3 +2,200 +140 +0 +0 +anthropic +claude-x", report.out), report.out


def test_a_websocket_to_an_intercepted_host(with_libraries, api):
    @api.on("/talk")
    async def talk(request, seen):
        await (line := web.WebSocketResponse()).prepare(request)
        async for message in line:
            await line.send_str(f"{message.data} {seen.headers['Authorization']}")
        return line

    source = f"""
        import aiohttp, asyncio
        async def main():
            for by_proxy in (True, False):
                async with aiohttp.ClientSession(trust_env=by_proxy) as session:
                    async with session.ws_connect("{UPSTREAM}/talk") as line:
                        await line.send_str("hello")
                        print(await line.receive_str())
        asyncio.run(main())
    """
    assert with_libraries(source, route("intercept = true")).out == f"hello Bearer {'*' * len(KEY)}\n" * 2


def test_a_route_goes_through_the_company_proxy(keyed, internet, company):  # noqa: F811
    seen = company(keyed)
    plain = f'[network.routes.plain]\nupstream = "http://{GOOD.name}"\n'
    script = f"{STATUS} $API_BASE_URL/a; {STATUS} $PLAIN_BASE_URL/b; {STATUS} $PLAIN_BASE_URL/c"
    result = keyed.sh(script, policy=route(plain, upstream=f"https://{GOOD.name}"), env=VARIABLES)
    assert result.out == "200 200 200 ", result
    assert [each.path for each in internet.requests] == ["/a", "/b", "/c"]
    assert internet.requests[0].headers["authorization"] == f"Bearer {KEY}"
    assert seen() == [f"CONNECT {GOOD.name}:443", f"GET http://{GOOD.name}/b", f"GET http://{GOOD.name}/c"]

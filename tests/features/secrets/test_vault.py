"""Against Vault's documented HTTP API. tests/tools/test_vault.py uses a real server."""

import json
import threading
from http.server import BaseHTTPRequestHandler, HTTPServer

import pytest

TOKEN = "the-test-token"
PAGES = {
    "sys/internal/ui/mounts/team/kv/app": {"path": "team/kv/", "options": {"version": "2"}},
    "team/kv/data/app": {"data": {"key": "second", "port": 5432, "table": {}}, "metadata": {}},
    "sys/internal/ui/mounts/old/app": {"path": "old/", "options": None},
    "old/app": {"key": "first"},
    "unlisted/data/a%20b": {"data": {"key": "guessed"}},
}
STATUSES = {"moved": 307, "sealed": 503}


class Page(BaseHTTPRequestHandler):
    def do_GET(self):
        path = self.path.removeprefix("/v1/")
        self.server.seen.append((path, self.headers["X-Vault-Namespace"]))
        status = STATUSES.get(path.rpartition("/")[2], 200 if path in PAGES else 404)
        self.send_response(status if self.headers["X-Vault-Token"] == TOKEN else 403)
        self.send_header("Location", "/v1/elsewhere")
        self.end_headers()
        self.wfile.write(json.dumps({"data": PAGES.get(path)}).encode())

    def log_message(self, *_):
        pass


@pytest.fixture
def server():
    with HTTPServer(("127.0.0.1", 0), Page) as server:
        server.seen = []
        server.address = f"http://127.0.0.1:{server.server_port}"
        thread = threading.Thread(target=server.serve_forever, args=(0.02,))
        thread.start()
        yield server
        server.shutdown()
        thread.join()


@pytest.mark.parametrize(
    ("location", "expected"),
    [
        ("team/kv/app#key", "second"),
        ("team/kv/app#port", "5432"),
        ("old/app#key", "first"),
        ("unlisted/a b#key", "guessed"),
        ("team/kv/app#kee", "it has: key, port, table"),
        ("team/kv/app#table", "not text"),
        ("kv/absent#key", "nothing there"),
        ("kv/sealed#key", "sealed or unavailable"),
        ("kv/moved#key", "the active server"),
    ],
)
def test_reading(read, server, location, expected):
    assert read(f"vault://{location}", VAULT_ADDR=server.address, VAULT_TOKEN=TOKEN).endswith(expected)
    assert all(path != "elsewhere" for path, _ in server.seen)


def test_tokens_and_namespaces(read, server, tmp_path):
    assert "there is no token" in read("vault://old/app#key", VAULT_ADDR=server.address)
    refused = read("vault://old/app#key", VAULT_ADDR=server.address, VAULT_TOKEN="hunter2")
    assert "refused the token" in refused and "hunter2" not in refused
    (tmp_path / ".vault-token").write_text(f"{TOKEN}\n")
    assert read("vault://old/app#key", BAO_ADDR=server.address, BAO_NAMESPACE="team") == "first"
    assert server.seen[-1] == ("old/app", "team")


def test_settings_that_would_endanger_the_token(read, server, tmp_path):
    assert "set VAULT_ADDR" in read("vault://old/app#key", VAULT_TOKEN=TOKEN)
    assert "must use https" in read("vault://old/app#key", VAULT_ADDR="http://vault.invalid")
    settings = {"VAULT_ADDR": server.address, "VAULT_TOKEN": TOKEN, "VAULT_CACERT": tmp_path / "project/ca.pem"}
    assert "the sandbox can write" in read("vault://old/app#key", **settings)
    assert not server.seen

"""The ``vault://`` source against a real server, over TLS."""

import shutil

import pytest

from tests.harness.box import wait_until
from tests.harness.machine import CHECKOUT, system

ADDRESS, ROOT_TOKEN = "https://127.0.0.1:8200", "the-root-token"
POLICY = '[meta]\ndefault_action = "allow"\n[[secret]]\nenv = "OUT"\ndeliver = "env"\nsecret = "vault://{}"\n'


@pytest.fixture
def vault(user_box):
    """A function that runs Vault's own client, as the server's root."""
    binary = shutil.which("vault", path=f"{CHECKOUT}/build/tools/vault/bin") or shutil.which("vault")
    assert binary, "install Vault: `make test-tools` does, if micromamba is there"
    directory = user_box.mkdir(user_box.outside / "tls")
    argv = [binary, "server", "-dev-tls", "-dev-no-store-token", f"-dev-root-token-id={ROOT_TOKEN}", "-log-level=error"]
    user_box.spawn([*argv, f"-dev-tls-cert-dir={directory}"], as_root=True)
    user_box.env |= {"VAULT_ADDR": ADDRESS, "VAULT_CACERT": f"{directory}/ca.pem"}
    ask = f"curl -ksf -H 'X-Vault-Token: {ROOT_TOKEN}' {ADDRESS}/v1/secret/config"
    wait_until(lambda: user_box.bare(ask).status == 0)
    user_box.write(directory / "ca.pem", (directory / "vault-ca.pem").read_bytes())
    return lambda *words, **options: system(binary, *words, env=user_box.env | {"VAULT_TOKEN": ROOT_TOKEN}, **options)


def test_both_engines_with_a_narrow_token(user_box, vault):
    vault("secrets", "enable", "-path=team/old", "-version=1", "kv")
    for path in ("secret/app/db", "secret/other", "team/old/db"):
        vault("kv", "put", path, f"key=value of {path}")
    rules = "".join(f'path "{path}" {{ capabilities = ["read"] }}\n' for path in ("secret/data/app/*", "team/old/*"))
    vault("policy", "write", "narrow", "-", input=rules)
    token = vault("token", "create", "-policy=narrow", "-field=token").strip()

    def run(location, **env):
        return user_box.run("bash", "-c", "env; cat ~/.vault-token", policy=POLICY.format(location), env=env)

    second = run("secret/app/db#key", VAULT_TOKEN=token)
    assert "OUT=value of secret/app/db\n" in second.out and token not in second.out
    user_box.write(user_box.home / ".vault-token", token)
    first = run("team/old/db#key")
    assert "OUT=value of team/old/db\n" in first.out and token not in first.out
    assert "refused the token" in run("secret/other#key").err
    assert "nothing there" in run("secret/app/absent#key").err
    assert "it has: key" in run("secret/app/db#kee").err
    assert "certificate is not trusted" in run("secret/app/db#key", VAULT_CACERT="").err
    vault("operator", "seal")
    assert "sealed" in run("secret/app/db#key").err

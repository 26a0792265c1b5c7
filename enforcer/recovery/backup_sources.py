"""Which files go into a backup. Only those known to hold no secret do, and the rest are named."""

import os
import re
import stat
from collections.abc import Iterator, Mapping
from typing import Any, NamedTuple

from enforcer.errors import PolicyError
from enforcer.policy.secrets import Redactor, looks_secret
from enforcer.policy.sources import MAX_BYTES, read_source
from enforcer.recovery.backup_format import CONFIG, SESSION_FILE, SESSIONS, is_valid_path
from enforcer.store.places import SECRET_NAMES, Places
from enforcer.store.repository import read_regular

_REFERENCE = re.compile(r"(\w+ )?\$\{\w+(:-)?\}")  # perhaps after a word such as Bearer
_CONFIG_KINDS = (".toml", ".sig", ".json")
_VALUE_TABLES = ("set", "env", "headers")  # their keys are the user's own, and say what each value is
_STATE = {
    "signing": "a private signing key",
    "totp.json": "the seed of an authenticator; enrol again",
    "agents": "agents' logins",
    SECRET_NAMES: "the names of secrets, which stay in the keyring",
}


class Candidate(NamedTuple):
    name: str  # in the archive
    path: str
    objection: str = ""


def candidates(own: Places) -> Iterator[Candidate]:
    redactor = Redactor(os.environ)
    for name, path, mode in _below(os.path.realpath(own.config), CONFIG):
        yield Candidate(name, path, _unfit(name, mode) or _config_objection(path, redactor))
    for name, path, mode in _below(os.path.realpath(f"{own.state}/{SESSIONS}"), SESSIONS):
        if name.endswith(".txt"):
            yield Candidate(name, path, "terminal output, which can show secrets")
        elif SESSION_FILE.fullmatch(os.path.basename(name)) or stat.S_ISLNK(mode):
            yield Candidate(name, path, _unfit(name, mode))
    for name in _names(own.state):
        if name != SESSIONS and not name.endswith(".lock"):
            yield Candidate(name, f"{own.state}/{name}", _STATE.get(name, "neither configuration nor a session"))


def _names(folder: str) -> list[str]:
    try:
        return sorted(os.listdir(folder))
    except FileNotFoundError:
        return []


def _below(folder: str, prefix: str) -> Iterator[tuple[str, str, int]]:
    for name in _names(folder):
        try:
            mode = os.lstat(path := f"{folder}/{name}").st_mode
        except FileNotFoundError:
            continue
        if stat.S_ISDIR(mode):
            yield from _below(path, f"{prefix}/{name}")
        else:
            yield f"{prefix}/{name}", path, mode


def _unfit(name: str, mode: int) -> str:
    if stat.S_ISLNK(mode):
        return "a symlink; back up what it leads to"
    return "" if stat.S_ISREG(mode) and is_valid_path(name) else "not a regular file in its usual place"


def _config_objection(path: str, redactor: Redactor) -> str:
    raw = read_regular(path, MAX_BYTES)
    if b"PRIVATE KEY-----" in raw:
        return "a private key"
    if not path.endswith(_CONFIG_KINDS) or "/.staging/" in path:
        return "not a policy in use, a signature or a public key"
    if not raw and os.lstat(path).st_size:
        return "unreadable, or too large for a policy"
    text, data = raw.decode(errors="replace"), {}
    if path.endswith(".toml"):
        try:
            source = read_source(path)
        except PolicyError:
            return "not valid TOML, so it cannot be searched for credentials"
        text, data = source.text, dict(source.data)
    elif path.endswith(".json") and not ('"algorithm"' in text and '"ed25519"' in text):
        return "not a public key"
    if redactor.text(text) != text or _spells_a_secret("", data, redactor):
        return "it spells out a credential; write ${NAME} in its place"
    return ""


def _spells_a_secret(key: str, value: Any, redactor: Redactor) -> bool:
    if isinstance(value, Mapping):
        named = (_is_secret(name, item) for name, item in value.items() if key in _VALUE_TABLES)
        return any(named) or any(_spells_a_secret(name, item, redactor) for name, item in value.items())
    if isinstance(value, list):
        words = [item for item in value if isinstance(item, str) and "\0" not in item]
        as_command = "command" in key and redactor.argv(words) != words
        return as_command or any(_spells_a_secret(key, item, redactor) for item in value)
    if not isinstance(value, str):
        return False
    if key == "upstream_proxy":
        from enforcer.policy.upstream import spelled_password

        return bool(spelled_password(value))
    words = [word for word in value.split() if not word.startswith("${")]
    return redactor.argv(words) != words


def _is_secret(name: str, value: Any) -> bool:
    spelled = isinstance(value, str) and value and not _REFERENCE.fullmatch(value)
    return bool(spelled) and (name.lower() == "authorization" or looks_secret(name.replace("-", "_"), value))

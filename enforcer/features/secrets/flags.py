"""The flags that deliver secrets, in the shape of ``[[secret]]`` tables."""

import os
from collections.abc import Mapping

from enforcer.core.base.errors import UsageError
from enforcer.core.startup.light import Any


def secret_tables(flags: Mapping[str, Any], overrides: dict[str, Any]) -> None:
    """Add a ``[[secret]]`` table to the overrides for each secret that the flags name."""
    disclosed = [
        {"name": variable, "secret": _reference(key), "deliver": "env"}
        for key, variable in _pairs("--inject-keychain", "KEY=ENV", flags.get("inject_keychain", []), last=True)
    ]
    trusted = [
        {"name": name, "secret": _reference(key), "deliver": "once"}
        for key, name in _pairs("--trusted-secret", "KEY=NAME", flags.get("trusted_secret", []), last=True)
    ]
    by_name = {table["name"]: table for table in trusted}
    for flag, form, texts, key in (
        ("--trusted-secret-exec", "NAME=PROGRAM", flags.get("trusted_secret_exec", []), "program"),
        ("--trusted-secret-fd-env", "NAME=ENV", flags.get("trusted_secret_fd_env", []), "endpoint_env"),
    ):
        for name, value in _pairs(flag, form, texts):
            if name not in by_name:
                raise UsageError(f"{flag}: there is no secret '{name}'; add --trusted-secret KEY={name}")
            if key in by_name[name]:
                raise UsageError(f"{flag} is given twice for '{name}'; keep one")
            by_name[name][key] = os.path.abspath(value) if key == "program" and "/" in value else value
    overrides["secret"] = disclosed + trusted


def _pairs(flag: str, form: str, texts: list[str], last: bool = False) -> list[tuple[str, str]]:
    pairs = [(text.rpartition("=") if last else text.partition("="))[::2] for text in texts]
    if not all(left and right for left, right in pairs):
        raise UsageError(f"{flag} takes {form}")
    return pairs


def _reference(key: str) -> str:
    return key if ":" in key else f"keyring:{key}"

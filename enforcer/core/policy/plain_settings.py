"""Tell whether a file such as ``.env``, ``.envrc`` or ``.npmrc`` plainly holds no secret.

Invariant: a line that is not understood is taken for a secret.
"""

from enforcer.core.policy.redaction import looks_secret

_DIRECTIVES = ("use nix", "use flake", "use flake .", "use asdf", "use mise", "use node", "dotenv", "dotenv_if_exists")
_PLAIN = {"", "true", "false", "yes", "no", "on", "off", "localhost", "127.0.0.1", "0.0.0.0", "debug", "info"}
_PLAIN |= {"development", "dev", "test", "production", "local", "python", "python3", "node"}
_MAX_DIGITS = 5  # a port


def holds_no_secret(content: bytes) -> bool:
    """Whether every line is blank, a remark, a direnv directive, or a switch, port or mode under a harmless name."""
    return all(map(_is_plain, content.decode("latin-1").split("\n")))


def shows_no_secret(content: bytes) -> bool:
    """Whether every line is plain, or a setting that does not look secret. That is weaker than holding none."""
    lines = content.decode("latin-1").split("\n")
    return all(_is_plain(line) or ("=" in line and not looks_secret(*_setting(line))) for line in lines)


def _setting(line: str) -> tuple[str, str]:
    name, _, value = line.lstrip("# ").removeprefix("export ").partition("=")
    return name.strip(" \"'"), value.strip(" \"'\r")


def _is_plain(line: str) -> bool:
    line = line.strip()
    if line.startswith("#") and "=" not in line:
        return all(word.strip(".,").isalpha() and len(word) < 16 for word in line.lstrip("#").split())
    if not line or line in _DIRECTIVES or (line.startswith("layout ") and line.partition(" ")[2] in _PLAIN):
        return True
    name, value = _setting(line)
    if "=" not in line or not name.replace("-", "_").isidentifier() or len(name) > 40:
        return False
    if not value:  # or base64 with its padding
        return name.isupper() or name.islower()
    is_plain = value.lower() in _PLAIN or (value.isdigit() and len(value) <= _MAX_DIGITS)
    return is_plain and not looks_secret(name, value)

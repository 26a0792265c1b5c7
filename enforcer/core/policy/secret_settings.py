"""Tell whether a named value is a credential: by the name's words, by settings inside the value, or by its randomness.

Every launch asks about every variable, so this uses string methods alone, and its time is linear in the value.
"""

from itertools import pairwise


def _set(listing: str) -> frozenset[str]:
    return frozenset(listing.split())


# Anywhere in a name, as a word of it, or at the end of a word.
_FRAGMENTS: tuple[str, ...] = ("SECRET", "PASSWORD", "PASSWD", "PASSPHRASE", "PASSCODE", "CREDENTIAL", "MNEMONIC")
_FRAGMENTS += ("APIKEY", "AUTHTOKEN", "ACCESSKEY", "SEEDPHRASE", "RECOVERYPHRASE")
_WORDS = _set("AUTH AUTHORIZATION PAT DSN COOKIE JWT WEBHOOK BEARER CRED CREDS PSK PSW")
_ENDINGS = ("TOKEN", "KEY", "PASS", "PWD", "PW")
_LOOKALIKES = _set("OLDPWD TIKTOKEN BYPASS COMPASS ASKPASS RPASS MONKEY HOTKEY TURKEY LESSKEY PUBKEY PUBLICKEY")
_PASSWORDS = ("PASSWORD", "PASSWD", "PASSPHRASE", "PASS", "PWD", "SECRET")
_LAST_WORDS = _set("PIN OTP SALT PEPPER KEYS")  # these have other meanings, so a short value is let through

# A last word that makes the name one of a setting about a secret.
_ABOUT = _set("""
    URL URI ENDPOINT HOST PORT TCP DOMAIN ISSUER AUDIENCE NAME PREFIX TYPE MODE METHOD PROVIDER BACKEND ALGORITHM
    SIZE LENGTH LIMIT TIMEOUT TTL EXPIRY
""")
_SWITCHES = _set("USE SKIP NO ENABLE DISABLE ALLOW REQUIRE")
_BOOLEANS = _set("0 1 true false yes no on off none")
_PUBLIC_KEYS = ("PUBLICKEY", "PUBLISHABLEKEY", "SITEKEY")
# A random value under a name with one of these words identifies something, and opens nothing.
_IDENTIFIERS = _set("""
    ID UUID GUID SHA MD HASH DIGEST CHECKSUM INTEGRITY FINGERPRINT COMMIT REV REVISION REF BRANCH TAG VERSION IMAGE
    PUBLIC PUBKEY
""")
_NAMED_BY_OTHERS = ("GIT_CONFIG_KEY_", "npm_package_", "BASH_FUNC_")  # after a key, a package or a function

_LABEL_MARKS = ("pass", "pwd", "secret", "token", "key", "auth", "sig", "cred")
_QUOTES = " \"'\\"
_DELIMITERS = str.maketrans(dict.fromkeys(";&,?\"'{}[]\n\t", " "))
_SEPARATORS = str.maketrans(dict.fromkeys("_-.:~=", " "))
_LOWER, _UPPER, _DIGITS = "abcdefghijklmnopqrstuvwxyz", "ABCDEFGHIJKLMNOPQRSTUVWXYZ", "0123456789"
_CLASSES = str.maketrans(_LOWER + _UPPER + _DIGITS, "a" * len(_LOWER) + "A" * len(_UPPER) + "0" * len(_DIGITS))
_CLASS_CHANGES = ("aA", "a0", "Aa", "A0", "0a", "0A")
_PUNCTUATION = str.maketrans(dict.fromkeys(_DIGITS + "_-./:%*", " "))
_TOKEN_CHARACTERS = _LOWER + _UPPER + _DIGITS + "+/_-.:~="
_SHORTEST_RANDOM, _SHORTEST_HEX = 20, 32


def is_secret_setting(name: str, value: str) -> bool:
    """Whether a variable, or a line of a file of settings, holds a credential."""
    if name == "PWD":
        return False
    if name.startswith(_NAMED_BY_OTHERS) and not name.startswith("npm_package_config_"):
        return _holds_a_login(value) or _holds_a_setting(value)
    words = _words(name)
    if "".join(words).endswith(_PUBLIC_KEYS):
        return False
    if _names_a_secret(words, value) or _holds_a_login(value) or _holds_a_setting(value):
        return True
    return _IDENTIFIERS.isdisjoint(words) and is_random(value)


def is_random(value: str) -> bool:
    """Whether a value is one token with a long stretch of hexadecimal digits, or of letters that spell nothing."""
    if len(value) < _SHORTEST_RANDOM or value.startswith(("/", "./", "~/")) or value.strip(_TOKEN_CHARACTERS):
        return False
    if ":/" in value:
        return False
    pieces = value.removeprefix("0x").translate(_SEPARATORS).split()
    if any(len(piece) >= _SHORTEST_HEX and not piece.lower().strip("0123456789abcdef") for piece in pieces):
        return True
    return any(_is_jumbled(piece) for piece in (*pieces, value) if len(piece) >= _SHORTEST_RANDOM)


def _is_jumbled(text: str) -> bool:
    """Whether text changes between small letters, capitals and digits as chance does: at 3 places in 5."""
    classes = text.translate(_CLASSES)
    return "a" in classes and "A" in classes and sum(map(classes.count, _CLASS_CHANGES)) > 0.44 * len(text)


def _words(name: str) -> list[str]:
    """Split a name at punctuation, at digits and where camelCase starts a word."""
    if not (name.isupper() or name.islower()):
        pairs = pairwise(" " + name)
        name = "".join(f" {char}" if before.islower() and char.isupper() else char for before, char in pairs)
    return name.upper().translate(_PUNCTUATION).split()


def _names_a_secret(words: list[str], value: str) -> bool:
    marked = [word for word in words if word in _WORDS or (word.endswith(_ENDINGS) and word not in _LOOKALIKES)]
    joined = "".join(words)
    if not marked and not any(map(joined.__contains__, _FRAGMENTS)):
        if words[:1] == ["BUNDLE"] and len(words) > 2 and ":" in value and "/" not in value:
            return True  # Bundler names a login after its host
        is_session = words[:2] == ["OP", "SESSION"] or words == ["BW", "SESSION"] or words == ["FASTLANE", "SESSION"]
        if words[-1:] == ["SK"]:
            return value.lower() not in _BOOLEANS
        return is_session or (bool(words) and words[-1] in _LAST_WORDS and len(value) >= 4)
    if value.lower() in _BOOLEANS:
        return _SWITCHES.isdisjoint(words) and (words[-1] in marked or joined.endswith(_FRAGMENTS))
    if "://" in value and ("@" in value or "?" in value):
        return True
    return words[-1] not in _ABOUT or "WEBHOOK" in words or joined.endswith(("SECRETURL", "SECRETURI"))


def _holds_a_login(value: str) -> bool:
    """Whether a value has ``user:password@host``, or is a URL with a token for its user or in its path."""
    if "@" not in value and "://" not in value:
        return False
    for word in value.split():
        _, is_url, rest = word.partition("://")
        authority, _, path = (rest if is_url else word).partition("/")
        login, _, host = authority.rpartition("@")
        user, _, password = login.partition(":")
        if password and user != "mailto" and (is_url or _may_be_host(host)):
            return True
        segments = path.partition("?")[0].split("/")
        if is_url and (is_random(user) or any(_is_token_in_path(segment) for segment in segments)):
            return True
    return False


def _may_be_host(text: str) -> bool:
    """Whether what follows an ``@`` could be a host, and is no version or image digest."""
    return not text.startswith("sha256:") and (text[:1].isalpha() or text.count(".") == 3)


def _is_token_in_path(segment: str) -> bool:
    return is_random(segment) and not (segment.islower() and len(segment) in (40, 64))  # those are commits and digests


def _holds_a_setting(value: str) -> bool:
    """Whether a value gives a secret as a connection string, a query, JSON, a header or an option does."""
    lower = value.lower()
    if lower.startswith(("bearer ", "basic ")) and is_random(value.partition(" ")[2]):
        return True
    if not any(map(lower.__contains__, _LABEL_MARKS)):
        return False
    words = value.split()
    pairs = [(flag, given) for flag, given in pairwise(words) if flag.startswith("--")]
    pieces = value.replace('":', "=").replace(": ", "=").split("=")
    for before, after in pairwise(pieces):
        label = before.rstrip(_QUOTES).translate(_DELIMITERS).rpartition(" ")[2]
        pairs.append((label, after.lstrip(_QUOTES).translate(_DELIMITERS).partition(" ")[0]))
    return any(_gives_a_secret(label, given) for label, given in pairs if "=" not in label)


def _gives_a_secret(label: str, given: str) -> bool:
    last = "".join(_words(label)[-1:])
    if not given or given.startswith(("$", "--")) or given.lower() in _BOOLEANS or last in _LOOKALIKES:
        return False
    if last.endswith(_PASSWORDS) or last == "AUTHORIZATION":
        return True
    is_label = last in _WORDS or last in ("SIG", "SIGNATURE") or last.endswith(_ENDINGS)
    return is_label and len(given) >= 8 and not given.startswith(("/", "fifo:"))

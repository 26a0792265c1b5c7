"""The variable filter, measured on model-labelled names and values. Run this module to print the figures."""

import random
import re
import string
import uuid
from pathlib import Path

import pytest

from enforcer.core.policy.redaction import looks_secret

SETS = Path(__file__).with_name("variables")
LIMITS = [("tuning", "secret", 2), ("tuning", "harmless", 2), ("held_out", "secret", 7), ("held_out", "harmless", 12)]
_ALNUM = string.ascii_letters + string.digits
_ALPHABETS = {
    "hex": "0123456789abcdef",
    "digits": string.digits,
    "lower": string.ascii_lowercase + string.digits,
    "upper": string.ascii_uppercase + string.digits,
    "alnum": _ALNUM,
    "b64": _ALNUM + "+/",
    "": "",
}


def filled(template, rng):
    def fill(found):
        if found[0] == "{uuid}":
            return str(uuid.UUID(int=rng.getrandbits(128)))
        if found[0] == "{password}":
            return rng.choice(("Winter", "tulip", "correct-horse", "Otter!")) + str(rng.randrange(10, 9999))
        return "".join(rng.choices(_ALPHABETS[found[1]], k=int(found[2] or 0)))

    return re.sub(r"\{uuid\}|\{password\}|\{([a-z64]*):(\d*)\}", fill, template)


def cases(name, label):
    lines = (SETS / f"{name}.txt").read_text().partition(f"[{label}]\n")[2].partition("\n\n")[0].splitlines()
    pairs = (line.rpartition(" <- ")[::2] for line in lines)
    return [(each, filled(value, random.Random(each))) for value, names in pairs for each in names.split()]


def mistakes(name, label):
    return [case[0] for case in cases(name, label) if looks_secret(*case) != (label == "secret")]


@pytest.mark.parametrize(("name", "label", "limit"), LIMITS)
def test_the_filter_is_no_worse_than_the_manual_says(name, label, limit):
    assert len(cases(name, label)) > 100
    assert len(mistakes(name, label)) <= limit, mistakes(name, label)


@pytest.mark.parametrize("name", ["BW_SESSION", "OP_SESSION_work", "SSHPASS", "STRIPE_SK", "TF_VAR_dbPass", "DB_PW"])
def test_a_name_is_enough(name):
    assert looks_secret(name, "dummy")


@pytest.mark.parametrize(
    "value",
    ["postgres://db/app?password=dummy", "Server=db;Pwd=dummy;", "host=db password=dummy", "me:dummy@tcp(db:3306)/app"],
)
def test_a_value_is_enough(value):
    assert looks_secret("DATABASE", value) and not looks_secret("DATABASE", value.replace("dummy", ""))


@pytest.mark.parametrize(
    ("name", "secret", "harmless"),
    [
        ("npm_package_config_password", "dummy", None),
        ("npm_package_scripts_token", "deploy --password dummy", "node token.js"),
        ("SENTRY_DSN_URL", "https://abc123@o1.example/2", "https://o1.example/2"),
        ("AUTH_URL", "https://id.example/?code=abcd1234efgh", "https://id.example/"),
        ("STRIPE_SK", "abc", "1"),
    ],
)
def test_a_name_that_is_let_through_does_not_cover_a_secret(name, secret, harmless):
    assert looks_secret(name, secret) and not (harmless and looks_secret(name, harmless))


@pytest.mark.parametrize("name", ["", "_", "1", "\udcff"])
def test_any_name_and_value_can_be_judged(name):
    pieces = ["=", ":", "@", "://", "/", " ", '"', "--", "key", "password", "0x", "\udcff", "bearer "]
    rng = random.Random(1)
    assert {looks_secret(name, "".join(rng.choices(pieces, k=6))) for _ in range(2000)} == {True, False}


if __name__ == "__main__":
    for name in ("tuning", "held_out"):
        for label in ("secret", "harmless"):
            print(f"{name}, {label}: {len(mistakes(name, label))} of {len(cases(name, label))} wrong")

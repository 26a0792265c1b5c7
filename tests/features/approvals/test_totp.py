"""One-time codes, against the vectors of RFC 6238."""

import base64

import pytest

from enforcer.core.supervisor.control.protocol import ControlError
from enforcer.features.approvals import totp

SEED = base64.b32encode(b"12345678901234567890").decode()
CODES = {59: "287082", 1111111109: "081804", 1111111111: "050471", 1234567890: "005924"}


@pytest.fixture
def verify(tmp_path, monkeypatch):
    def at(moment, code, purpose="a"):
        monkeypatch.setattr(totp.time, "time", lambda: moment)
        totp.verify(str(tmp_path), code, purpose)

    monkeypatch.setattr(totp.time, "time", lambda: 59)
    totp.enrol(str(tmp_path), SEED, CODES[59])
    return at


def test_a_code_serves_one_purpose_and_ends_earlier_ones(verify):
    verify(1111111111, CODES[1111111111])
    for code in (CODES[1111111111], CODES[1111111109]):
        with pytest.raises(ControlError, match="has been used"):
            verify(1111111111, code, "b")


def test_tries_are_limited(verify):
    for _ in range(totp.MAX_TRIES):
        with pytest.raises(ControlError, match="is wrong"):
            verify(1111111109, "\u0660" * 6)
    with pytest.raises(ControlError, match="try again in"):
        verify(1111111111, CODES[1111111111])
    verify(1234567890, CODES[1234567890])


def test_a_damaged_record_allows_nothing(verify, tmp_path):
    assert (tmp_path / "totp.json").stat().st_mode & 0o777 == 0o600
    (tmp_path / "totp.json").write_text('{"v": 1}')
    with pytest.raises(ControlError, match="damaged"):
        verify(1234567890, CODES[1234567890])
